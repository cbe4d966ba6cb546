//! What the user is told of the rails: one line for each event, however many peers it concerns.

use std::mem;
use std::time::Duration;

use nemra_base::{Error, Rank};

use crate::Host;
use crate::rails::Rails;

pub(crate) struct Notices {
    /// By rail: its label, and how many peers it has ceased to reach.
    rails: Vec<(String, usize)>,
    has_told_fallback: bool,
    has_told_wait: bool,
}

impl Notices {
    pub(crate) fn new(rails: &Rails) -> Self {
        let rails = rails.all().iter().map(|rail| (rail.label(), 0)).collect();
        Self { rails, has_told_fallback: false, has_told_wait: false }
    }

    pub(crate) fn begin_outage(&mut self, rail: usize, cause: &Error, host: &mut dyn Host) {
        let (label, peers) = &mut self.rails[rail];
        *peers += 1;
        if *peers == 1 {
            host.tell(&format!("the rail {label} is lost, and will be used again if it returns: {cause}"));
        }
    }

    pub(crate) fn end_outage(&mut self, rail: usize, host: &mut dyn Host) {
        self.forget_outage(rail);
        if let (label, 0) = &self.rails[rail] {
            host.tell(&format!("the rail {label} is back"));
        }
    }

    /// Stops counting a peer that is gone.
    pub(crate) fn forget_outage(&mut self, rail: usize) {
        self.rails[rail].1 -= 1;
    }

    /// A peer is reached over the netmod `taken`, since a better one has never connected.
    pub(crate) fn fall_back(&mut self, peer: Rank, [taken, failed]: [&str; 2], cause: &Error, host: &mut dyn Host) {
        if !mem::replace(&mut self.has_told_fallback, true) {
            let more = "NEMRA_LOG=info shows any further such peers";
            host.tell(&format!("reaches {peer} over {taken} instead of {failed}: {cause}; {more}"));
        }
    }

    /// A first dial has failed on every rail. Without a word, the wait for `timeout` would look like a hang.
    pub(crate) fn wait(&mut self, peer: Rank, timeout: Duration, cause: &Error, host: &mut dyn Host) {
        if !mem::replace(&mut self.has_told_wait, true) {
            let timeout = humantime::format_duration(timeout);
            host.tell(&format!("has no path to {peer} yet, and tries for {timeout} (`peer_timeout`): {cause}"));
        }
    }
}
