//! The direct calls to the transport within a node.

use std::rc::Rc;

use nemra_base::{Copier, Rank, RawBuf, Result};

use crate::{Frame, Header, Netmod, Sink};

/// The netmod that reaches the rank itself and its peers on the node.
///
/// The channel is compiled for one such type, so these calls are inlined into a send or a receive. Each is a shorter way
/// to what [`Netmod`] can do too, and a caller that is refused goes that way.
pub trait Local: Netmod + 'static {
    /// The longest payload that `push` takes. Beyond [`Limits::frame`](crate::Limits::frame), it pays only while the
    /// peer sends too.
    const LONGEST_PUSH: usize;

    /// What it allocates.
    type Memory: SharedMemory;

    /// Whether frames can go to `peer`. They can do so straight after `connect`, which never has to wait.
    fn reaches(&self, peer: Rank) -> bool;

    /// Whether the node's ranks that are awake outnumber the CPUs that they may use.
    fn is_crowded(&self) -> bool;

    /// Says whether `take_frame` and `answer_frame` may spin briefly for a frame that has not arrived.
    fn allow_spinning(&mut self, allow: bool);

    /// Sends a frame to a peer that is connected and not lost, or returns false if there is no room.
    fn push(&mut self, peer: Rank, frame: Frame<'_>) -> bool;

    /// [`Netmod::poll`], compiled for one type of sink.
    fn poll_into<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool;

    /// Shows the next frame from `peer` to `take`, which consumes it by returning something. Otherwise the frame stays
    /// where it is. The copier is the fastest for its body.
    ///
    /// It gives up as soon as a poll would have anything else to do.
    fn take_frame<R>(&mut self, peer: Rank, take: impl FnOnce(Header, &[u8], Copier) -> Option<R>) -> Option<R>;

    /// If the next frame from `peer` has `header`, `prefix` and `len` more bytes, lets `rewrite` change those where they
    /// lie, and sends the frame back. Returns false if it has received and sent nothing.
    fn answer_frame(
        &mut self,
        peer: Rank,
        header: Header,
        prefix: &[u8],
        len: usize,
        rewrite: impl FnOnce(&mut [u8], Copier),
    ) -> bool;

    /// Allocates `len` zeroed bytes that start on a cache line, and that the peers which it reaches can `map`.
    fn allocate(&self, len: usize) -> Result<Self::Memory>;

    /// Maps what a peer has allocated.
    fn map(&self, place: u64, len: usize) -> Result<Self::Memory>;

    /// Allocates `len` zeroed bytes that start on a page, and that local peers copy faster than other memory. It is `None`
    /// where ordinary memory does as well, or is all that can be had.
    fn allocate_for_program(&self, _len: usize) -> Option<Box<dyn SharedMemory>> {
        None
    }

    /// The address by which local peers name `memory` in `copy_across`. They may add an offset within it.
    fn address_for_peers(&self, memory: RawBuf) -> u64 {
        memory.address()
    }

    /// Copies between `here` and `blocks` of a peer's own memory, which are addresses and lengths that add up to as much.
    /// The peer does nothing. If it returns false, any part may have been copied.
    ///
    /// # Safety
    /// Both must allow what `direction` does to them. There are at most 1,024 blocks.
    unsafe fn copy_across(&mut self, peer: Rank, direction: Direction, here: RawBuf, blocks: &[(u64, usize)]) -> bool;

    /// The way to wait for a peer that is about to change shared memory.
    fn yield_to_peer(&self) -> YieldToPeer;
}

/// Lets a peer run for a moment, and returns whether its process still lives.
pub type YieldToPeer = Rc<dyn Fn(Rank) -> bool>;

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// It writes the peer's memory.
    ToPeer,
    /// It reads it.
    FromPeer,
}

/// Memory that the ranks of a node share. It stays mapped in this process until it is dropped.
pub trait SharedMemory: 'static {
    /// The node's name for it, which is never zero.
    fn place(&self) -> u64;

    /// Where it lies in this process.
    fn memory(&self) -> RawBuf;
}
