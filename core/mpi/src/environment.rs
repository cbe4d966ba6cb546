//! Starting, ending, and facts about the library.

use std::cell::Cell;
use std::io::Write;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::time::Duration;

use nemra::{Builder, Job};
use nix::sys::pthread::{Pthread, pthread_self};
use nix::time::ClockId;

use crate::abi::*;
use crate::comm::{self, COMMS};
use crate::error::{Error, Result};
use crate::table::Serial;
use crate::window::WINDOWS;
use crate::{attribute, buffered, probe, request};

static JOB: Serial<Cell<Option<NonNull<Job>>>> = Serial(Cell::new(None));
/// The thread level and the main thread. Any thread may ask for these, or whether the job has ended, at any time.
static STARTED: OnceLock<(int, Pthread)> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn job() -> Result<&'static Job> {
    // SAFETY: it is freed only by `finalize`, which first empties the tables of all that borrows it.
    JOB.get().map(|job| unsafe { job.as_ref() }).ok_or_else(not_running)
}

#[cold]
fn not_running() -> Error {
    let when = if FINALIZED.load(SeqCst) { "after MPI_Finalize" } else { "before MPI_Init" };
    Error::new(MPI_ERR_OTHER, format!("it was called {when}"))
}

fn init(level: int) -> Result<()> {
    if STARTED.get().is_some() {
        return Err(Error::new(MPI_ERR_OTHER, "MPI can be initialised only once in a process"));
    }
    let started =
        if level >= MPI_THREAD_SERIALIZED { nemra::raw::init_serialized(Builder::new()) } else { nemra::init() };
    JOB.set(Some(Box::leak(Box::new(started?)).into()));
    if job()?.bootstrap().is_some() {
        buffer_output_by_line();
    }
    comm::create_predefined(job()?)?;
    STARTED.get_or_init(|| (level, pthread_self()));
    Ok(())
}

/// A launcher makes standard output a pipe, for which C's library holds whole blocks back. A crash would lose them, and
/// a terminal would show them only at the end.
fn buffer_output_by_line() {
    const SIZE: usize = 16 << 10;
    /// Keeps the buffer reachable for leak checkers, once C's library has let go of it at exit.
    static BUFFER: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: the stream is C's own, and its new buffer is never freed.
    unsafe {
        // A size of one means that the program has turned buffering off.
        if __fbufsize(stdout) != 1 {
            libc::fflush(stdout);
            // Without a new buffer, glibc would go on filling a block that it has begun.
            BUFFER.store(libc::malloc(SIZE), SeqCst);
            libc::setvbuf(stdout, BUFFER.load(SeqCst).cast(), libc::_IOLBF, SIZE);
        }
    }
}

fn finalize() -> Result<()> {
    job()?;
    // Libraries hang their own clean-up on these, and may still communicate in it.
    attribute::delete_all(MPI_COMM_SELF)?;
    attribute::delete_all(MPI_COMM_WORLD)?;
    buffered::detach_buffer()?;
    // Peers may still probe, test or cancel receives that name this rank, which would fail once it is leaving.
    drop(job()?.world().barrier());
    probe::give_up_all();
    request::give_up_all();
    // Peers may use a window that was not freed until they leave too.
    std::mem::forget(WINDOWS.take_all());
    drop(COMMS.take_all());
    let job = JOB.take().ok_or_else(not_running)?;
    FINALIZED.store(true, SeqCst);
    // SAFETY: `init` leaked this box, and nothing that borrows from it can be reached any more.
    Ok(unsafe { Box::from_raw(job.as_ptr()) }.shutdown()?)
}

/// Ends the job. What the program has printed is flushed first, since the launcher may kill this rank at once.
pub(crate) fn abort(code: int, message: &str) -> ! {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    if let Ok(job) = job() {
        job.abort(code, message);
    }
    // One write, since the launcher may kill this rank between two.
    let _ = std::io::stderr().write_all(format!("nemra: {message}\n").as_bytes());
    std::process::exit(if code as u8 == 0 { 1 } else { code })
}

fn started() -> Result<(int, Pthread)> {
    STARTED.get().copied().ok_or_else(not_running)
}

fn seconds(time: nix::Result<nix::sys::time::TimeSpec>) -> Result<f64> {
    time.map(|time| Duration::from(time).as_secs_f64()).map_err(|cause| Error::new(MPI_ERR_OTHER, cause.desc()))
}

functions! {
    fn MPI_Init(_argc: *mut int, _argv: *mut *mut *mut c_char) {
        init(MPI_THREAD_SINGLE)
    }

    fn MPI_Init_thread(_argc: *mut int, _argv: *mut *mut *mut c_char, required: int, provided: *mut int) {
        let level = required.raw().clamp(MPI_THREAD_SINGLE, MPI_THREAD_SERIALIZED);
        provided.set_with(|| init(level).map(|()| level))
    }

    fn MPI_Finalize() {
        finalize()
    }

    fn MPI_Abort(_comm: MPI_Comm, errorcode: int) {
        abort(errorcode.raw(), &format!("MPI_Abort was called with the code {}", errorcode.raw()))
    }

    fn MPI_Initialized(flag: *mut int) {
        flag.set_flag(STARTED.get().is_some())
    }

    fn MPI_Finalized(flag: *mut int) {
        flag.set_flag(FINALIZED.load(SeqCst))
    }

    fn MPI_Query_thread(provided: *mut int) {
        provided.set(started()?.0)
    }

    fn MPI_Is_thread_main(flag: *mut int) {
        flag.set_flag(started()?.1 == pthread_self())
    }

    fn MPI_Get_version(version: *mut int, subversion: *mut int) {
        version.set(MPI_VERSION)?;
        subversion.set(MPI_SUBVERSION)
    }

    fn MPI_Get_library_version(version: *mut c_char, resultlen: *mut int) {
        let verbs = if cfg!(feature = "verbs") { "with" } else { "without" };
        let text = format!("nemra {}, MPICH ABI, built {verbs} verbs", env!("CARGO_PKG_VERSION"));
        resultlen.set(version.set_text(text, MPI_MAX_LIBRARY_VERSION_STRING)?)
    }

    fn MPI_Get_processor_name(name: *mut c_char, resultlen: *mut int) {
        let host = nix::unistd::gethostname().map_err(|cause| Error::new(MPI_ERR_OTHER, cause.desc()))?;
        resultlen.set(name.set_text(host.as_encoded_bytes(), MPI_MAX_PROCESSOR_NAME)?)
    }

    fn MPI_Wtime() -> f64 {
        seconds(ClockId::CLOCK_MONOTONIC.now())
    }

    fn MPI_Wtick() -> f64 {
        seconds(ClockId::CLOCK_MONOTONIC.res())
    }
}

/// Only profilers give this a meaning. The library ignores further arguments, as C's calling convention allows.
#[unsafe(no_mangle)]
extern "C" fn MPI_Pcontrol(_level: int) -> int {
    MPI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn PMPI_Pcontrol(_level: int) -> int {
    MPI_SUCCESS
}
