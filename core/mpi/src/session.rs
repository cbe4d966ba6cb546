//! Sessions, and MPI's groups, which remember the session that they came from.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use crate::buffered::BufferedSends;
use crate::handle::HandlerHandle;

/// All sessions and the world share one job, so a session has little of its own.
pub(crate) struct Session {
    pub(crate) errhandler: Cell<HandlerHandle>,
    pub(crate) buffered: BufferedSends,
}

/// A list of ranks of the world.
#[derive(Default)]
pub(crate) struct Members {
    pub(crate) ranks: Vec<usize>,
    pub(crate) session: Option<Rc<Session>>,
}

impl Deref for Members {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.ranks
    }
}
