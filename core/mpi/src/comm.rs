//! A communicator.

use std::cell::Cell;
use std::ops::Range;
use std::rc::{Rc, Weak};

use nemra::{Group, raw};

use crate::argument::{Arg, Int, Peer, Root, Tag};
use crate::buffered::BufferedSends;
use crate::constants::ErrorClass::{MPI_ERR_COMM, MPI_ERR_RANK, MPI_ERR_ROOT, MPIX_ERR_PROC_FAILED};
use crate::error::{Error, Result};
use crate::handle::{CommHandle, HandlerHandle, Object};
use crate::info::{self, Info};
use crate::session::Session;
use crate::topology::Topology;

/// The standard's hints. They are promises, which the library only reports.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

pub(crate) struct Comm {
    /// Whom its messages go to: in an intercommunicator, the other side.
    pub(crate) group: Group<'static>,
    /// All its members, which run the collectives.
    pub(crate) all: Group<'static>,
    /// In an intercommunicator, the rank in `all` at which the second side begins. Otherwise 0.
    pub(crate) cut: u32,
    pub(crate) handle: CommHandle,
    pub(crate) errhandler: Cell<HandlerHandle>,
    pub(crate) topology: Option<Rc<Topology>>,
    pub(crate) session: Option<Rc<Session>>,
    pub(crate) buffered: BufferedSends,
    assertions: Cell<[bool; ASSERTIONS.len()]>,
    this: Weak<Self>,
}

/// What a communicator is made of.
pub(crate) struct Blueprint {
    pub(crate) all: Group<'static>,
    pub(crate) cut: usize,
    pub(crate) errhandler: HandlerHandle,
    pub(crate) topology: Option<Rc<Topology>>,
    pub(crate) session: Option<Rc<Session>>,
}

/// This member's part in a collective that has a root.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    /// The root's rank among all members.
    pub(crate) root: usize,
    pub(crate) is_root: bool,
    /// Whether it has a share of its own. In an intercommunicator, nobody on the root's side has.
    pub(crate) has_share: bool,
}

/// The source and tag that a receive matches. `None` is a wildcard.
pub(crate) type Pattern = (Option<usize>, Option<u32>);

impl Comm {
    pub(crate) fn new(handle: CommHandle, plan: Blueprint) -> Result<Rc<Self>> {
        let group = if plan.cut == 0 { plan.all.clone() } else { raw::other_side(&plan.all, plan.cut)? };
        Ok(Self::with_group(handle, group, plan))
    }

    /// A placeholder for a communicator that a nonblocking call is still making from this one.
    pub(crate) fn stand_in(&self, handle: CommHandle) -> Rc<Self> {
        Self::with_group(
            handle,
            self.group.clone(),
            Blueprint { cut: self.cut as usize, ..self.heir(self.all.clone()) },
        )
    }

    fn with_group(handle: CommHandle, group: Group<'static>, plan: Blueprint) -> Rc<Self> {
        let Blueprint { all, cut, errhandler, topology, session } = plan;
        let (cut, errhandler, buffered, assertions) =
            (cut as u32, errhandler.into(), BufferedSends::new(), Cell::default());
        Rc::new_cyclic(|this| Self {
            group,
            all,
            cut,
            handle,
            errhandler,
            topology,
            session,
            buffered,
            assertions,
            this: this.clone(),
        })
    }

    /// An intracommunicator with no topology that inherits from this one.
    pub(crate) fn heir(&self, all: Group<'static>) -> Blueprint {
        Blueprint { all, cut: 0, errhandler: self.errhandler.get(), topology: None, session: self.session.clone() }
    }

    /// A communicator of the same kind for `all`, which are some of these members, with the first side first. There is
    /// none if that would leave a side of an intercommunicator empty.
    pub(crate) fn part(&self, all: Group<'static>) -> Option<Blueprint> {
        let is_first_side =
            |&rank: &usize| matches!(all.translate(rank, &self.all), Ok(Some(old)) if old < self.cut as usize);
        let cut = (0..all.size()).take_while(is_first_side).count();
        (!self.is_inter() || (1..all.size()).contains(&cut)).then(|| Blueprint { cut, ..self.heir(all) })
    }

    /// Like `part`, for the members that a failure has left.
    pub(crate) fn survivors(&self, all: Group<'static>) -> Result<Blueprint> {
        self.part(all).ok_or_else(|| Error::new(MPIX_ERR_PROC_FAILED, "all members of the other side have failed"))
    }

    #[inline(always)]
    pub(crate) fn is_inter(&self) -> bool {
        self.cut != 0
    }

    pub(crate) fn check_intra(&self) -> Result<()> {
        let refusal =
            || Error::new(MPI_ERR_COMM, "the communicator is an intercommunicator, which this call does not take");
        if self.is_inter() { Err(refusal()) } else { Ok(()) }
    }

    pub(crate) fn check_inter(&self) -> Result<()> {
        if self.is_inter() { Ok(()) } else { Err(Error::new(MPI_ERR_COMM, "the communicator is no intercommunicator")) }
    }

    /// This member's side, as ranks in `all`.
    #[inline(always)]
    pub(crate) fn local(&self) -> Range<usize> {
        let cut = self.cut as usize;
        if self.all.rank() < cut { 0..cut } else { cut..self.all.size() }
    }

    /// The rank in `all` of the first member of `group`.
    pub(crate) fn first_peer(&self) -> usize {
        let cut = self.cut as usize;
        if self.all.rank() < cut { cut } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn member(&self, rank: Int) -> Result<usize> {
        rank.below(self.group.size(), MPI_ERR_RANK)
    }

    #[inline(always)]
    pub(crate) fn role(&self, root: Arg<Root>) -> Result<Role> {
        match root.value() {
            Root::Rank(rank) if !self.is_inter() => {
                let root = root.holding(rank).below(self.group.size(), MPI_ERR_ROOT)?;
                Ok(Role { root, is_root: root == self.group.rank(), has_share: true })
            }
            _ => self.role_across(root),
        }
    }

    #[inline(never)]
    fn role_across(&self, root: Arg<Root>) -> Result<Role> {
        let (local, me) = (self.local(), self.all.rank());
        let found = match root.value() {
            _ if !self.is_inter() => None,
            Root::Here => Some(me),
            Root::OnThisSide => local.clone().find(|&other| other != me),
            Root::Rank(rank) => Some(self.first_peer() + root.holding(rank).below(self.group.size(), MPI_ERR_ROOT)?),
        };
        let needless = || root.error(MPI_ERR_ROOT, "is MPI_ROOT or MPI_PROC_NULL, which names no member here");
        found.map(|root| Role { root, is_root: root == me, has_share: !local.contains(&root) }).ok_or_else(needless)
    }

    /// Takes the hints that `info` has, and keeps the others.
    pub(crate) fn read_hints(&self, info: &Info) {
        self.assertions.update(|old| std::array::from_fn(|index| info.parsed(ASSERTIONS[index]).unwrap_or(old[index])));
    }

    pub(crate) fn hints(&self) -> Info {
        let assertions = ASSERTIONS.into_iter().zip(self.assertions.get().map(|value| value.to_string()));
        Info::of(assertions.chain([info::memory_kinds()]))
    }

    /// What a receive matches, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn pattern(&self, source: Arg<Peer>, tag: Arg<Tag>) -> Result<Option<Pattern>> {
        let tag = if tag.value() == Tag::Any { None } else { Some(tag.given()?) };
        match source.value() {
            Peer::Any => Ok(Some((None, tag))),
            _ => Ok(source.rank(self.group.size())?.map(|source| (Some(source), tag))),
        }
    }

    /// Keeps it for an operation that may outlive its handle.
    pub(crate) fn keep(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is borrowed from its `Rc`")
    }

    /// As `keep`, but the world needs no keeping.
    #[inline(always)]
    pub(crate) fn share(&self) -> Option<Rc<Self>> {
        (self.handle != CommHandle::WORLD).then(|| self.keep())
    }

    /// Sends an error to this communicator's handler, also once its handle has been freed.
    #[cold]
    pub(crate) fn own(&self, error: Error) -> Error {
        error.owned_by(Object::Comm(self.handle), Some(self.errhandler.get()))
    }
}
