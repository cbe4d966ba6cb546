//! What all links draw on and report to.

use std::collections::VecDeque;

use nemra_base::{OpId, Result};
use nemra_verbs::Buffer;

use crate::counters::Counters;
use crate::credit::Spare;
use crate::memory::Memory;
use crate::pool::Pool;

pub(crate) struct Shared {
    pub(crate) pool: Pool,
    pub(crate) spare: Spare,
    pub(crate) memory: Memory,
    /// A word that means nothing. A flush reads the peer's into this one.
    pub(crate) flush_word: Buffer,
    pub(crate) counters: Counters,
    /// Operations that have ended, for the next poll to report.
    pub(crate) done: VecDeque<(OpId, Result<()>)>,
    /// Whether the netmod is being dropped, and starts no more bulk data.
    pub(crate) closing: bool,
}
