//! A communicator.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use nemra::Group;

use crate::argument::{Arg, Int, Peer, Tag};
use crate::constants::ErrorClass::{MPI_ERR_RANK, MPI_ERR_ROOT};
use crate::error::{Error, Result};
use crate::grid::Grid;
use crate::handle::{CommHandle, HandlerHandle, Object};

pub(crate) struct Comm {
    pub(crate) group: Group<'static>,
    pub(crate) handle: CommHandle,
    pub(crate) errhandler: Cell<HandlerHandle>,
    pub(crate) grid: Option<Grid>,
    this: Weak<Self>,
}

/// The source and tag that a receive matches. `None` is a wildcard.
pub(crate) type Pattern = (Option<usize>, Option<u32>);

impl Comm {
    pub(crate) fn new(
        handle: CommHandle,
        group: Group<'static>,
        errhandler: HandlerHandle,
        grid: Option<Grid>,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this| Self { group, handle, errhandler: errhandler.into(), grid, this: this.clone() })
    }

    #[inline(always)]
    pub(crate) fn member(&self, rank: Int) -> Result<usize> {
        rank.below(self.group.size(), MPI_ERR_RANK)
    }

    /// The root's rank, and whether it is this member.
    #[inline(always)]
    pub(crate) fn root(&self, root: Int) -> Result<(usize, bool)> {
        root.below(self.group.size(), MPI_ERR_ROOT).map(|root| (root, root == self.group.rank()))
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
