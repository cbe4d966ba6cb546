//! All state of a process's MPI, and the look-ups that many procedures share.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::Write;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use nemra::{Group, Job, raw};

use crate::argument::{Arg, Out};
use crate::attribute::Attributes;
use crate::buffered::BufferedSends;
use crate::codes::Codes;
use crate::comm::{Blueprint, Comm};
use crate::constants::ErrorClass::*;
use crate::constants::PredefinedHandler::{MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN};
use crate::constants::{
    PredefinedComm, PredefinedFile, PredefinedGroup, PredefinedInfo, PredefinedMessage, PredefinedSession,
    PredefinedWindow, ThreadLevel,
};
use crate::datatype::Datatypes;
use crate::errhandler::Handlers;
use crate::error::{self, Code, Error, Result, Source};
use crate::file::{OpenFile, Representations};
use crate::handle::*;
use crate::info::Info;
use crate::memory::Allocations;
use crate::op::{Reduction, UserOps};
use crate::request::Requests;
use crate::session::{Members, Session};
use crate::table::Table;
use crate::threads::{self, Stay};
use crate::tools::Tools;
use crate::window::Window;

/// MPI in one process. A binding keeps one, and must see to it that threads call one at a time: the program does so, or
/// else [`enter`](Self::enter).
///
/// Only the few that use none of its state, such as `initialized` and `wtime`, may run beside other calls.
pub struct Library {
    pub(crate) abi: Abi,
    /// A leaked box, from `MPI_Init` to `MPI_Finalize`, or from the first session until the process exits.
    pub(crate) job: Cell<Option<NonNull<Job>>>,
    /// The thread level, once this process has joined its job.
    pub(crate) started: OnceLock<ThreadLevel>,
    /// The thread that has started the world, or else the first session.
    pub(crate) main_thread: AtomicU64,
    pub(crate) is_initialized: AtomicBool,
    pub(crate) is_finalized: AtomicBool,
    pub(crate) sessions: Table<Session, PredefinedSession>,
    /// Whether there has been a session, so that another may follow at any time.
    pub(crate) has_had_session: Cell<bool>,
    pub(crate) is_exiting: Cell<bool>,
    pub(crate) comms: Table<Comm, PredefinedComm>,
    pub(crate) groups: Table<Members, PredefinedGroup>,
    pub(crate) types: Datatypes,
    pub(crate) ops: UserOps,
    pub(crate) infos: Table<Info, PredefinedInfo>,
    pub(crate) windows: Table<Window, PredefinedWindow>,
    pub(crate) files: Table<OpenFile, PredefinedFile>,
    /// The handler of `MPI_FILE_NULL`, which new files inherit.
    pub(crate) file_handler: Cell<HandlerHandle>,
    pub(crate) representations: Representations,
    pub(crate) requests: Requests,
    /// Where `MPI_Testall` last stopped. It resumes there, so that a loop of calls does not pass the finished ones again.
    pub(crate) last_running: Cell<usize>,
    pub(crate) messages: Table<(raw::Message<'static>, Rc<Comm>), PredefinedMessage>,
    pub(crate) buffered: BufferedSends,
    pub(crate) attributes: Attributes,
    pub(crate) handlers: Handlers,
    pub(crate) codes: Codes,
    pub(crate) allocations: Allocations,
    pub(crate) tools: Tools,
}

/// A binding's ABI.
#[derive(Clone, Copy)]
pub struct Abi {
    /// For `MPI_Get_library_version`.
    pub name: &'static str,
    /// The version of the standard ABI, if it is that ABI.
    pub version: Option<[usize; 2]>,
}

/// What a binding must do about an error, once a handler has had it.
pub enum Raised {
    /// Return this to the program.
    Return(Code),
    /// Call [`Library::end_job`] with the number of this code, and the message.
    Abort(Code, String),
}

/// Whether a method reads no state but atomics. Programs call those at any time, also in a forked child.
#[inline(always)]
fn is_stateless(method: &str) -> bool {
    matches!(method, "initialized" | "finalized" | "query_thread" | "is_thread_main" | "get_version")
        || matches!(method, "wtime" | "wtick" | "aint_add" | "aint_diff")
}

/// A thread's stay in the library. From [`Library::enter`].
pub struct Entered {
    /// Another thread may free its handle while this one waits.
    _comm: Option<Rc<Comm>>,
    _turn: Stay,
}

impl Library {
    /// Keeps other threads out during a call of `method`, but for the times when it waits. `owner` is as for
    /// [`raise`](Self::raise).
    #[inline(always)]
    pub fn enter(&self, method: &'static str, owner: Option<Object>) -> Entered {
        let turn = if is_stateless(method) { Stay::Unneeded } else { threads::enter() };
        let comm = match owner {
            Some(Object::Comm(handle)) if handle != CommHandle::WORLD => self.comms.find(handle),
            _ => None,
        };
        Entered { _comm: comm, _turn: turn }
    }

    /// Before `MPI_Init`.
    pub const fn new(abi: Abi) -> Self {
        Self {
            abi,
            job: Cell::new(None),
            started: OnceLock::new(),
            main_thread: AtomicU64::new(0),
            is_exiting: Cell::new(false),
            is_initialized: AtomicBool::new(false),
            is_finalized: AtomicBool::new(false),
            sessions: Table::new("a session", MPI_ERR_SESSION),
            has_had_session: Cell::new(false),
            comms: Table::new("a communicator", MPI_ERR_COMM),
            groups: Table::new("a group", MPI_ERR_GROUP),
            types: Datatypes::new(),
            ops: Table::new("an operation that reduces", MPI_ERR_OP),
            infos: Table::new("an info object", MPI_ERR_INFO),
            windows: Table::new("a window", MPI_ERR_WIN),
            files: Table::new("a file", MPI_ERR_FILE),
            file_handler: Cell::new(Handle::Predefined(MPI_ERRORS_RETURN)),
            representations: Representations::new(),
            requests: Requests::new(),
            last_running: Cell::new(0),
            messages: Table::new("a message", MPI_ERR_REQUEST),
            buffered: BufferedSends::new(),
            attributes: Attributes::new(),
            handlers: Handlers::new(),
            codes: Codes::new(),
            allocations: Allocations::new(),
            tools: Tools::new(),
        }
    }

    /// Hands the error of the procedure `call` to a handler. `owner` is the first object with a handler that it was given.
    #[cold]
    #[inline(never)]
    pub fn raise(&self, call: &str, owner: Option<Object>, error: Error) -> Raised {
        let _turn = threads::enter();
        let Error(error) = match self.job() {
            Err(not_running) if error.0.source == Source::UnknownHandle && error.0.class != MPI_ERR_INFO => not_running,
            _ => error,
        };
        let message = format!("{call}: {}: {}", error::describe(error.class), error.message);
        let (code, fatal_code, returned) = match error.source {
            Source::Tool => return Raised::Return(Code::Library(error.class, 0)),
            Source::Callback(code) => (code, code, code),
            Source::Program(code) => (code, code, Code::SUCCESS),
            _ => {
                let code = self.codes.record(error.class, message.clone());
                (code, Code::Library(error.class, 0), code)
            }
        };
        let (owner, handler) =
            error.owner.zip(error.handler).unwrap_or_else(|| self.responsible(error.owner.or(owner)));
        match self.handlers.function(handler).map(|function| function.call((owner, code))) {
            // As in MPICH, a handler that has dealt with an error can have the call return another code.
            Some(changed) if returned == code => Raised::Return(changed),
            None if handler != Handle::Predefined(MPI_ERRORS_RETURN) => Raised::Abort(fatal_code, message),
            _ => Raised::Return(returned),
        }
    }

    /// An error with no object goes to `MPI_COMM_SELF` (as MPI 4 says) if that has been given a handler, and else to
    /// `MPI_COMM_WORLD` (as MPI 3 says).
    fn responsible(&self, owner: Option<Object>) -> (Object, HandlerHandle) {
        const FATAL: HandlerHandle = Handle::Predefined(MPI_ERRORS_ARE_FATAL);
        let with_handler = |object| match object {
            Object::Comm(handle) => Some((object, self.comms.find(handle)?.errhandler.get())),
            Object::Window(handle) => Some((object, self.windows.find(handle)?.errhandler.get())),
            Object::Session(handle) => Some((object, self.sessions.find(handle)?.errhandler.get())),
            Object::File(handle) => Some(self.files.find(handle).map_or_else(
                || (Object::File(Handle::Null), self.file_handler.get()),
                |file| (object, file.errhandler.get()),
            )),
            Object::Datatype(_) => None,
        };
        owner
            .and_then(with_handler)
            .or_else(|| with_handler(Object::Comm(CommHandle::SELF)).filter(|(_, handler)| *handler != FATAL))
            .or_else(|| with_handler(Object::Comm(CommHandle::WORLD)))
            .unwrap_or((Object::Comm(Handle::Null), FATAL))
    }

    /// Ends the job. What the program has printed is flushed first, since the launcher may kill this rank at once.
    pub fn end_job(&self, status: i32, message: &str) -> ! {
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        if let Ok(job) = self.job() {
            job.abort(status, message);
        }
        // One write, since the launcher may kill this rank between two.
        let _ = std::io::stderr().write_all(format!("nemra: {message}\n").as_bytes());
        std::process::exit(if status as u8 == 0 { 1 } else { status })
    }

    #[inline(always)]
    pub(crate) fn job(&self) -> Result<&'static Job> {
        // SAFETY: it is freed only by `finalize`, which first empties the tables of all that borrows it.
        self.job.get().map(|job| unsafe { job.as_ref() }).ok_or_else(|| self.not_running())
    }

    #[cold]
    pub(crate) fn not_running(&self) -> Error {
        let when = if self.is_finalized.load(SeqCst) { "after MPI_Finalize" } else { "before MPI_Init" };
        Error::new(MPI_ERR_OTHER, format!("it was called {when}"))
    }

    #[inline(always)]
    pub(crate) fn comm<'call>(&self, handle: &'call Arg<CommHandle>) -> Result<&'call Comm> {
        self.comms.borrow(handle)
    }

    #[inline(always)]
    pub(crate) fn window<'call>(&self, handle: &'call Arg<WindowHandle>) -> Result<&'call Window> {
        self.windows.borrow(handle)
    }

    /// With no plan, it gives `MPI_COMM_NULL`.
    pub(crate) fn add_comm(&self, plan: Option<Blueprint>) -> Result<CommHandle> {
        plan.map_or(Ok(Handle::Null), |plan| Ok(self.comms.insert(Comm::new(self.comms.next_handle(), plan)?)))
    }

    /// Makes a communicator from `comm`, by a collective call whose arguments `check` looks at first.
    pub(crate) fn construct_comm<T>(
        &self,
        comm: Arg<CommHandle>,
        newcomm: Out<CommHandle>,
        check: impl FnOnce(&Comm) -> Result<T>,
        make: impl FnOnce(&Comm, T) -> Result<CommHandle>,
    ) -> Result<()> {
        let checked =
            self.taking_part(comm, raw::Sequence::Common, || newcomm.check().and(check(self.comm(&comm)?)))?;
        newcomm.set(make(self.comm(&comm)?, checked)?)
    }

    /// Runs `body`, which checks a collective's arguments and then hands it to nemra. If it finds a mistake, the call
    /// still takes its turn on the communicator, so that the members stay in step.
    #[inline(always)]
    pub(crate) fn taking_part<T>(
        &self,
        comm: Arg<CommHandle>,
        sequence: raw::Sequence,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        body().inspect_err(|error| self.refuse(comm.value(), sequence, error))
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self, comm: CommHandle, sequence: raw::Sequence, error: &Error) {
        if let (Some(comm), Source::Check | Source::UnknownHandle) = (self.comms.find(comm), error.0.source) {
            raw::refuse_collective(&comm.all, sequence);
        }
    }

    pub(crate) fn group(&self, handle: Arg<GroupHandle>) -> Result<Rc<Members>> {
        if let Handle::Predefined(_) = handle.value() { Ok(Rc::default()) } else { self.groups.get(handle) }
    }

    pub(crate) fn add_group(&self, ranks: Vec<usize>, session: &Option<Rc<Session>>) -> GroupHandle {
        if ranks.is_empty() {
            Handle::Predefined(PredefinedGroup::MPI_GROUP_EMPTY)
        } else {
            self.groups.insert(Members { ranks, session: session.clone() })
        }
    }

    /// The members' ranks in the world.
    pub(crate) fn members(&self, group: &Group<'_>) -> Result<Vec<usize>> {
        let world = self.job()?.world();
        (0..group.size()).map(|rank| Ok(group.translate(rank, &world)?.expect("all are in the world"))).collect()
    }

    /// Likewise, for this member's side of a communicator.
    pub(crate) fn local_members(&self, comm: &Comm) -> Result<Vec<usize>> {
        Ok(self.members(&comm.all)?[comm.local()].to_vec())
    }

    /// The ranks that the members of `group` have in `outer`, which must include them all.
    pub(crate) fn ranks_in(&self, group: Arg<GroupHandle>, outer: &Group<'_>) -> Result<Vec<usize>> {
        self.ranks_among(group, self.members(outer)?)
    }

    /// Like `ranks_in`, for ranks of the world.
    pub(crate) fn ranks_among(&self, group: Arg<GroupHandle>, outer: Vec<usize>) -> Result<Vec<usize>> {
        let ranks: HashMap<_, _> = outer.into_iter().zip(0..).collect();
        let outsider =
            |member| group.error(MPI_ERR_GROUP, format_args!("holds rank {member} of the world, an outsider"));
        self.group(group)?.iter().map(|member| ranks.get(member).copied().ok_or_else(|| outsider(member))).collect()
    }

    pub(crate) fn info(&self, handle: Arg<InfoHandle>) -> Result<Rc<Info>> {
        match handle.value() {
            Handle::Predefined(PredefinedInfo::MPI_INFO_ENV) => {
                let info = Info::of_process();
                if let (Ok(job), Some(level)) = (self.job(), self.started.get()) {
                    info.set(b"maxprocs", job.size().to_string().as_bytes());
                    info.set(b"thread_level", format!("{level:?}").as_bytes());
                }
                Ok(Rc::new(info))
            }
            _ => self.infos.get(handle),
        }
    }

    /// Like `info`, for an argument that may be null.
    pub(crate) fn hints(&self, handle: Arg<InfoHandle>) -> Result<Rc<Info>> {
        if handle.value() == Handle::Null { Ok(Rc::default()) } else { self.info(handle) }
    }

    /// `op` on `count` elements of `datatype`.
    #[inline(always)]
    pub(crate) fn reduction(
        &'static self,
        op: Arg<OpHandle>,
        datatype: Arg<TypeHandle>,
        count: usize,
    ) -> Result<Reduction> {
        Reduction::of(op, datatype, count, &self.ops, &self.types)
    }
}
