//! Joining a job that a binding's threads use.

use std::sync::Arc;

use crate::start::Callers;
use crate::threads::{Threads, Turn};
use crate::{Builder, Group, Job, Result};

/// Which threads of a binding call the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLevel {
    /// Only the one that has joined it.
    Single,
    /// Any, one at a time.
    Serialized,
    /// Any at once, through a [`Gate`].
    Multiple,
}

/// Joins a job that different threads may use, one at a time.
///
/// The job and its handles are still not `Send`. A binding that moves them must itself order all their uses.
pub fn init_serialized(mut builder: Builder) -> Result<Job> {
    builder.callers = Callers::Job { may_roam: true };
    builder.init()
}

/// Joins a job with background progress. It has a gate at the level [`Multiple`](ThreadLevel::Multiple).
///
/// # Safety
/// If there is a gate, the job and its handles may be used and dropped only inside it, by any thread. Every closure that
/// they are given must bear being called and dropped by any thread inside it. Reductions are called outside it instead,
/// and only by threads of the program's.
pub unsafe fn init(mut builder: Builder, level: ThreadLevel) -> Result<(Job, Option<Gate>)> {
    builder.callers = Callers::Binding(level);
    let job = builder.init()?;
    let gate = job.inner.threads.clone().map(Gate);
    Ok((job, gate))
}

/// Lets one thread at a time use a job, and whatever else the binding chooses to use only inside it.
///
/// A call into the job that waits or tests may let other threads in meanwhile. A thread that is the only one to enter for
/// a while does so with no atomic instruction.
pub struct Gate(Arc<Threads>);

impl Gate {
    /// Waits until the thread is inside. It does nothing if the thread is so already.
    #[inline(always)]
    pub fn enter(&self) -> Turn<'_> {
        self.0.enter()
    }

    /// Lets other threads in while `body` runs, as a callback to the program needs.
    ///
    /// # Panics
    /// If the thread is not inside.
    pub fn outside<R>(&self, body: impl FnOnce() -> R) -> R {
        self.0.outside(body)
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

/// Like [`Job::wait_until`], for a condition that another thread inside the gate brings about. No failure ends it.
pub fn wait_for_threads(group: &Group<'_>, mut done: impl FnMut() -> bool) {
    group.job.wait_until(None, |_, _| done());
}
