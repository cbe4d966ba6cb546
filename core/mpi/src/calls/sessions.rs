//! Sessions and their process sets, and communicators that are made from a group alone.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use nemra::raw;

use crate::argument::{Arg, InOut, Int, Out, Text};
use crate::buffered::BufferedSends;
use crate::comm::Blueprint;
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_GROUP};
use crate::constants::PredefinedHandler::MPI_ERRORS_ARE_FATAL;
use crate::constants::ThreadLevel::MPI_THREAD_MULTIPLE;
use crate::error::Result;
use crate::handle::*;
use crate::info::{self, Info};
use crate::library::Library;
use crate::session::Session;
use crate::threads;

pub(super) const WORLD_SET: &str = "mpi://WORLD";
pub(super) const SELF_SET: &str = "mpi://SELF";
const SETS: [&str; 2] = [WORLD_SET, SELF_SET];

impl Library {
    pub fn session_init(
        &'static self,
        info: Arg<InfoHandle>,
        errhandler: Arg<HandlerHandle>,
        session: Out<SessionHandle>,
    ) -> Result<()> {
        self.with_handler(Object::Session(Handle::Null), errhandler, |errhandler| {
            self.hints(info).and(session.check())?;
            // A later session may need any level.
            self.join(MPI_THREAD_MULTIPLE)?;
            let _turn = threads::enter();
            self.leave_at_exit();
            session.set(self.sessions.insert(Session { errhandler: errhandler.into(), buffered: BufferedSends::new() }))
        })
    }

    pub fn session_finalize(&self, session: InOut<SessionHandle>) -> Result<()> {
        let found = self.sessions.get(session.get()?)?;
        self.detach_buffers(&found.buffered, |comm| comm.session.as_ref().is_some_and(|it| Rc::ptr_eq(it, &found)));
        self.job()?.progress();
        self.sessions.free(session).and_then(|_| self.leave_if_due())
    }

    pub fn session_get_info(&self, session: Arg<SessionHandle>, info_used: Out<InfoHandle>) -> Result<()> {
        let level = self.sessions.get(session).and_then(|_| self.thread_level())?;
        let hints = [("thread_level", format!("{level:?}")), info::memory_kinds()];
        info_used.set_with(|| Ok(self.infos.insert(Info::of(hints))))
    }

    pub fn session_get_num_psets(
        &self,
        session: Arg<SessionHandle>,
        info: Arg<InfoHandle>,
        npset_names: Out<usize>,
    ) -> Result<()> {
        self.sessions.get(session).and(self.hints(info))?;
        npset_names.set(SETS.len())
    }

    pub fn session_get_nth_pset(
        &self,
        session: Arg<SessionHandle>,
        info: Arg<InfoHandle>,
        n: Int,
        pset_len: InOut<isize>,
        pset_name: Out<u8>,
    ) -> Result<()> {
        self.sessions.get(session).and(self.hints(info))?;
        pset_name.set_counted_text(SETS[n.below(SETS.len(), MPI_ERR_ARG)?], pset_len)
    }

    pub fn session_get_pset_info(
        &self,
        session: Arg<SessionHandle>,
        pset_name: Arg<Text>,
        info: Out<InfoHandle>,
    ) -> Result<()> {
        let size = self.sessions.get(session).and_then(|_| self.process_set(pset_name))?.len();
        info.set_with(|| Ok(self.infos.insert(Info::of([("mpi_size", size.to_string())]))))
    }

    pub fn group_from_session_pset(
        &self,
        session: Arg<SessionHandle>,
        pset_name: Arg<Text>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        let session = Some(self.sessions.get(session)?);
        newgroup.set_with(|| Ok(self.add_group(self.process_set(pset_name)?, &session)))
    }

    pub fn comm_create_from_group(
        &self,
        group: Arg<GroupHandle>,
        stringtag: Arg<Text>,
        info: Arg<InfoHandle>,
        errhandler: Arg<HandlerHandle>,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        self.with_handler(Object::Comm(Handle::Null), errhandler, |errhandler| {
            let (members, hints) = (self.group(group)?, self.hints(info)?);
            if members.is_empty() {
                return newcomm.set(Handle::Null);
            }
            let all = self.meet(group, &members, stringtag)?;
            let plan = Blueprint { all, cut: 0, errhandler, topology: None, session: members.session.clone() };
            newcomm.set_with(|| self.add_comm(Some(plan)).map(|handle| self.with_hints(handle, &hints)))
        })
    }

    /// The group of `ranks` of the world, which all call this with the same `stringtag`.
    pub(super) fn meet(
        &self,
        group: Arg<GroupHandle>,
        ranks: &[usize],
        stringtag: Arg<Text>,
    ) -> Result<nemra::Group<'static>> {
        let (job, mut hasher) = (self.job()?, DefaultHasher::new());
        if !ranks.contains(&job.rank()) {
            return Err(group.error(MPI_ERR_GROUP, "does not hold this process"));
        }
        stringtag.bytes()?.hash(&mut hasher);
        Ok(raw::subgroup(&job.world(), ranks, hasher.finish() as u32, None)?)
    }

    /// Runs the making of an `object`, whose errors go to the handler that it is to have.
    pub(super) fn with_handler(
        &self,
        object: Object,
        errhandler: Arg<HandlerHandle>,
        make: impl FnOnce(HandlerHandle) -> Result<()>,
    ) -> Result<()> {
        let handler = match errhandler.value() {
            Handle::Null => Handle::Predefined(MPI_ERRORS_ARE_FATAL),
            _ => self.handlers.suited(object.kind(), errhandler)?,
        };
        make(handler).map_err(|error| error.owned_by(object, Some(handler)))
    }

    fn process_set(&self, name: Arg<Text>) -> Result<Vec<usize>> {
        let (job, text) = (self.job()?, name.bytes()?);
        match SETS.into_iter().find(|set| set.as_bytes().eq_ignore_ascii_case(text)) {
            Some(WORLD_SET) => Ok((0..job.size()).collect()),
            Some(_) => Ok(vec![job.rank()]),
            None => {
                Err(name.error(MPI_ERR_ARG, format_args!("is no process set; there are {WORLD_SET} and {SELF_SET}")))
            }
        }
    }
}
