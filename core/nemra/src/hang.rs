//! Letting a rank say what it waits for: after `hang_report`, or when the launcher asks with SIGUSR1.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nemra_base::{Error, Rank, Result, notice};
use nemra_bootstrap::{Bootstrap, EXPLAINS};
use nemra_channel::Key;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::endpoint::Endpoint;
use crate::fatal::without_unwinding;
use crate::group::describe_context;
use crate::job::Inner;

static REQUESTED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: nix::libc::c_int) {
    REQUESTED.store(true, Ordering::Relaxed);
}

/// Takes SIGUSR1 under a launcher that may send it, unless the program has a use for it.
pub(crate) fn listen_for_requests(bootstrap: &mut Bootstrap) -> Result<()> {
    if bootstrap.name() != "pmi" {
        return Ok(());
    }
    // SAFETY: one action only stores to an atomic, and the other is what the program itself had installed.
    let install =
        |action| unsafe { sigaction(Signal::SIGUSR1, &action) }.map_err(|cause| Error::system("handle SIGUSR1", cause));
    let before = install(SigAction::new(SigHandler::Handler(on_signal), SaFlags::SA_RESTART, SigSet::empty()))?;
    match before.handler() {
        SigHandler::SigDfl => bootstrap.publish(EXPLAINS, &[1]),
        _ => install(before).map(drop),
    }
}

pub(crate) fn was_requested() -> bool {
    REQUESTED.swap(false, Ordering::Relaxed)
}

/// What a rank can wait for, beside operations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaited {
    Probe(Key),
    Condition,
    Lock(Rank),
    SegmentFreed,
}

impl Inner {
    /// Runs a wait that a report is to describe as `awaited`.
    #[inline]
    pub(crate) fn awaiting<R>(&self, awaited: Awaited, wait: impl FnOnce() -> R) -> R {
        struct Noted<'a>(&'a Inner, Awaited);

        impl Drop for Noted<'_> {
            fn drop(&mut self) {
                let all = &mut self.0.endpoint().awaited;
                if let Some(index) = all.iter().rposition(|&awaited| awaited == self.1) {
                    all.swap_remove(index);
                }
            }
        }

        self.endpoint().awaited.push(awaited);
        let _noted = Noted(self, awaited);
        wait()
    }
}

impl Endpoint {
    pub(crate) fn report_long_wait(&self, waited: Duration) {
        self.report(&format!("has been in one wait for {waited:.1?}"));
    }

    #[cold]
    pub(crate) fn report(&self, occasion: &str) {
        let (mut probes, mut lines) = (Vec::new(), Vec::new());
        for &awaited in &self.awaited {
            match awaited {
                Awaited::Probe(key) => probes.push(key),
                Awaited::Condition => lines.push("waits for the condition of `wait_until`".to_owned()),
                Awaited::Lock(owner) => lines.push(format!("waits for the lock on {owner}'s part of a segment")),
                Awaited::SegmentFreed => lines.push("waits for the other members to free a segment".to_owned()),
            }
        }
        lines.extend(self.channel.report(&probes, describe_context));
        let details = if lines.is_empty() { "has no send or receive pending".to_owned() } else { lines.join("\n  ") };
        without_unwinding("the log", || notice(self.channel.rank(), format_args!("{occasion}; it\n  {details}")));
    }
}
