//! What precedes the data in each frame of an access or of its reply.

use bytemuck::{Pod, Zeroable};
use nemra_base::{Copier, OpId, Rank};
use nemra_layout::Data;
use nemra_netmod::Header;
use nemra_reduce::{Coded, Op, Scalar, WHOLE_ELEMENTS};

use crate::rejection::Rejection::{self, Malformed};
use crate::remote::update::Action;
use crate::send::{Form, Outgoing};
use crate::wire;

pub(super) const PUT: u8 = 0;
pub(super) const GET: u8 = 1;
pub(super) const UPDATE: u8 = 2;
pub(super) const PING: u8 = 3;
pub(super) const REPLY: u8 = 4;
/// The data is a layout, for the accesses that follow.
pub(super) const DESCRIBE: u8 = 5;

/// An update wants the former values.
pub(super) const FETCHES: u32 = 1;
/// A put or an update in one piece stands for a ping too.
pub(super) const PINGS: u32 = 2;
/// The target is the layout that was described last, from `offset` on.
pub(super) const HAS_GAPS: u32 = 4;
/// A reply stands for `value` bytes that lay outside every segment.
pub(super) const MISSED: u32 = 8;
/// So did an earlier access that has no reply.
pub(super) const MISSED_EARLIER: u32 = 16;

/// The most former values that one request asks for, since the owner must keep a copy until they have left.
pub(super) const MOST_FETCHED: usize = 512 * WHOLE_ELEMENTS;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Fields {
    pub(super) kind: u8,
    action: u8,
    op: u8,
    scalar: u8,
    pub(super) flags: u32,
    pub(super) segment: u64,
    pub(super) offset: u64,
    /// The length of a get or a read, or what a compare-and-swap expects.
    pub(super) value: u64,
}

impl Fields {
    pub(super) fn of(kind: u8) -> Self {
        Self { kind, ..Self::default() }
    }

    pub(super) fn at(self, segment: u64, offset: usize) -> Self {
        Self { segment, offset: offset as u64, ..self }
    }

    pub(super) fn with(self, flag: u32, is_set: bool) -> Self {
        Self { flags: self.flags | if is_set { flag } else { 0 }, ..self }
    }

    pub(super) fn with_len(self, len: usize) -> Self {
        Self { value: len as u64, ..self }
    }

    pub(super) fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn with_update(self, action: Action, scalar: Scalar, len: usize) -> Self {
        let (action, op, value) = match action {
            Action::Read => (0, 0, len as u64),
            Action::Replace => (1, 0, 0),
            Action::CompareAndSwap(expected) => (2, 0, u64::from_ne_bytes(expected)),
            Action::Accumulate(op) => (3, op.code(), 0),
        };
        Self { kind: UPDATE, action, op, scalar: scalar.code(), value, ..self }
    }

    pub(super) fn update(self) -> Result<(Action, Scalar), Rejection> {
        let action = match self.action {
            0 => Some(Action::Read),
            1 => Some(Action::Replace),
            2 => Some(Action::CompareAndSwap(self.value.to_ne_bytes())),
            3 => Op::from_code(self.op).map(Action::Accumulate),
            _ => None,
        };
        action.zip(Scalar::from_code(self.scalar)).ok_or(Malformed("an unknown update"))
    }

    pub(super) fn carrying(self, position: usize, data: Data, op: Option<OpId>) -> Outgoing {
        Outgoing::new(header(position), bytemuck::bytes_of(&self), data, Form::Pieces, op)
    }

    pub(super) fn owning(self, position: usize, copy: Vec<u8>) -> Outgoing {
        let form = if self.kind == DESCRIBE { Form::Frames } else { Form::Pieces };
        Outgoing::owning(header(position), bytemuck::bytes_of(&self), copy, form, None)
    }
}

pub(super) fn header(position: usize) -> Header {
    Header { handler: wire::REMOTE, word: position as u64 }
}

/// Who acts on a frame.
pub(crate) enum Side {
    Asking,
    Serving,
}

/// A frame that has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub(super) peer: Rank,
    pub(super) fields: Fields,
    pub(super) position: usize,
    pub(super) data: &'a [u8],
    pub(super) copier: Copier,
}

impl<'a> Piece<'a> {
    pub(crate) fn parse(peer: Rank, position: u64, body: &'a [u8], copier: Copier) -> Result<Self, Rejection> {
        let (fields, data) = wire::split(body)?;
        Ok(Self { peer, fields, position: position as usize, data, copier })
    }

    pub(crate) fn side(&self) -> Side {
        if self.fields.kind == REPLY { Side::Asking } else { Side::Serving }
    }
}
