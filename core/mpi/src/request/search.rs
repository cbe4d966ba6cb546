//! Finding the finished requests in a list, for `MPI_Waitany`, `MPI_Testsome` and their relatives.

use std::cell::Cell;
use std::time::Duration;

use nemra::{Job, raw};

use super::life::Kind;
use super::{Requests, State, state_of, unknown};
use crate::argument::In;
use crate::error::Result;
use crate::handle::{Handle, RequestHandle};
use crate::threads::is_threaded;

/// In a list up to this long, the first finished request is chosen, since programs may count on that of other libraries.
const SEARCHED_IN_ORDER: usize = 64;
/// How often a wait looks at the requests that nemra does not carry.
const LOOK_EVERY: Duration = Duration::from_micros(100);

/// What one search leaves for the next.
pub(super) struct Memory {
    last_found: Cell<usize>,
    /// Room for `Pass::watches`.
    watches: Cell<Vec<Option<raw::Watch<'static>>>>,
}

impl Memory {
    pub(super) const fn new() -> Self {
        Self { last_found: Cell::new(0), watches: Cell::new(Vec::new()) }
    }
}

/// What one pass over the list has seen.
#[derive(Default)]
struct Pass {
    found: Vec<usize>,
    /// What each request waits for, in the order of the search.
    watches: Vec<Option<raw::Watch<'static>>>,
    is_running: bool,
    /// Some running request is more than its watch, or has none.
    has_compound: bool,
    has_unwatched: bool,
}

/// Which of the finished requests are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    One,
    All,
}

impl Requests {
    /// Finds the finished ones among the first `count` of `list`, after waiting for one if `block`. It is `None` if none
    /// is active.
    pub(crate) fn finished(
        &self,
        job: &Job,
        (count, list): (usize, In<RequestHandle>),
        wanted: Wanted,
        block: bool,
    ) -> Result<Option<Vec<usize>>> {
        if !block || wanted == Wanted::All {
            job.progress();
        }
        // The search for one goes on where the last ended, so that draining a long list does not take quadratic time.
        let resumes = wanted == Wanted::One && count > SEARCHED_IN_ORDER;
        let start = if resumes { self.search.last_found.get().min(count) } else { 0 };
        let mut pass = Pass { watches: self.search.watches.take(), ..Pass::default() };
        loop {
            self.pass_over(list, (start..count).chain(0..start), wanted, &mut pass)?;
            if !pass.found.is_empty() || !pass.is_running || !block {
                break;
            }
            let ended = wait(job, &pass, wanted);
            // Another thread may have acknowledged the death that ended the wait.
            if !pass.has_compound && !is_threaded() {
                pass.found = ended.into_iter().map(|nth| (start + nth) % count).collect();
                break;
            }
        }
        self.search.watches.set(pass.watches);
        if let (true, Some(&index)) = (resumes, pass.found.first()) {
            self.search.last_found.set(index);
        }
        Ok((pass.is_running || !pass.found.is_empty()).then_some(pass.found))
    }

    #[inline(always)]
    fn pass_over(
        &self,
        list: In<RequestHandle>,
        indices: impl Iterator<Item = usize>,
        wanted: Wanted,
        pass: &mut Pass,
    ) -> Result<()> {
        pass.watches.clear();
        (pass.is_running, pass.has_compound, pass.has_unwatched) = (false, false, false);
        let slots = self.slots.borrow();
        for index in indices {
            let (handle, mut watch) = (list.get_at(index)?, None);
            let state = match handle.value() {
                Handle::Null => State::Idle,
                Handle::Predefined(_) => State::Finished,
                other => {
                    let request = other.place().and_then(|key| slots.get(key)).ok_or_else(|| unknown(handle))?;
                    let state = state_of(request);
                    if state == State::Running {
                        watch = request.watch();
                        pass.is_running = true;
                        pass.has_compound |= matches!(request.kind, Kind::Compound(_));
                        pass.has_unwatched |= watch.is_none();
                    }
                    state
                }
            };
            if state == State::Finished {
                pass.found.push(index);
                if wanted == Wanted::One {
                    break;
                }
            }
            pass.watches.push(watch);
        }
        Ok(())
    }
}

/// Waits until a request may have finished, and returns the places of the watches that have.
fn wait(job: &Job, pass: &Pass, wanted: Wanted) -> Vec<usize> {
    let timeout = pass.has_unwatched.then_some(LOOK_EVERY);
    if pass.has_unwatched && pass.watches.iter().all(Option::is_none) {
        drop(job.wait_until(timeout, || false));
        Vec::new()
    } else if wanted == Wanted::One {
        Vec::from_iter(job.wait_any(&pass.watches, timeout))
    } else {
        job.wait_some(&pass.watches, timeout)
    }
}
