//! Leaving the job: on request, when the `Job` is dropped, or when the process exits after that.
//!
//! A drop cannot tell a program that is done from one whose `main` is returning an error. Only the exit status can. So
//! a drop waits briefly, which is enough when all ranks end together, and leaves the rest to an exit handler.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::rc::Rc;
use std::time::Duration;

use nemra_base::notice;
use nix::unistd::{Pid, getpid, gettid};

use crate::fatal::without_unwinding;
use crate::job::Inner;
use crate::{Error, Result, segment};

/// How long a drop waits for the other ranks.
const GRACE: Duration = Duration::from_millis(250);

thread_local! {
    /// A job whose shutdown waits for the exit, and its process. It has no destructor, since those run before the exit
    /// handlers.
    static POSTPONED: Cell<Option<(*const Inner, Pid)>> = const { Cell::new(None) };
}

pub(crate) fn shut_down(job: &Inner) -> Result<()> {
    if has_left(job) {
        return Ok(());
    }
    prepare(job);
    finish(job)
}

pub(crate) fn on_drop(job: &Rc<Inner>) {
    if has_left(job) {
        return;
    }
    prepare(job);
    if !can_postpone(job) || ends_within_grace(job) || !postpone(job) {
        finish_or_say(job);
    }
}

/// Finishes the shutdown of a job that this thread has dropped, if that is still due.
pub(crate) fn finish_postponed() {
    // A forked child must not speak for its parent.
    if let Some((job, _)) = POSTPONED.take().filter(|&(_, process)| process == getpid()) {
        // SAFETY: `postpone` made the pointer from an `Rc` on this thread, and it is taken only once.
        let job = unsafe { Rc::from_raw(job) };
        let threads = job.threads.clone();
        let _turn = Inner::enter(&threads);
        finish_or_say(&job);
        drop(job);
    }
}

fn has_left(job: &Inner) -> bool {
    job.with_cards(|cards| cards.bootstrap.is_none())
}

fn prepare(job: &Inner) {
    segment::let_go_of_forgotten(job);
    let endpoint = &mut *job.endpoint();
    endpoint.run_releases();
    without_unwinding("the log", || endpoint.engine.sweep(&mut endpoint.channel));
}

/// Exit handlers run on the main thread, and the program may free its own memory once the drop has returned.
fn can_postpone(job: &Inner) -> bool {
    let uses_callers_memory = Rc::strong_count(&job.callers_memory) > 1;
    gettid() == getpid() && !uses_callers_memory && !job.endpoint().channel.has_unclaimed_operations()
}

/// The peers are not told yet. Their calls would fail, and one of them could exit before this rank has said why.
fn ends_within_grace(job: &Inner) -> bool {
    job.endpoint().channel.begin_quiet_shutdown();
    job.wait_until(Some(GRACE), |endpoint, _| endpoint.channel.advance_shutdown())
}

/// Returns false if there is no exit handler to finish the shutdown.
fn postpone(job: &Rc<Inner>) -> bool {
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        if status as u8 == 0 {
            finish_postponed();
        }
    }

    finish_postponed();
    let registered = register(at_exit);
    if registered {
        POSTPONED.set(Some((Rc::into_raw(job.clone()), getpid())));
    }
    registered
}

#[cfg(target_env = "gnu")]
fn register(handler: extern "C" fn(c_int, *mut c_void)) -> bool {
    unsafe extern "C" {
        /// Unlike `atexit`, it passes the exit status on.
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(handler, std::ptr::null_mut()) == 0 }
}

#[cfg(not(target_env = "gnu"))]
fn register(_: extern "C" fn(c_int, *mut c_void)) -> bool {
    false
}

fn finish(job: &Inner) -> Result<()> {
    job.endpoint().channel.begin_shutdown();
    job.wait_until(None, |endpoint, _| endpoint.channel.advance_shutdown());
    job.endpoint().tell_failures();
    let bootstrap = job.with_cards(|cards| cards.bootstrap.take());
    job.dismiss_helper();
    bootstrap.map_or(Ok(()), |bootstrap| bootstrap.finish().map_err(Error))
}

fn finish_or_say(job: &Inner) {
    if let Err(error) = finish(job) {
        notice(job.endpoint().channel.rank(), error);
    }
}
