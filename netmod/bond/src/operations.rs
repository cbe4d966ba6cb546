//! The channel's operations. One completes when nothing holds it any more: no rail, no queue and no replay.

use nemra_base::{OpId, Result};
use nemra_netmod::Sink;
use slab::Slab;

/// The right to touch an operation's memory. It must be released.
#[must_use]
pub(crate) struct Hold(usize);

struct Operation {
    op: OpId,
    holds: usize,
    /// The first failure, if there has been one.
    result: Result<()>,
}

#[derive(Default)]
pub(crate) struct Operations {
    open: Slab<Operation>,
    complete: Vec<(OpId, Result<()>)>,
}

impl Operations {
    pub(crate) fn begin(&mut self, op: OpId) -> Hold {
        Hold(self.open.insert(Operation { op, holds: 1, result: Ok(()) }))
    }

    pub(crate) fn share(&mut self, hold: &Hold) -> Hold {
        self.open[hold.0].holds += 1;
        Hold(hold.0)
    }

    pub(crate) fn release(&mut self, Hold(key): Hold, result: Result<()>) {
        let operation = &mut self.open[key];
        operation.holds -= 1;
        if operation.result.is_ok() {
            operation.result = result;
        }
        if operation.holds == 0 {
            let Operation { op, result, .. } = self.open.remove(key);
            self.complete.push((op, result));
        }
    }

    #[inline]
    pub(crate) fn has_reports(&self) -> bool {
        !self.complete.is_empty()
    }

    pub(crate) fn report(&mut self, sink: &mut dyn Sink) {
        self.complete.drain(..).for_each(|(op, result)| sink.completed(op, result));
    }
}
