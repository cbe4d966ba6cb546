//! The scratch memory of runs, and keeping it for later ones.

#![forbid(unsafe_code)]

use nemra_base::{Result, limits};

use crate::schedule::{LINE, Schedule};

/// The most scratch memory that is kept for later collectives.
const MOST_KEPT: usize = 16 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Line(#[expect(dead_code, reason = "used through pointers")] [u8; LINE]);

/// Makes sure that `scratch` is large enough for a schedule.
#[inline(always)]
pub(crate) fn reserve(scratch: &mut Vec<Line>, schedule: &Schedule) -> Result<()> {
    #[cold]
    fn grow(scratch: &mut Vec<Line>, schedule: &Schedule) -> Result<()> {
        let bytes = schedule.scratch;
        *scratch = Vec::new();
        limits::reserve(scratch, bytes / LINE, &format!("for the {}", schedule.kind.name()))?;
        scratch.resize(bytes / LINE, Line([0; LINE]));
        Ok(())
    }
    if scratch.len() * LINE < schedule.scratch { grow(scratch, schedule) } else { Ok(()) }
}

/// Scratch memory that no run uses. The last is the most likely to be in the cache.
#[derive(Default)]
pub(crate) struct Spare {
    buffers: Vec<Vec<Line>>,
    bytes: usize,
}

impl Spare {
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Vec<Line> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.len() * LINE;
        buffer
    }

    #[inline(always)]
    pub(crate) fn give_back(&mut self, buffer: Vec<Line>) {
        if !buffer.is_empty() && self.bytes + buffer.len() * LINE <= MOST_KEPT {
            self.bytes += buffer.len() * LINE;
            self.buffers.push(buffer);
        }
    }
}
