//! All state of a process's MPI, and the look-ups that many procedures share.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::Write;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nemra::{Group, Job, raw};
use nix::sys::pthread::Pthread;

use crate::argument::{Arg, Out};
use crate::attribute::Attributes;
use crate::buffered::BufferedSends;
use crate::codes::Codes;
use crate::comm::Comm;
use crate::constants::ErrorClass::*;
use crate::constants::PredefinedHandler::{MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN};
use crate::constants::{
    PredefinedComm, PredefinedGroup, PredefinedInfo, PredefinedMessage, PredefinedWindow, ThreadLevel,
};
use crate::datatype::Datatypes;
use crate::errhandler::Handlers;
use crate::error::{self, Code, Error, Result, Source};
use crate::grid::Grid;
use crate::handle::*;
use crate::info::Info;
use crate::memory::Allocations;
use crate::op::{Reduction, UserOps};
use crate::request::Requests;
use crate::table::Table;
use crate::threads;
use crate::window::Window;

/// MPI in one process. A binding keeps one, and must see to it that threads call one at a time: the program does so, or
/// else [`enter`](Self::enter).
///
/// Only the few that use none of its state, such as `initialized` and `wtime`, may run beside other calls.
pub struct Library {
    pub(crate) abi: &'static str,
    /// A leaked box, from `MPI_Init` to `MPI_Finalize`.
    pub(crate) job: Cell<Option<NonNull<Job>>>,
    /// The thread level and the main thread.
    pub(crate) started: OnceLock<(ThreadLevel, Pthread)>,
    pub(crate) is_finalized: AtomicBool,
    pub(crate) comms: Table<Comm, PredefinedComm>,
    /// Each is a list of ranks of the world.
    pub(crate) groups: Table<Vec<usize>, PredefinedGroup>,
    pub(crate) types: Datatypes,
    pub(crate) ops: UserOps,
    pub(crate) infos: Table<Info, PredefinedInfo>,
    pub(crate) windows: Table<Window, PredefinedWindow>,
    pub(crate) requests: Requests,
    /// Where `MPI_Testall` last stopped. It resumes there, so that a loop of calls does not pass the finished ones again.
    pub(crate) last_running: Cell<usize>,
    pub(crate) messages: Table<(raw::Message<'static>, Rc<Comm>), PredefinedMessage>,
    pub(crate) buffered: BufferedSends,
    pub(crate) attributes: Attributes,
    pub(crate) handlers: Handlers,
    pub(crate) codes: Codes,
    pub(crate) allocations: Allocations,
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
    _turn: Option<raw::Turn<'static>>,
}

impl Library {
    /// Keeps other threads out during a call of `method`, but for the times when it waits. `owner` is as for
    /// [`raise`](Self::raise).
    #[inline(always)]
    pub fn enter(&self, method: &'static str, owner: Option<Object>) -> Entered {
        let turn = if is_stateless(method) { None } else { threads::enter() };
        let comm = match owner {
            Some(Object::Comm(handle)) if handle != CommHandle::WORLD => self.comms.find(handle),
            _ => None,
        };
        Entered { _comm: comm, _turn: turn }
    }

    /// Before `MPI_Init`. `abi` is the name of the binding's ABI.
    pub const fn new(abi: &'static str) -> Self {
        Self {
            abi,
            job: Cell::new(None),
            started: OnceLock::new(),
            is_finalized: AtomicBool::new(false),
            comms: Table::new("a communicator", MPI_ERR_COMM),
            groups: Table::new("a group", MPI_ERR_GROUP),
            types: Datatypes::new(),
            ops: Table::new("an operation that reduces", MPI_ERR_OP),
            infos: Table::new("an info object", MPI_ERR_INFO),
            windows: Table::new("a window", MPI_ERR_WIN),
            requests: Requests::new(),
            last_running: Cell::new(0),
            messages: Table::new("a message", MPI_ERR_REQUEST),
            buffered: BufferedSends::new(),
            attributes: Attributes::new(),
            handlers: Handlers::new(),
            codes: Codes::new(),
            allocations: Allocations::new(),
        }
    }

    /// Hands the error of the procedure `call` to a handler. `owner` is the communicator or window that it was given.
    #[cold]
    #[inline(never)]
    pub fn raise(&self, call: &str, owner: Option<Object>, error: Error) -> Raised {
        let _turn = threads::enter();
        let Error(error) = match self.job() {
            Err(not_running) if error.0.source == Source::UnknownHandle => not_running,
            _ => error,
        };
        let message = format!("{call}: {}: {}", error::describe(error.class), error.message);
        let (code, fatal_code, returned) = match error.source {
            Source::Callback(code) => (code, code, code),
            Source::Program(code) => (code, code, Code::SUCCESS),
            _ => {
                let code = self.codes.record(error.class, message.clone());
                (code, Code::Library(error.class, 0), code)
            }
        };
        let (owner, handler) =
            error.owner.zip(error.handler).unwrap_or_else(|| self.responsible(error.owner.or(owner)));
        match self.handlers.function(handler) {
            Some(function) => function.call((owner, code)),
            None if handler == Handle::Predefined(MPI_ERRORS_RETURN) => {}
            None => return Raised::Abort(fatal_code, message),
        }
        Raised::Return(returned)
    }

    /// An error with no object goes to `MPI_COMM_SELF` (as MPI 4 says) if that has been given a handler, and else to
    /// `MPI_COMM_WORLD` (as MPI 3 says).
    fn responsible(&self, owner: Option<Object>) -> (Object, HandlerHandle) {
        const FATAL: HandlerHandle = Handle::Predefined(MPI_ERRORS_ARE_FATAL);
        let with_handler = |object| match object {
            Object::Comm(handle) => Some((object, self.comms.find(handle)?.errhandler.get())),
            Object::Window(handle) => Some((object, self.windows.find(handle)?.errhandler.get())),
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

    pub(crate) fn add_comm(&self, group: Group<'static>, errhandler: HandlerHandle, grid: Option<Grid>) -> CommHandle {
        self.comms.insert(Comm::new(self.comms.next_handle(), group, errhandler, grid))
    }

    /// A communicator that inherits from `parent`, or the null one.
    pub(crate) fn derive_comm(&self, parent: &Comm, group: Option<Group<'static>>, grid: Option<Grid>) -> CommHandle {
        group.map_or(Handle::Null, |group| self.add_comm(group, parent.errhandler.get(), grid))
    }

    /// Makes a communicator from `comm`, by a collective call whose arguments `check` looks at first.
    pub(crate) fn construct_comm<T>(
        &self,
        comm: Arg<CommHandle>,
        newcomm: Out<CommHandle>,
        check: impl FnOnce(&Comm) -> Result<T>,
        make: impl FnOnce(&Comm, T) -> Result<CommHandle>,
    ) -> Result<()> {
        let checked = self.taking_part(comm, false, || newcomm.check().and(check(self.comm(&comm)?)))?;
        newcomm.set(make(self.comm(&comm)?, checked)?)
    }

    /// Runs `body`, which checks a collective's arguments and then hands it to nemra. If it finds a mistake, the call
    /// still takes its turn on the communicator, so that the members stay in step.
    #[inline(always)]
    pub(crate) fn taking_part<T>(
        &self,
        comm: Arg<CommHandle>,
        persistent: bool,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        body().inspect_err(|error| self.refuse(comm.value(), persistent, error))
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self, comm: CommHandle, persistent: bool, error: &Error) {
        if let (Some(comm), Source::Check | Source::UnknownHandle) = (self.comms.find(comm), error.0.source) {
            raw::refuse_collective(&comm.group, persistent);
        }
    }

    pub(crate) fn group(&self, handle: Arg<GroupHandle>) -> Result<Rc<Vec<usize>>> {
        if let Handle::Predefined(_) = handle.value() { Ok(Rc::default()) } else { self.groups.get(handle) }
    }

    pub(crate) fn add_group(&self, members: Vec<usize>) -> GroupHandle {
        if members.is_empty() {
            Handle::Predefined(PredefinedGroup::MPI_GROUP_EMPTY)
        } else {
            self.groups.insert(members)
        }
    }

    /// The members' ranks in the world.
    pub(crate) fn members(&self, group: &Group<'_>) -> Result<Vec<usize>> {
        let world = self.job()?.world();
        (0..group.size()).map(|rank| Ok(group.translate(rank, &world)?.expect("all are in the world"))).collect()
    }

    /// The ranks that the members of `group` have in `outer`, which must include them all.
    pub(crate) fn ranks_in(&self, group: Arg<GroupHandle>, outer: &Group<'_>) -> Result<Vec<usize>> {
        let ranks: HashMap<_, _> = self.members(outer)?.into_iter().zip(0..).collect();
        let outsider =
            |member| group.error(MPI_ERR_GROUP, format_args!("holds rank {member} of the world, an outsider"));
        self.group(group)?.iter().map(|member| ranks.get(member).copied().ok_or_else(|| outsider(member))).collect()
    }

    pub(crate) fn info(&self, handle: Arg<InfoHandle>) -> Result<Rc<Info>> {
        match handle.value() {
            Handle::Predefined(PredefinedInfo::MPI_INFO_ENV) => {
                Ok(Rc::new(Info::of([("maxprocs", self.job()?.size().to_string())])))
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
