//! The ranks that share memory with this one: who they are, what they share, and how to wake them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use nemra_base::limits::retrying;
use nemra_base::params::Common;
use nemra_base::{CpuTuning, Error, ErrorKind, JobKey, Rank, Result};
use nemra_netmod::{Setup, YieldToPeer};

use super::arena::Arena;
use super::directory::{self, Directory};
use super::file::MemoryFile;
use super::layout::Layout;
use super::ledger::Ledger;
use super::life::Lives;
use super::shared::Pieces;

/// What a rank tells its node about itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Member {
    pub(super) rank: u32,
    pub(super) uses_shm: u16,
    pub(super) light_fences: u16,
    /// Its hard limits.
    pub(super) most_file_bytes: u64,
    pub(super) most_descriptors: u64,
    pub(super) most_address_bytes: u64,
    /// A bit for each CPU that it may run on.
    pub(super) cpus: [u8; 128],
}

/// This rank's place on its node.
pub struct Node {
    pub(super) me: usize,
    pub(super) members: Vec<Member>,
    pub(super) lives: Rc<Lives>,
    pub(super) directory: Rc<Directory>,
    pub(super) arena: Rc<Arena>,
    pub(super) pieces: Rc<Pieces>,
    pub(super) yield_to_peer: YieldToPeer,
    pub(super) tuning: CpuTuning,
    wake_socket: UnixDatagram,
    wake_addresses: Vec<SocketAddr>,
}

pub(super) fn socket_name(key: &JobKey, purpose: &str, detail: &[u8]) -> String {
    format!("nemra-{}", hex::encode(&key.prove(purpose, &[detail])[..16]))
}

fn yield_to_peer(ranks: Vec<u32>, lives: Rc<Lives>, directory: Rc<Directory>) -> YieldToPeer {
    Rc::new(move |peer| {
        // The beacons lie in it.
        let _kept = &directory;
        std::thread::yield_now();
        ranks.binary_search(&peer.0).is_ok_and(|member| lives.is_alive(member))
    })
}

impl Node {
    /// The first of `files` holds the directory and the ledger, and the others the arena.
    pub(super) fn join(setup: &Setup, mut files: Vec<MemoryFile>, members: Vec<Member>) -> Result<Self> {
        let me = members.iter().position(|member| member.rank == setup.rank.0);
        let me = me.filter(|_| members.iter().all(|member| member.rank < setup.size));
        let me = me.ok_or_else(|| Error::new(ErrorKind::Bootstrap, "this node's ranks disagree about the job"))?;
        let (layout, first) = (Layout::new(&members), Rc::new(files.remove(0)));
        let share = || -> io::Result<_> {
            let directory = Rc::new(Directory::open(&first, layout)?);
            let ledger = Ledger::open(first.clone(), directory::bytes(layout))?;
            Ok((
                Rc::new(Lives::join(first, &directory, layout, me)?),
                directory,
                Rc::new(Arena::new(layout, ledger, files)),
            ))
        };
        let (lives, directory, arena) =
            share().map_err(|cause| Error::system("map the node's shared memory", cause))?;

        let address = |member: &Member| {
            SocketAddr::from_abstract_name(socket_name(&setup.key, "wake", &member.rank.to_le_bytes()))
        };
        let open = || {
            let addresses = members.iter().map(address).collect::<Result<Vec<_>, _>>()?;
            let socket = retrying(|| UnixDatagram::bind_addr(&addresses[me]))?;
            socket.set_nonblocking(true).map(|()| (socket, addresses))
        };
        let (wake_socket, wake_addresses) = open().map_err(|cause| Error::system("open a wake-up socket", cause))?;
        let tuning = Common::read(&setup.settings).cpu_tuning;
        let yield_to_peer =
            yield_to_peer(members.iter().map(|member| member.rank).collect(), lives.clone(), directory.clone());
        Ok(Self {
            me,
            members,
            lives,
            directory,
            arena,
            pieces: Rc::default(),
            yield_to_peer,
            tuning,
            wake_socket,
            wake_addresses,
        })
    }

    /// A rank's place among the members, if it is on this node.
    pub(super) fn member(&self, rank: Rank) -> Option<usize> {
        self.members.binary_search_by_key(&rank.0, |member| member.rank).ok()
    }

    /// The node's ranks, in ascending order.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        self.members.iter().map(|member| Rank(member.rank))
    }

    /// Whether all of the node's ranks have selected `shm`.
    pub fn is_all_shm(&self) -> bool {
        self.members.iter().all(|member| member.uses_shm != 0)
    }

    /// Whether all of them can map memory that they could also do without. All get the same answer.
    pub fn has_memory_to_spare(&self) -> bool {
        const AMPLE_LIMIT: u64 = 16 << 30;
        self.is_all_shm() && self.members.iter().all(|it| it.most_file_bytes.min(it.most_address_bytes) >= AMPLE_LIMIT)
    }

    /// By how many the node's ranks outnumber the CPUs that they may use. All of them get the same answer.
    pub fn surplus(&self) -> u32 {
        let in_use = |byte: usize| self.members.iter().fold(0u8, |union, member| union | member.cpus[byte]);
        let cpus: u32 = (0..self.members[self.me].cpus.len()).map(|byte| in_use(byte).count_ones()).sum();
        (self.members.len() as u32).saturating_sub(cpus)
    }

    #[cold]
    pub(super) fn wake(&self, member: usize) {
        // It fails if the member is gone, or has wake-ups waiting already.
        let _ = self.wake_socket.send_to_addr(&[0], &self.wake_addresses[member]);
    }

    pub(super) fn wake_descriptor(&self) -> BorrowedFd<'_> {
        self.wake_socket.as_fd()
    }

    /// Takes one wake-up. Its content means nothing, so a stranger's can do no more than end a sleep early.
    pub(super) fn clear_wake(&self) {
        let _ = self.wake_socket.recv(&mut [0]);
    }
}
