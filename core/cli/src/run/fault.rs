//! Decides whether a rank has failed, and which of several failed first.
//!
//! One failure causes others within microseconds, and the kernel may report the exits in any order. So a rank's own
//! word on whom it saw fail counts first, and then the order in which the PMI connections ended.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::pmi::{Server, Stage};
use super::process::Process;

/// How long a rank that seems to be on its way out may take to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Fault {
    pub(super) rank: usize,
    pub(super) status: u8,
    /// It follows "rank 3 ".
    pub(super) cause: String,
}

pub(super) enum Verdict {
    Fault(Fault),
    /// Ask again at this time, or when something has happened.
    Undecided(Instant),
    Clear,
}

/// What is known of the ranks.
pub(super) struct Evidence<'a> {
    pub(super) processes: &'a [Process],
    pub(super) server: &'a Server,
    /// The ranks whose failure has been reported.
    pub(super) reported: &'a [bool],
    pub(super) now: Instant,
}

impl Evidence<'_> {
    /// The next failure to report.
    pub(super) fn verdict(&self) -> Verdict {
        let Some(mut fault) = self.departed().into_iter().find_map(|rank| self.fault(rank)) else {
            let limit = self.first_to_vanish().filter(|_| self.server.has_waiters()).and_then(|rank| self.limit(rank));
            return limit.map_or(Verdict::Clear, Verdict::Undecided);
        };
        let limit = self.limit(fault.rank).filter(|limit| self.now < *limit);
        let mut chain = vec![fault.rank];
        while let Some(suspect) = self.suspect(fault.rank).filter(|rank| !chain.contains(rank) && !self.reported[*rank])
        {
            match (self.fault(suspect), self.processes[suspect].status(), limit) {
                (Some(earlier), ..) => fault = earlier,
                (None, None, Some(limit)) => return Verdict::Undecided(limit),
                _ => break,
            }
            chain.push(suspect);
        }
        Verdict::Fault(fault)
    }

    /// The ranks that have left and are not yet reported, the earliest first.
    fn departed(&self) -> Vec<usize> {
        let left = |rank: &usize| self.server.clients[*rank].left;
        let mut ranks: Vec<_> = (0..self.reported.len()).filter(|rank| !self.reported[*rank]).collect();
        ranks.retain(|rank| left(rank).is_some());
        ranks.sort_by_key(left);
        ranks
    }

    /// The first to leave without shutting down.
    fn first_to_vanish(&self) -> Option<usize> {
        self.departed().into_iter().find(|rank| self.server.clients[*rank].is_active())
    }

    fn limit(&self, rank: usize) -> Option<Instant> {
        self.server.clients[rank].left.map(|left| left + EXIT_TIMEOUT)
    }

    /// The rank whose failure may have caused that of `rank`.
    fn suspect(&self, rank: usize) -> Option<usize> {
        let clients = &self.server.clients;
        // A program that has gone on for long has dealt with the error.
        let is_recent = |&(_, at): &(usize, Instant)| clients[rank].left.is_none_or(|left| left < at + EXIT_TIMEOUT);
        let blamed = clients[rank].blames.filter(is_recent).map(|(peer, _)| peer);
        blamed.or_else(|| self.first_to_vanish().filter(|first| clients[*first].left < clients[rank].left))
    }

    fn fault(&self, rank: usize) -> Option<Fault> {
        let client = &self.server.clients[rank];
        let ending = self.processes[rank].status().map(|status| (status.code(), status.signal()));
        let (status, cause) = match (client.stage, ending) {
            (Stage::Aborted(code), _) => ((code as u8).max(1), format!("aborted the job with code {code}")),
            (Stage::Broken(what), _) => (1, format!("broke the PMI protocol: it sent {what}")),
            (_, Some((_, Some(signal)))) => (128 + signal as u8, format!("was killed by {}", signal_name(signal))),
            (_, Some((Some(code @ 1..), _))) => (code as u8, format!("exited with status {code}")),
            (_, Some(_)) if client.is_active() => (1, "exited without shutting down".to_owned()),
            (Stage::Silent, Some(_)) if self.server.has_waiters() => {
                (1, "exited before it started up, while other ranks wait for it".to_owned())
            }
            (_, None) if client.is_active() && self.server.has_waiters() && self.limit(rank)? <= self.now => {
                (1, "left the job without shutting down, while other ranks wait for it".to_owned())
            }
            _ => return None,
        };
        Some(Fault { rank, status, cause })
    }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |name| format!("signal {number} ({name})"))
}
