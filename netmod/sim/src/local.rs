//! The simulated transport within a node: a [`Sim`] with the direct calls of [`Local`].

use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use nemra_base::{Copier, Error, ErrorKind, OpId, Rank, RawBuf, Result};
use nemra_netmod::{
    Direction, Frame, Header, Limits, Local, Netmod, Outcome, PackedFrame, Portion, SharedMemory, Sink, Ticket,
    YieldToPeer,
};

use crate::endpoint::Sim;
use crate::fabric::{Config, Fabric, Line, Packet};

/// What shared memory is to a real rank. Its counters show how often the direct calls have succeeded.
pub struct SimLocal {
    sim: Sim,
    rank: Rank,
    fabric: Fabric,
    node: Vec<Rank>,
    frames_taken: u64,
    frames_answered: u64,
}

impl SimLocal {
    /// Puts `rank` on a fabric that no [`Sim`] of that rank is on. It reaches the ranks of `node`.
    pub fn open(fabric: &Fabric, rank: Rank, node: Vec<Rank>) -> Self {
        fabric.wire().is_memory = true;
        Self { sim: Sim::open(fabric, rank), rank, fabric: fabric.clone(), node, frames_taken: 0, frames_answered: 0 }
    }

    /// For a rank that has a node to itself.
    pub fn alone(rank: Rank) -> Self {
        Self::open(&Fabric::new(Config::CALM), rank, vec![rank])
    }

    /// A frame that comes before its connection is reported, or after its loss, is left to the poll.
    fn next_frame<R>(&mut self, peer: Rank, take: impl FnOnce(Header, &[u8]) -> Option<R>) -> Option<R> {
        if self.sim.is_up(peer) { self.fabric.wire().take_frame(self.rank, peer, take) } else { None }
    }
}

/// Memory that the ranks of a [`SimLocal`] share.
pub struct SimMemory {
    lines: Arc<[Line]>,
    place: u64,
}

impl SharedMemory for SimMemory {
    fn place(&self) -> u64 {
        self.place
    }

    fn memory(&self) -> RawBuf {
        RawBuf::new(self.lines.as_ptr().cast_mut().cast(), size_of_val(&*self.lines))
    }
}

impl Local for SimLocal {
    const LONGEST_PUSH: usize = 1 << 20;

    type Memory = SimMemory;

    fn reaches(&self, peer: Rank) -> bool {
        self.node.contains(&peer)
    }

    fn is_crowded(&self) -> bool {
        false
    }

    // All ranks run in one thread, so nothing could arrive meanwhile.
    fn allow_spinning(&mut self, _: bool) {}

    fn push(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        self.sim.transmit(peer, frame)
    }

    fn poll_into<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        self.sim.poll_into(sink)
    }

    fn take_frame<R>(&mut self, peer: Rank, take: impl FnOnce(Header, &[u8], Copier) -> Option<R>) -> Option<R> {
        self.next_frame(peer, |header, body| take(header, body, Copier::PLAIN)).inspect(|_| self.frames_taken += 1)
    }

    fn answer_frame(
        &mut self,
        peer: Rank,
        header: Header,
        prefix: &[u8],
        len: usize,
        rewrite: impl FnOnce(&mut [u8], Copier),
    ) -> bool {
        if !self.fabric.wire().has_room(self.rank, peer) {
            return false;
        }
        let is_expected =
            |found, body: &[u8]| found == header && body.starts_with(prefix) && body.len() == prefix.len() + len;
        let Some(mut body) = self.next_frame(peer, |found, body| is_expected(found, body).then(|| body.to_vec()))
        else {
            return false;
        };
        rewrite(&mut body[prefix.len()..], Copier::PLAIN);
        self.sim.push(peer, Packet::Frame(header, body));
        self.frames_answered += 1;
        true
    }

    fn allocate(&self, len: usize) -> Result<SimMemory> {
        let lines: Arc<[Line]> = (0..len.div_ceil(size_of::<Line>())).map(|_| Line::default()).collect();
        let shared = &mut self.fabric.wire().shared;
        shared.push(Arc::downgrade(&lines));
        Ok(SimMemory { lines, place: shared.len() as u64 })
    }

    fn map(&self, place: u64, len: usize) -> Result<SimMemory> {
        let lines = self.fabric.wire().shared.get((place as usize).wrapping_sub(1)).and_then(Weak::upgrade);
        let memory = lines.map(|lines| SimMemory { lines, place }).filter(|memory| memory.memory().len() >= len);
        memory.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, format!("no {len} bytes are shared at {place}")))
    }

    unsafe fn copy_across(&mut self, _: Rank, direction: Direction, mut here: RawBuf, blocks: &[(u64, usize)]) -> bool {
        if self.fabric.wire().refuses() {
            return false;
        }
        for &(address, len) in blocks {
            let (near, far) =
                (here.first(len), RawBuf::new(std::ptr::with_exposed_provenance_mut(address as usize), len));
            // SAFETY: the caller vouches for both, and all ranks are in this process.
            unsafe { if direction == Direction::ToPeer { near.move_to(far) } else { far.move_to(near) } };
            here = here.skip(len);
        }
        true
    }

    // All ranks run in one thread, so none is ever in the middle of anything.
    fn yield_to_peer(&self) -> YieldToPeer {
        Rc::new(|peer| unreachable!("{peer} has stayed in a visit"))
    }
}

impl Netmod for SimLocal {
    fn name(&self) -> &'static str {
        "local"
    }

    fn limits(&self) -> Limits {
        self.sim.limits()
    }

    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: Rank, _: &[u8]) -> Result<()> {
        self.sim.connect_at_once(peer)
    }

    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, _: Option<OpId>) -> Outcome {
        if self.push(peer, frame) { Outcome::Sent } else { Outcome::Refused }
    }

    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, _: Option<OpId>) -> Outcome {
        if self.sim.transmit_packed(peer, frame) { Outcome::Sent } else { Outcome::Refused }
    }

    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket {
        // SAFETY: the caller makes the same promise.
        unsafe { self.sim.offer(peer, from, op) }
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.sim.fetch(peer, ticket, portion, into, op) }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.poll_into(sink)
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.sim.arm()
    }

    fn close_peer(&mut self, peer: Rank) {
        self.sim.close_peer(peer);
    }

    fn describe(&self) -> Vec<String> {
        self.sim.describe()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let direct = [("frames_taken", self.frames_taken), ("frames_answered", self.frames_answered)];
        [self.sim.counters(), direct.into()].concat()
    }
}
