//! Starting and ending the job, which the world and all sessions share.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use nemra::raw;
use nix::sys::pthread::pthread_self;

use crate::argument::{Arg, Choice, Int, Out, Unused};
use crate::buffered::BufferedSends;
use crate::comm::{Blueprint, Comm};
use crate::constants::ErrorClass::MPI_ERR_OTHER;
use crate::constants::PredefinedHandler::MPI_ERRORS_ARE_FATAL;
use crate::constants::ThreadLevel::{self, *};
use crate::error::{Error, Result};
use crate::handle::{CommHandle, Handle, Object};
use crate::library::Library;
use crate::threads;

/// The nearest level to what the program has given.
pub(super) fn level_of(required: Arg<Choice<ThreadLevel>>) -> ThreadLevel {
    match required.value() {
        Ok(level) => level,
        Err(..0) => MPI_THREAD_SINGLE,
        Err(_) => MPI_THREAD_MULTIPLE,
    }
}

impl Library {
    pub fn init(&self, _argc: Unused, _argv: Unused) -> Result<()> {
        self.start_world(MPI_THREAD_SINGLE)
    }

    pub fn init_thread(
        &self,
        _argc: Unused,
        _argv: Unused,
        required: Arg<Choice<ThreadLevel>>,
        provided: Out<ThreadLevel>,
    ) -> Result<()> {
        provided.set_with(|| self.start_world(level_of(required)).and_then(|()| self.thread_level()))
    }

    fn start_world(&self, level: ThreadLevel) -> Result<()> {
        if self.is_initialized.load(SeqCst) {
            return Err(Error::new(MPI_ERR_OTHER, "MPI can be initialised only once in a process"));
        }
        self.join(level)?;
        self.main_thread.store(pthread_self(), SeqCst);
        self.is_initialized.store(true, SeqCst);
        Ok(())
    }

    /// Joins the job, unless that has been done. The caller must enter anew afterwards.
    pub(super) fn join(&self, level: ThreadLevel) -> Result<()> {
        if self.started.get().is_some() {
            return self.job().map(drop);
        }
        let level = level.max(self.tools.level());
        let callers = match level {
            MPI_THREAD_SINGLE | MPI_THREAD_FUNNELED => raw::ThreadLevel::Single,
            MPI_THREAD_SERIALIZED => raw::ThreadLevel::Serialized,
            MPI_THREAD_MULTIPLE => raw::ThreadLevel::Multiple,
        };
        // SAFETY: this call and all later ones enter the gate. Its closures use only this library's state, and
        // reductions enter for that.
        let (job, gate) = unsafe { raw::init(self.tools.builder(), callers) }?;
        // In a box, since Valgrind would see the optimised code test a part that `None` leaves unset.
        let turn = gate.as_ref().map(raw::Gate::enter).map(Box::new);
        raw::await_acknowledgements(&job);
        self.job.set(Some(Box::leak(Box::new(job)).into()));
        self.main_thread.store(pthread_self(), SeqCst);
        self.started.get_or_init(|| level);
        let added = self.add_first_comms();
        drop(turn);
        threads::install(gate);
        added
    }

    fn add_first_comms(&self) -> Result<()> {
        let (job, errhandler) = (self.job()?, Handle::Predefined(MPI_ERRORS_ARE_FATAL));
        if job.bootstrap().is_some() {
            buffer_output_by_line();
        }
        // In this order, they get the handles `WORLD` and `SELF`.
        for all in [job.world(), job.world().subgroup(&[job.rank()])?] {
            self.add_comm(Some(Blueprint { all, cut: 0, errhandler, topology: None, session: None }))?;
        }
        Ok(())
    }

    pub fn finalize(&self) -> Result<()> {
        if !self.is_world_running() {
            return Err(self.not_running());
        }
        // Libraries hang their own clean-up on these, and may still communicate in it.
        self.attributes.delete_all(Object::Comm(CommHandle::SELF))?;
        self.attributes.delete_all(Object::Comm(CommHandle::WORLD))?;
        self.detach_buffers(&self.buffered, |comm| comm.session.is_none());
        // Peers may still probe, test or cancel receives that name this rank, which would fail once it is leaving.
        drop(self.job()?.world().barrier());
        self.is_finalized.store(true, SeqCst);
        self.leave_if_due()
    }

    fn is_world_running(&self) -> bool {
        self.is_initialized.load(SeqCst) && !self.is_finalized.load(SeqCst)
    }

    /// Waits for the sends in `own`, and in the buffers of the communicators that pass `test`. Only a death or a
    /// revocation fails one, and neither may keep the survivors from finalising.
    pub(super) fn detach_buffers(&self, own: &BufferedSends, test: impl Fn(&Comm) -> bool) {
        drop(own.detach());
        self.comms.all().iter().filter(|comm| test(comm)).for_each(|comm| drop(comm.buffered.detach()));
    }

    /// Leaves the job once nothing uses it, and no session can follow.
    pub(super) fn leave_if_due(&self) -> Result<()> {
        let is_used = !self.sessions.all().is_empty() || self.is_world_running();
        let is_last = !self.has_had_session.get() || self.is_exiting.get();
        if is_last && !is_used { self.leave() } else { Ok(()) }
    }

    /// A process cannot join twice, so once it has had a session it stays until it exits.
    pub(super) fn leave_at_exit(&'static self) {
        static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(std::ptr::null_mut());
        static PROCESS: AtomicU32 = AtomicU32::new(0);
        extern "C" fn at_exit() {
            // A forked child must not speak for its parent.
            if PROCESS.load(SeqCst) != std::process::id() {
                return;
            }
            // SAFETY: it lasts for ever. With all sessions finalised, no other thread uses it without the gate.
            let (library, _turn) = (unsafe { &*LIBRARY.load(SeqCst) }, threads::enter());
            // If it is still in use, an exit handler of the program's may finalise it after this one.
            library.is_exiting.set(true);
            if let Err(error) = library.leave_if_due() {
                eprintln!("nemra: {}", error.0.message);
            }
        }
        if !self.has_had_session.replace(true) {
            LIBRARY.store(std::ptr::from_ref(self).cast_mut(), SeqCst);
            PROCESS.store(std::process::id(), SeqCst);
            // SAFETY: the library is never unloaded.
            unsafe { libc::atexit(at_exit) };
        }
    }

    fn leave(&self) -> Result<()> {
        self.detach_buffers(&self.buffered, |_| false);
        self.tools.counters(self.job().ok());
        drop(self.messages.take_all());
        self.requests.let_go_of_all();
        // Peers may use a window or a file that was not freed until they leave too.
        std::mem::forget((self.windows.take_all(), self.files.take_all()));
        drop(self.comms.take_all());
        let job = self.job.take().ok_or_else(|| self.not_running())?;
        // SAFETY: `join` leaked this box, and nothing that borrows from it can be reached any more.
        Ok(unsafe { Box::from_raw(job.as_ptr()) }.shutdown()?)
    }

    pub fn abort(&self, _comm: Unused, errorcode: Int) -> Result<()> {
        self.end_job(errorcode.value() as i32, &format!("MPI_Abort was called with the code {}", errorcode.value()))
    }

    pub fn initialized(&self, flag: Out<bool>) -> Result<()> {
        flag.set(self.is_initialized.load(SeqCst))
    }

    pub fn finalized(&self, flag: Out<bool>) -> Result<()> {
        flag.set(self.is_finalized.load(SeqCst))
    }

    pub fn query_thread(&self, provided: Out<ThreadLevel>) -> Result<()> {
        provided.set(self.thread_level()?)
    }

    pub fn is_thread_main(&self, flag: Out<bool>) -> Result<()> {
        self.thread_level().and_then(|_| flag.set(self.main_thread.load(SeqCst) == pthread_self()))
    }

    pub(super) fn thread_level(&self) -> Result<ThreadLevel> {
        self.started.get().copied().ok_or_else(|| self.not_running())
    }
}

/// A launcher makes standard output a pipe, for which C's library holds whole blocks back. A crash would lose them, and
/// a terminal would show them only at the end.
fn buffer_output_by_line() {
    const SIZE: usize = 16 << 10;
    /// Keeps the buffer reachable for leak checkers, once C's library has let go of it at exit.
    static BUFFER: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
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
