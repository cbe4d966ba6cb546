//! Starting, ending, memory, and facts about the library.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nemra::{Builder, raw};
use nix::sys::pthread::{Pthread, pthread_self};
use nix::time::ClockId;

use crate::argument::{Arg, Buffer, Choice, Int, Out, Unused};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_BASE, MPI_ERR_OTHER};
use crate::constants::PredefinedHandler::MPI_ERRORS_ARE_FATAL;
use crate::constants::ThreadLevel::{self, *};
use crate::constants::{VERSION, limits};
use crate::error::{Error, Result};
use crate::handle::{CommHandle, Handle, InfoHandle, Object};
use crate::library::Library;
use crate::threads;

impl Library {
    pub fn init(&self, _argc: Unused, _argv: Unused) -> Result<()> {
        self.start_up(MPI_THREAD_SINGLE)
    }

    pub fn init_thread(
        &self,
        _argc: Unused,
        _argv: Unused,
        required: Arg<Choice<ThreadLevel>>,
        provided: Out<ThreadLevel>,
    ) -> Result<()> {
        let level = match required.value() {
            Ok(level) => level,
            Err(..0) => MPI_THREAD_SINGLE,
            Err(_) => MPI_THREAD_MULTIPLE,
        };
        provided.set_with(|| self.start_up(level).map(|()| level))
    }

    fn start_up(&self, level: ThreadLevel) -> Result<()> {
        if self.started.get().is_some() {
            return Err(Error::new(MPI_ERR_OTHER, "MPI can be initialised only once in a process"));
        }
        let callers = match level {
            MPI_THREAD_SINGLE | MPI_THREAD_FUNNELED => raw::ThreadLevel::Single,
            MPI_THREAD_SERIALIZED => raw::ThreadLevel::Serialized,
            MPI_THREAD_MULTIPLE => raw::ThreadLevel::Multiple,
        };
        // SAFETY: this call and all later ones enter the gate. Its closures use only this library's state, and
        // reductions enter for that.
        let (job, gate) = unsafe { raw::init(Builder::new(), callers) }?;
        gate.into_iter().for_each(threads::install);
        // In a box, since Valgrind would see the optimised code test a part that `None` leaves unset.
        let _turn = threads::enter().map(Box::new);
        self.job.set(Some(Box::leak(Box::new(job)).into()));
        let job = self.job()?;
        if job.bootstrap().is_some() {
            buffer_output_by_line();
        }
        // In this order, they get the handles `WORLD` and `SELF`.
        self.add_comm(job.world(), Handle::Predefined(MPI_ERRORS_ARE_FATAL), None);
        self.add_comm(job.world().subgroup(&[job.rank()])?, Handle::Predefined(MPI_ERRORS_ARE_FATAL), None);
        self.started.get_or_init(|| (level, pthread_self()));
        Ok(())
    }

    pub fn finalize(&self) -> Result<()> {
        self.job()?;
        // Libraries hang their own clean-up on these, and may still communicate in it.
        self.attributes.delete_all(Object::Comm(CommHandle::SELF))?;
        self.attributes.delete_all(Object::Comm(CommHandle::WORLD))?;
        self.buffered.detach()?;
        // Peers may still probe, test or cancel receives that name this rank, which would fail once it is leaving.
        drop(self.job()?.world().barrier());
        drop(self.messages.take_all());
        self.requests.let_go_of_all();
        // Peers may use a window that was not freed until they leave too.
        std::mem::forget(self.windows.take_all());
        drop(self.comms.take_all());
        let job = self.job.take().ok_or_else(|| self.not_running())?;
        self.is_finalized.store(true, SeqCst);
        // SAFETY: `start_up` leaked this box, and nothing that borrows from it can be reached any more.
        Ok(unsafe { Box::from_raw(job.as_ptr()) }.shutdown()?)
    }

    pub fn abort(&self, _comm: Unused, errorcode: Int) -> Result<()> {
        self.end_job(errorcode.value() as i32, &format!("MPI_Abort was called with the code {}", errorcode.value()))
    }

    pub fn initialized(&self, flag: Out<bool>) -> Result<()> {
        flag.set(self.started.get().is_some())
    }

    pub fn finalized(&self, flag: Out<bool>) -> Result<()> {
        flag.set(self.is_finalized.load(SeqCst))
    }

    pub fn query_thread(&self, provided: Out<ThreadLevel>) -> Result<()> {
        provided.set(self.threads()?.0)
    }

    pub fn is_thread_main(&self, flag: Out<bool>) -> Result<()> {
        flag.set(self.threads()?.1 == pthread_self())
    }

    fn threads(&self) -> Result<(ThreadLevel, Pthread)> {
        self.started.get().copied().ok_or_else(|| self.not_running())
    }

    pub fn get_version(&self, version: Out<usize>, subversion: Out<usize>) -> Result<()> {
        version.set(VERSION[0])?;
        subversion.set(VERSION[1])
    }

    pub fn get_library_version(&self, version: Out<u8>, resultlen: Out<usize>) -> Result<()> {
        let verbs = if cfg!(feature = "verbs") { "with" } else { "without" };
        let text = format!("nemra {}, {} ABI, built {verbs} verbs", env!("CARGO_PKG_VERSION"), self.abi);
        resultlen.set(version.set_text(text, limits::LIBRARY_VERSION)?)
    }

    pub fn get_processor_name(&self, name: Out<u8>, resultlen: Out<usize>) -> Result<()> {
        let host = nix::unistd::gethostname().map_err(|cause| Error::new(MPI_ERR_OTHER, cause.desc()))?;
        resultlen.set(name.set_text(host.as_encoded_bytes(), limits::PROCESSOR_NAME)?)
    }

    #[inline]
    pub fn wtime(&self) -> f64 {
        Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock")).as_secs_f64()
    }

    pub fn wtick(&self) -> f64 {
        Duration::from(ClockId::CLOCK_MONOTONIC.res().expect("Linux has this clock")).as_secs_f64()
    }

    /// Only profilers give it a meaning.
    pub fn pcontrol(&self, _level: Unused) -> Result<()> {
        Ok(())
    }

    pub fn alloc_mem(&self, size: Int, info: Arg<InfoHandle>, baseptr: Out<*mut c_void>) -> Result<()> {
        let len = size.natural(MPI_ERR_ARG)?;
        baseptr.set_with(|| Ok(self.allocations.allocate(len, self.hints(info)?.alignment(), || self.job())?.cast()))
    }

    pub fn free_mem(&self, base: Arg<Buffer>) -> Result<()> {
        let is_known = self.allocations.free(base.start()) || base.start().is_null();
        if is_known { Ok(()) } else { Err(base.error(MPI_ERR_BASE, "is not from MPI_Alloc_mem, or has been freed")) }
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
