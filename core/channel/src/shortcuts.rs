//! Shorter ways to a local peer, for a caller that is about to wait for one message from it.

use nemra_netmod::{Frame, Header, Netmod, OpId, Rank, RawBuf};
use nemra_shm::Shm;

use crate::channel::{Channel, Core};
use crate::matching::Key;
use crate::ops::DONE;
use crate::outbox::Route;
use crate::routing::Via;
use crate::wire::{self, ENVELOPE_BYTES};

/// One in this many receives goes the usual way regardless, since that is what serves all other peers. Answers
/// need no count: the allowance runs out.
const USUAL_EVERY: u8 = 64;

impl Channel {
    /// Looks up to `spins` times for the message that `receive` would take, and shows its tag and data to `take`,
    /// which consumes it by returning something. `None` means that the caller must go the usual way.
    #[inline(always)]
    pub fn receive_with<R>(&mut self, key: Key, spins: u32, take: impl FnOnce(u32, &[u8]) -> Option<R>) -> Option<R> {
        self.next_frame(
            key,
            spins,
            #[inline(always)]
            |header, body| {
                let message = Key { word: header.word, peer: key.peer };
                if header.handler == wire::EAGER && key.accepts(message) { take(message.tag(), body) } else { None }
            },
        )
    }

    /// Like `receive_with`, for a message that has exactly this key and signature.
    #[inline(always)]
    pub fn receive_signed_with<R>(
        &mut self,
        key: Key,
        signature: u32,
        spins: u32,
        take: impl FnOnce(&[u8]) -> Option<R>,
    ) -> Option<R> {
        self.next_frame(
            key,
            spins,
            #[inline(always)]
            |header, body| {
                let (found, data) = body.split_first_chunk()?;
                if header == signed(key) && *found == signature.to_ne_bytes() { take(data) } else { None }
            },
        )
    }

    #[inline(always)]
    fn next_frame<R>(&mut self, key: Key, spins: u32, take: impl FnOnce(Header, &[u8]) -> Option<R>) -> Option<R> {
        self.shortcuts = (self.shortcuts + 1) % USUAL_EVERY;
        if self.shortcuts == 0 || !self.is_next(key) {
            return None;
        }
        self.transports.shm.as_mut()?.await_frame(key.peer, spins, take)
    }

    /// Like `receive_signed_with` for a message of `len` bytes, and a `send_signed` with the same key and signature.
    /// `rewrite` turns the message into the answer where it lies. `None` means that nothing was received or sent.
    #[inline(never)]
    pub fn answer_with(
        &mut self,
        key: Key,
        signature: u32,
        len: usize,
        spins: u32,
        rewrite: impl FnOnce(&mut [u8]),
    ) -> Option<()> {
        let allowance = self.allowance_after(key.peer, len).filter(|_| self.is_next(key))?;
        let prefix = &signature.to_ne_bytes();
        self.transports.shm.as_mut()?.answer_frame(key.peer, signed(key), prefix, len, spins, rewrite)?;
        self.core.outbox.peer(key.peer).allowance = allowance;
        Some(())
    }

    /// Like `send_signed`, for a caller that will wait for a like message. The receiver has no time to copy one piece
    /// while this rank writes the next, so a local one gets the message in one frame, where it can combine it.
    ///
    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub unsafe fn send_in_exchange(&mut self, key: Key, signature: u32, data: RawBuf) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe {
            let is_long = size_of_val(&signature) + data.len() > self.core.outbox.peer(key.peer).one_frame;
            let is_pushed = is_long && self.push_long_frame(key, signature, data.as_slice()).is_some();
            if is_pushed { DONE } else { self.send_signed(key, signature, data) }
        }
    }

    #[inline(never)]
    fn push_long_frame(&mut self, key: Key, signature: u32, data: &[u8]) -> Option<()> {
        let allowance = self.allowance_after(key.peer, data.len())?;
        let frame = Frame { header: signed(key), prefix: &signature.to_ne_bytes(), payload: data };
        let pushed = self.transports.shm.as_mut()?.push(key.peer, frame);
        pushed.then(|| self.core.outbox.peer(key.peer).allowance = allowance)
    }

    /// What would be left of the allowance for `to`, if `len` bytes may go there now in one frame of shared memory.
    fn allowance_after(&mut self, to: Rank, len: usize) -> Option<usize> {
        let (peer, eager) = (self.core.outbox.peer(to), self.transports.shm.as_ref()?.limits().eager);
        let fits = peer.route == Route::Up(Via::Shm) && len <= eager.min(Shm::LONGEST_PUSH);
        peer.allowance.checked_sub(len + ENVELOPE_BYTES).filter(|_| fits)
    }

    /// Whether a receive with `key` would be the first in line, with nothing else for this rank to do.
    #[inline(always)]
    fn is_next(&mut self, key: Key) -> bool {
        let Core { posted, held, .. } = &mut self.core;
        let is_first = posted.is_empty() && (held.queue.is_empty() || held.queue.peek(key).is_none());
        is_first && !self.has_work() && self.netmods_busy == 0 && !self.unflushed
    }
}

#[inline(always)]
fn signed(key: Key) -> Header {
    Header { handler: wire::SIGNED, word: key.word }
}
