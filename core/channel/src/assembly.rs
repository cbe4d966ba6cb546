//! Joining a body that arrives in several frames. A peer sends one such body at a time.

use std::mem::MaybeUninit;

use nemra_base::{Copier, OpId, Rank};
use nemra_layout::Data;
use nemra_netmod::Header;

use crate::rejection::Rejection::{self, Malformed};
use crate::wire::{self, Begin};

/// What the first frame says of the whole.
pub(crate) struct Beginning<'a> {
    /// A message with a signature has the handler of one without.
    pub(crate) header: Header,
    pub(crate) signature: u32,
    /// The length of the body, without a signature.
    pub(crate) len: usize,
    pub(crate) first_piece: &'a [u8],
}

impl<'a> Beginning<'a> {
    pub(crate) fn parse(word: u64, body: &'a [u8]) -> Result<Self, Rejection> {
        let (Begin { len, handler }, first_piece) = wire::split(body)?;
        let len = len as usize;
        match u8::try_from(handler) {
            Err(_) | Ok(wire::BEGIN | wire::MORE) => Err(Malformed("it begins a body that no handler takes")),
            Ok(wire::SIGNED) => {
                let (signature, first_piece) = wire::split(first_piece)?;
                let len = len.checked_sub(size_of_val(&signature)).ok_or(Malformed("its length is too short"))?;
                Ok(Self { header: Header { handler: wire::EAGER, word }, signature, len, first_piece })
            }
            Ok(handler) => Ok(Self { header: Header { handler, word }, signature: 0, len, first_piece }),
        }
    }
}

/// Where a body goes.
pub(crate) enum Target {
    /// A receive has matched. The part of its buffer that is still empty stays writable until `op` finishes.
    Receive { op: OpId, rest: Data },
    /// `body` has room for all of it.
    Copy { header: Header, signature: u32, body: Vec<u8> },
}

struct Assembly {
    missing: usize,
    target: Target,
}

/// By sender.
pub(crate) struct Assemblies(Vec<Option<Assembly>>);

impl Assemblies {
    pub(crate) fn new(size: u32) -> Self {
        Self((0..size).map(|_| None).collect())
    }

    pub(crate) fn is_under_way(&self, peer: Rank) -> bool {
        self.0[peer.index()].is_some()
    }

    pub(crate) fn begin(&mut self, peer: Rank, len: usize, target: Target) {
        self.0[peer.index()] = Some(Assembly { missing: len, target });
    }

    pub(crate) fn extend(&mut self, peer: Rank, piece: &[u8], copier: Copier) -> Result<(), Rejection> {
        let assembly = self.0[peer.index()].as_mut().ok_or(Malformed("it continues no body"))?;
        assembly.missing = assembly.missing.checked_sub(piece.len()).ok_or(Malformed("it overruns its body"))?;
        match &mut assembly.target {
            Target::Receive { rest, .. } => {
                // SAFETY: it stays writable until the operation finishes, which is after the assembly has ended.
                unsafe { rest.fill(0, piece, copier) };
                rest.advance(piece.len());
            }
            Target::Copy { body, .. } => body.extend_from_slice(piece),
        }
        Ok(())
    }

    /// Where the next piece from `peer` belongs.
    pub(crate) fn room(&mut self, peer: Rank) -> &mut [MaybeUninit<u8>] {
        let Some(Assembly { missing, target }) = &mut self.0[peer.index()] else { return &mut [] };
        match target {
            Target::Receive { rest, .. } => rest.as_contiguous().map_or(&mut [], |rest| {
                // SAFETY: it stays writable and otherwise unused until the operation finishes.
                unsafe { std::slice::from_raw_parts_mut(rest.as_ptr().cast(), rest.len()) }
            }),
            Target::Copy { body, .. } => &mut body.spare_capacity_mut()[..*missing],
        }
    }

    /// Like `extend`, for a piece that is in its place already.
    ///
    /// # Safety
    /// The first `len` bytes of `room` must have been written.
    pub(crate) unsafe fn filled(&mut self, peer: Rank, len: usize) {
        let Some(assembly) = &mut self.0[peer.index()] else { return };
        assembly.missing -= len;
        match &mut assembly.target {
            Target::Receive { rest, .. } => rest.advance(len),
            // SAFETY: the caller has written that much of the spare capacity.
            Target::Copy { body, .. } => unsafe { body.set_len(body.len() + len) },
        }
    }

    /// Ends a peer's assembly if nothing is missing.
    pub(crate) fn take_complete(&mut self, peer: Rank) -> Option<Target> {
        self.0[peer.index()].take_if(|assembly| assembly.missing == 0).map(|assembly| assembly.target)
    }

    /// Drops a peer's assembly, and returns the receive that it was filling.
    pub(crate) fn abandon(&mut self, peer: Rank) -> Option<OpId> {
        match self.0[peer.index()].take()?.target {
            Target::Receive { op, .. } => Some(op),
            Target::Copy { .. } => None,
        }
    }
}
