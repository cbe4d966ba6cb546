//! The steps that fuse a receive with what follows it.
//!
//! Each first tries to use a local peer's message where it lies in shared memory. Otherwise it posts a receive, and is
//! taken again once that has ended.

use nemra_base::{Copier, Rank, RawBuf};
use nemra_channel::{Channel, DONE};
use nemra_netmod::Local;

use super::{Driver, Pace, Run};
use crate::reduction::Code;
use crate::schedule::{Combination, Span};

/// An operand of this length or more is worth turning into the answer where it lies.
const LEAST_ANSWERED: usize = 1024;

/// How far the receive of a fused step has got.
#[derive(PartialEq, Eq)]
pub(super) enum Arrival {
    /// The step must be taken again, once the run's transfers have ended.
    Awaited,
    /// The message lies in the step's span, unless the run has failed.
    Stored,
}

impl Run {
    /// The receive and the wait of a fused step, by the usual way.
    #[inline(always)]
    pub(super) fn receive_and_wait(&mut self, driver: &mut Driver<'_, impl Local>, from: Rank, span: Span) -> Arrival {
        if std::mem::take(&mut self.is_posted) || self.is_void {
            return if self.pending == 0 { Arrival::Stored } else { Arrival::Awaited };
        }
        if self.pending == 0 && driver.pace == Pace::Defer {
            // A transfer that has ended already brings the run back with the next `advance`.
            self.listen(driver, DONE, from, None);
        } else {
            self.post_receive(driver, from, span);
            self.is_posted = true;
        }
        Arrival::Awaited
    }

    #[inline(always)]
    pub(super) fn receive_combine(
        &mut self,
        driver: &mut Driver<'_, impl Local>,
        from: Rank,
        span: Span,
        combination: &Combination,
    ) -> bool {
        if self.may_go_direct(driver.pace) && self.take_directly(driver.channel, from, span, Some(combination)) {
            return true;
        }
        let is_stored = self.receive_and_wait(driver, from, span) == Arrival::Stored;
        if is_stored {
            self.combine(combination);
        }
        is_stored
    }

    #[inline(never)]
    pub(super) fn receive_combine_reply(
        &mut self,
        driver: &mut Driver<'_, impl Local>,
        peer: Rank,
        span: Span,
        combination: &Combination,
        in_exchange: bool,
    ) -> bool {
        if span.len >= LEAST_ANSWERED && self.may_go_direct(driver.pace) {
            let rewrite = |body: &mut [u8], copier| {
                // SAFETY: `answer_with` gives a body as long as the span, in the transport's memory.
                unsafe { self.combine_arriving(combination, span, RawBuf::of_mut(body), copier, true) };
            };
            if driver.channel.answer_with(self.key(peer), self.signature.0, span.len, rewrite) {
                return true;
            }
        }
        let is_combined = self.receive_combine(driver, peer, span, combination);
        if is_combined {
            self.send(driver, peer, combination.out, in_exchange);
        }
        is_combined
    }

    /// Whether the next step's message is all that the run waits for, and may be taken without a receive.
    #[inline(always)]
    pub(super) fn may_go_direct(&self, pace: Pace) -> bool {
        pace == Pace::Direct && self.pending == 0 && !self.is_posted && self.error.is_none()
    }

    /// Takes a message straight from the local transport, if it is there in time and has the right length. It is
    /// combined where it lies, or else copied to `span`.
    #[inline(always)]
    pub(super) fn take_directly(
        &self,
        channel: &mut Channel<impl Local>,
        from: Rank,
        span: Span,
        then: Option<&Combination>,
    ) -> bool {
        let taken = channel.receive_signed_with(
            self.key(from),
            self.signature.0,
            #[inline(always)]
            |body, copier| {
                // SAFETY: the span is the run's, and the body is as long and lies in the transport's memory.
                (body.len() == span.len).then(|| unsafe {
                    match then {
                        Some(combination) => self.combine_arriving(combination, span, RawBuf::of(body), copier, false),
                        None => copier.fill(self.memory(span), body),
                    }
                })
            },
        );
        taken.is_some()
    }

    /// Like `combine`, with `body` in place of the operand `span`. With `answer`, the result also replaces `body`.
    ///
    /// # Safety
    /// `body` must be as long as `span`, lie apart from the run's memory, and with `answer` be writable.
    #[inline(always)]
    unsafe fn combine_arriving(&self, it: &Combination, span: Span, body: RawBuf, copier: Copier, answer: bool) {
        let Some(Code::Kernel(kernel)) = self.binding.code else { unreachable!("only built-in reductions are fused") };
        let [left, right] =
            [it.left, it.right].map(|operand| if operand == span { body.as_ptr() } else { self.address(operand) });
        // SAFETY: as in `combine`, and the caller vouches for `body`.
        unsafe { kernel.combine_arriving(self.address(it.out), left, right, body, copier, answer) };
    }
}
