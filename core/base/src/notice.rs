//! Things that a user should know although nothing has failed.

use std::fmt::Display;
use std::io::Write;

use crate::Rank;

/// Warns through `tracing` if the program has a subscriber, and on standard error if it has none.
#[cold]
pub fn notice(rank: Rank, message: impl Display) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!(rank = rank.0, "{message}");
    } else {
        // One write, so that the lines of several ranks do not mix. A closed standard error is no reason to fail.
        let _ = std::io::stderr().write_all(format!("nemra: {rank}: {message}\n").as_bytes());
    }
}
