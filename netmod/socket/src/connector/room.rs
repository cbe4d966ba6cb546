//! Who gets a descriptor when there are few.
//!
//! A dial needs one, as its connection will, so it never waits for another dial, whose peer may compute for minutes.
//! All else gives way: unproven guests first, and then the *rivals*, the attempts that a dial races beside its first.

use nemra_base::limits;

use super::Connector;
use crate::Family;
use crate::reactor::Reactor;

impl<F: Family> Connector<F> {
    /// Takes the reserve back, if it was given up and there is room. Returns whether it is there.
    pub(super) fn restock(&mut self) -> bool {
        self.reserve = self.reserve.take().or_else(|| limits::open_file(|| self.family.listener().try_clone()).ok());
        self.reserve.is_some()
    }

    /// Ends something half-open that no connection depends on, if there is any. A guest may end by being welcomed.
    pub(super) fn reclaim(&mut self, reactor: &mut Reactor) -> bool {
        self.evict_oldest(reactor) || self.shed_rival(reactor)
    }
}
