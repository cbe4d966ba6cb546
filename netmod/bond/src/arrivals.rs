//! The sink into which a bond polls its rails.

use std::mem::MaybeUninit;

use nemra_base::{Error, OpId, Rank, Result};
use nemra_netmod::{Header, Sink};

use crate::peers::Peers;
use crate::shared::Shared;

pub(crate) struct Arrivals<'a> {
    pub(crate) rail: usize,
    pub(crate) peers: &'a mut Peers,
    pub(crate) shared: &'a mut Shared,
    /// The channel's.
    pub(crate) sink: &'a mut dyn Sink,
}

impl Sink for Arrivals<'_> {
    fn connected(&mut self, peer: Rank) {
        if self.peers.meet(peer).on_connected(self.rail, self.shared) {
            // What was to be said of a failed dial no longer holds.
            self.shared.endings.retain(|(other, _)| *other != peer);
            self.sink.connected(peer);
        }
    }

    fn unreachable(&mut self, peer: Rank, cause: Error) {
        self.peers.meet(peer).on_unreachable(self.rail, cause, self.shared);
    }

    fn broken(&mut self, peer: Rank, cause: Error) {
        self.peers.meet(peer).on_broken(self.rail, cause, self.shared);
    }

    fn lost(&mut self, peer: Rank, cause: Error) {
        self.peers.meet(peer).on_lost(self.rail, cause, self.shared);
    }

    fn silent(&mut self, peer: Rank, cause: Error) {
        self.peers.meet(peer).on_rebuffed(self.rail, cause, self.shared);
    }

    fn frame(&mut self, peer: Rank, header: Header, body: &[u8]) {
        if let Some(new) = self.peers.meet(peer).on_frame(self.rail, header, body, self.shared) {
            self.sink.frame(peer, header, new);
        }
    }

    fn room(&mut self, peer: Rank, header: Header) -> &mut [MaybeUninit<u8>] {
        let is_new = header.handler != Header::RESERVED && self.peers.meet(peer).is_current(self.rail);
        if is_new { self.sink.room(peer, header) } else { &mut [] }
    }

    unsafe fn filled(&mut self, peer: Rank, len: usize) {
        // With bytes in it, the room was the channel's.
        if len > 0 {
            self.peers.meet(peer).admit(self.rail, len, self.shared);
            // SAFETY: the caller makes the same promise.
            unsafe { self.sink.filled(peer, len) };
        }
    }

    fn has_enough(&mut self) -> bool {
        self.sink.has_enough()
    }

    fn must_drain(&self) -> bool {
        self.sink.must_drain()
    }

    fn completed(&mut self, op: OpId, result: Result<()>) {
        let call = self.shared.calls.end(op);
        self.peers.meet(call.peer).on_completed(self.rail, call, result, self.shared);
    }
}
