//! Requests that the program has freed while they were active.

use std::cell::{Cell, RefCell};

use super::{Kind, REQUESTS, Request, wait};
use crate::table::Serial;

static ORPHANS: Serial<RefCell<Vec<Request>>> = Serial(RefCell::new(Vec::new()));
/// Whether some orphan's data must still be unpacked.
static OWES_DATA: Serial<Cell<bool>> = Serial(Cell::new(false));

fn owes_data(request: &Request) -> bool {
    matches!(&request.kind, Kind::Task(task) if task.buffers.output.staging.is_some())
}

/// Keeps a request, with its buffers and its communicator, until it has finished.
pub(super) fn adopt(request: Request) {
    if request.is_finished() {
        return drop(request.finish());
    }
    // Only when the list would grow, so that the cost for each request is constant.
    if ORPHANS.borrow().len() == ORPHANS.borrow().capacity() {
        sweep();
        let mut orphans = ORPHANS.borrow_mut();
        let len = orphans.len();
        orphans.reserve(len);
    }
    OWES_DATA.set(OWES_DATA.get() || owes_data(&request));
    ORPHANS.borrow_mut().push(request);
    // Nobody will wait for it, so it must not be held back for a batch.
    drop(wait::flush());
}

#[cold]
#[inline(never)]
fn sweep() {
    let mut orphans = ORPHANS.borrow_mut();
    orphans.extract_if(.., |request| request.is_finished()).for_each(|request| drop(request.finish()));
    OWES_DATA.set(orphans.iter().any(owes_data));
}

/// Follows each call from which a program could conclude that a freed receive has finished.
#[inline(always)]
pub(crate) fn tend() {
    if OWES_DATA.get() {
        sweep();
    }
}

/// Lets all requests run on through the shutdown, in buffers that are never freed.
pub(crate) fn give_up_all() {
    sweep();
    let requests = REQUESTS.borrow_mut().take_all();
    for request in ORPHANS.take().into_iter().chain(requests) {
        let (task, _comm) = request.into_task();
        drop(task.work);
        std::mem::forget(task.buffers);
    }
}
