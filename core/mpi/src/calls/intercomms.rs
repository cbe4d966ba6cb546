//! Intercommunicators. One is a group of both sides, and the rank at which the second begins.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use nemra::raw;

use crate::argument::{Arg, Int, Out, Peer, Tag, Text};
use crate::comm::{Blueprint, Comm};
use crate::constants::ErrorClass::{
    MPI_ERR_ARG, MPI_ERR_GROUP, MPI_ERR_OTHER, MPI_ERR_RANK, MPIX_ERR_PROC_FAILED, MPIX_ERR_REVOKED,
};
use crate::error::{Error, Result};
use crate::handle::{CommHandle, GroupHandle, Handle, HandlerHandle, InfoHandle, Object};
use crate::library::Library;

/// Both sides in the order that both come to, and where the second begins. There is none if they overlap.
fn joined(local: &[usize], remote: &[usize]) -> Option<(Vec<usize>, usize)> {
    let (first, second) = if local < remote { (local, remote) } else { (remote, local) };
    let all = [first, second].concat();
    (HashSet::<&usize>::from_iter(&all).len() == all.len()).then_some((all, first.len()))
}

impl Library {
    pub fn comm_test_inter(&self, comm: Arg<CommHandle>, flag: Out<bool>) -> Result<()> {
        flag.set(self.comm(&comm)?.is_inter())
    }

    pub fn comm_remote_size(&self, comm: Arg<CommHandle>, size: Out<usize>) -> Result<()> {
        let comm = self.comm(&comm)?;
        comm.check_inter().and_then(|()| size.set(comm.group.size()))
    }

    pub fn comm_remote_group(&self, comm: Arg<CommHandle>, group: Out<GroupHandle>) -> Result<()> {
        let comm = self.comm(&comm)?;
        comm.check_inter()?;
        group.set_with(|| Ok(self.add_group(self.members(&comm.group)?, &comm.session)))
    }

    pub fn intercomm_create(
        &self,
        local_comm: Arg<CommHandle>,
        local_leader: Int,
        peer_comm: Arg<CommHandle>,
        remote_leader: Arg<Peer>,
        tag: Arg<Tag>,
        newintercomm: Out<CommHandle>,
    ) -> Result<()> {
        let make = |comm: &Comm, leader| {
            let local = self.members(&comm.group)?;
            let heard = (comm.group.rank() == leader).then(|| self.swap_members(&local, peer_comm, remote_leader, tag));
            let classes = [MPI_ERR_OTHER, MPIX_ERR_PROC_FAILED, MPIX_ERR_REVOKED];
            let mut summary = match &heard {
                Some(Ok(news)) => [news.len(), 0],
                Some(Err(error)) => [0, classes.iter().position(|&class| class == error.0.class).unwrap_or(0)],
                None => [0, 0],
            };
            comm.group.broadcast(leader, &mut summary)?;
            let mut news = heard.transpose()?.unwrap_or_else(|| vec![0; summary[0]]);
            if news.is_empty() {
                return Err(Error::new(classes[summary[1]], "the local leader could not reach the remote one"));
            }
            comm.group.broadcast(leader, &mut news)?;
            let overlap = || Error::new(MPI_ERR_ARG, "the two sides have a member in common");
            let (ranks, cut) = joined(&local, &news[1..]).ok_or_else(overlap)?;
            let all = raw::subgroup(&self.job()?.world(), &ranks, news[0] as u32, Some(&comm.group))?;
            self.add_comm(Some(Blueprint { cut, ..comm.heir(all) }))
        };
        self.construct_comm(local_comm, newintercomm, |comm| comm.check_intra().and(comm.member(local_leader)), make)
    }

    /// Tells the other leader this side's members. Returns a random number that both have, and then that side's.
    /// The number keeps the call apart from those that other threads make with the same members.
    fn swap_members(
        &self,
        local: &[usize],
        peer_comm: Arg<CommHandle>,
        leader: Arg<Peer>,
        tag: Arg<Tag>,
    ) -> Result<Vec<usize>> {
        let (peers, tag) = (self.comm(&peer_comm)?, tag.given()?);
        let leader = leader.rank(peers.group.size())?.ok_or_else(|| leader.error(MPI_ERR_RANK, "is MPI_PROC_NULL"))?;
        let mut leaders = [peers.all.rank(), peers.first_peer() + leader];
        leaders.sort_unstable();
        // In a group of their own, no receive of the program's can take their messages.
        let pair = raw::subgroup(&peers.all, &leaders, !tag, Some(&peers.all))?;
        let (other, number) = (1 - pair.rank(), RandomState::new().hash_one(tag) as usize);
        let sent = pair.isend(other, 0, [&[number], local].concat()).map_err(nemra::Error::from)?;
        let (mut heard, _) = pair.recv_vec::<usize>(other, 0)?;
        sent.wait().map_err(nemra::Error::from)?;
        heard[0] ^= number;
        Ok(heard)
    }

    pub fn intercomm_create_from_groups(
        &self,
        local_group: Arg<GroupHandle>,
        local_leader: Int,
        remote_group: Arg<GroupHandle>,
        remote_leader: Int,
        stringtag: Arg<Text>,
        info: Arg<InfoHandle>,
        errhandler: Arg<HandlerHandle>,
        newintercomm: Out<CommHandle>,
    ) -> Result<()> {
        self.with_handler(Object::Comm(Handle::Null), errhandler, |errhandler| {
            let (local, remote, hints) = (self.group(local_group)?, self.group(remote_group)?, self.hints(info)?);
            if local.is_empty() || remote.is_empty() {
                return newintercomm.set(Handle::Null);
            }
            local_leader.below(local.len(), MPI_ERR_RANK).and(remote_leader.below(remote.len(), MPI_ERR_RANK))?;
            let overlap = || remote_group.error(MPI_ERR_GROUP, "has a member in common with `local_group`");
            let (ranks, cut) = joined(&local, &remote).ok_or_else(overlap)?;
            let all = self.meet(local_group, &ranks, stringtag)?;
            let plan = Blueprint { all, cut, errhandler, topology: None, session: local.session.clone() };
            newintercomm.set_with(|| self.add_comm(Some(plan)).map(|handle| self.with_hints(handle, &hints)))
        })
    }

    pub fn intercomm_merge(
        &self,
        intercomm: Arg<CommHandle>,
        high: Arg<bool>,
        newintracomm: Out<CommHandle>,
    ) -> Result<()> {
        self.construct_comm(intercomm, newintracomm, Comm::check_inter, |comm, ()| {
            self.add_comm(comm.all.split(Some(0), high.value().into())?.map(|all| comm.heir(all)))
        })
    }
}
