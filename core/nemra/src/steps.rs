//! Calls that take several steps, written once as `async` code, for threads that block and for futures.
//!
//! Such code never uses its waker. When it cannot go on, it leaves the reason with the job, and its driver waits for that.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use nemra_base::OpId;
use nemra_channel::Key;

use crate::endpoint::Endpoint;
use crate::job::Inner;

/// Why a step cannot be taken yet.
#[derive(Clone, Copy)]
pub(crate) enum Blocked {
    /// This operation has not finished.
    Op(OpId),
    /// A probe would find nothing.
    Probe(Key),
    /// It is too early.
    Until(Instant),
}

impl Blocked {
    #[inline(always)]
    pub(crate) fn is_over(self, endpoint: &mut Endpoint) -> bool {
        match self {
            Self::Op(op) => endpoint.channel.is_finished(op),
            Self::Probe(key) => endpoint.channel.can_answer_probe(key),
            Self::Until(time) => Instant::now() >= time,
        }
    }

    pub(crate) fn deadline(self) -> Option<Instant> {
        if let Self::Until(time) = self { Some(time) } else { None }
    }
}

impl Inner {
    /// Ends once `blocked` is over.
    pub(crate) fn until(&self, blocked: Blocked) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            self.blocked.set(Some(blocked));
            if blocked.is_over(&mut self.endpoint()) { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Takes all the steps that can be taken now.
    pub(crate) fn take_steps<F: Future + ?Sized>(&self, steps: Pin<&mut F>) -> Result<F::Output, Blocked> {
        match steps.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Ok(output),
            Poll::Pending => Err(self.blocked.take().expect("steps wait only through `until`")),
        }
    }

    /// Takes all steps, and waits in between. They may wait only for operations.
    pub(crate) fn block_on<F: Future>(&self, steps: F) -> F::Output {
        let mut steps = std::pin::pin!(steps);
        loop {
            match self.take_steps(steps.as_mut()) {
                Ok(output) => return output,
                Err(Blocked::Op(op)) => self.await_end(op, |channel| channel.fail_if_interrupted(op)),
                Err(_) => unreachable!("only futures wait for anything else"),
            }
        }
    }
}
