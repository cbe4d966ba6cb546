//! Shorter ways to a local peer, for a caller that is about to wait. They use the direct calls of [`Local`].
//!
//! Each does what a plain send or receive would, or else nothing, and the caller then goes the usual way.

use nemra_base::{Copier, OpId, Rank, RawBuf};
use nemra_netmod::{Frame, Header, Local};

use super::Channel;
use crate::matching::Key;
use crate::ops::DONE;
use crate::wire;

/// One in this many receives goes the usual way regardless, since that is what serves all other peers. Sends and
/// answers need no count: their credit runs out.
const USUAL_EVERY: usize = 64;

impl<L: Local> Channel<L> {
    /// Sends a tagged message if the local transport takes it at once, and returns whether it did.
    #[inline(always)]
    pub fn send_locally(&mut self, key: Key, data: &[u8]) -> bool {
        let credit = self.protocols.services.outbox.credit(key.peer);
        if !(credit.fits_one_frame(data.len()) && credit.covers_locally(data.len())) {
            return false;
        }
        credit.spend_locally(data.len());
        self.transports.local().push(key.peer, Frame::new(Header { handler: wire::EAGER, word: key.word }, data))
    }

    /// Looks for the message that `receive` would take, and shows its tag and data to `take`, which consumes it by
    /// returning something.
    #[inline(always)]
    pub fn receive_with<R>(&mut self, key: Key, take: impl FnOnce(u32, &[u8], Copier) -> Option<R>) -> Option<R> {
        self.take_frame(
            key,
            #[inline(always)]
            |header, body, copier| {
                let message = Key { word: header.word, peer: key.peer };
                let is_match = header.handler == wire::EAGER && key.accepts(message);
                if is_match { take(message.tag(), body, copier) } else { None }
            },
        )
    }

    /// Like `receive_with`, for a message that has exactly this key and signature.
    #[inline(always)]
    pub fn receive_signed_with<R>(
        &mut self,
        key: Key,
        signature: u32,
        take: impl FnOnce(&[u8], Copier) -> Option<R>,
    ) -> Option<R> {
        self.take_frame(
            key,
            #[inline(always)]
            |header, body, copier| {
                let (found, data) = body.split_first_chunk()?;
                if header == signed(key) && *found == signature.to_ne_bytes() { take(data, copier) } else { None }
            },
        )
    }

    /// Like `receive_signed_with` for a message of `len` bytes, and a `send_signed` with the same key and signature.
    /// `rewrite` turns the message into the answer where it lies. Returns false if nothing was received or sent.
    #[inline(never)]
    pub fn answer_with(
        &mut self,
        key: Key,
        signature: u32,
        len: usize,
        rewrite: impl FnOnce(&mut [u8], Copier),
    ) -> bool {
        let is_answered = self.may_push(key.peer, len)
            && self.is_next(key)
            && self.transports.local().answer_frame(key.peer, signed(key), &signature.to_ne_bytes(), len, rewrite);
        if is_answered {
            self.protocols.services.outbox.credit(key.peer).spend_locally(len);
        }
        is_answered
    }

    /// Like `send_signed`, for a caller that will wait for a like message. The receiver has no time to copy one piece
    /// while this rank writes the next, so a local one gets the message in one frame, where it can combine it.
    ///
    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub unsafe fn send_in_exchange(&mut self, key: Key, signature: u32, data: RawBuf) -> OpId {
        let credit = self.protocols.services.outbox.credit(key.peer);
        let is_long = !credit.fits_one_frame(size_of_val(&signature) + data.len());
        // SAFETY: the caller vouches for `data`.
        unsafe {
            let is_pushed = is_long && self.push_long_frame(key, signature, data.as_slice());
            if is_pushed { DONE } else { self.send_signed(key, signature, data) }
        }
    }

    #[inline(always)]
    fn take_frame<R>(&mut self, key: Key, take: impl FnOnce(Header, &[u8], Copier) -> Option<R>) -> Option<R> {
        self.direct_receives = self.direct_receives.wrapping_add((256 / USUAL_EVERY) as u8);
        if self.direct_receives == 0 || !self.is_next(key) {
            return None;
        }
        self.transports.local().take_frame(key.peer, take)
    }

    #[inline(never)]
    fn push_long_frame(&mut self, key: Key, signature: u32, payload: &[u8]) -> bool {
        let frame = Frame { header: signed(key), prefix: &signature.to_ne_bytes(), payload };
        let is_pushed = self.may_push(key.peer, payload.len()) && self.transports.local().push(key.peer, frame);
        if is_pushed {
            self.protocols.services.outbox.credit(key.peer).spend_locally(payload.len());
        }
        is_pushed
    }

    /// Whether `len` bytes may go to `to` now, in one frame of the local transport.
    fn may_push(&mut self, to: Rank, len: usize) -> bool {
        let longest = self.transports.local().limits().eager.min(L::LONGEST_PUSH);
        len <= longest && self.protocols.services.outbox.credit(to).covers_locally(len)
    }

    /// Whether a receive with `key` would be the first in line, with nothing else for this rank to do.
    #[inline(always)]
    fn is_next(&mut self, key: Key) -> bool {
        self.protocols.receives.would_be_first(key) && !self.has_work() && self.transports.is_network_quiet()
    }
}

#[inline(always)]
fn signed(key: Key) -> Header {
    Header { handler: wire::SIGNED, word: key.word }
}
