//! The ranks that share memory with this one: who they are, whether they live, and how to wake them.
//!
//! Each holds a lock on one byte of the `memfd`. The kernel drops it when the process ends, and names its holder
//! by the pid that is valid in the asker's namespace. So one call gives a peer's life and a pid that is safe to use,
//! and no rank needs a descriptor for each peer.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use nemra_netmod::{Error, ErrorKind, JobKey, Rank, RawBuf, Result, Setup};
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::libc;
use nix::unistd::Pid;

use super::layout::{Layout, Mapping};
use crate::sync::Ordering;

/// Pieces of shared memory start on a page of any architecture.
const PAGE: usize = 64 << 10;

/// What a rank tells its node about itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Member {
    pub(super) rank: u32,
    pub(super) uses_shm: u16,
    pub(super) light_fences: u16,
    /// A bit for each CPU that it may run on.
    pub(super) cpus: [u8; 128],
}

pub(super) enum Life {
    /// The pid is absent if the process is in a pid namespace that this one cannot see.
    Alive(Option<Pid>),
    Dead,
}

/// This rank's place on its node.
pub struct Node {
    pub(super) me: usize,
    pub(super) members: Vec<Member>,
    pub(super) mapping: Mapping,
    /// The only descriptor of it in this process: closing any would drop the lock.
    memory: Rc<OwnedFd>,
    wake_socket: UnixDatagram,
    wake_addresses: Vec<SocketAddr>,
}

pub(super) fn socket_name(key: &JobKey, purpose: &str, detail: &[u8]) -> String {
    format!("nemra-{}", hex::encode(&key.prove(purpose, &[detail])[..16]))
}

fn life_lock(member: usize) -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: member as _, l_len: 1, l_pid: 0 }
}

impl Node {
    pub(super) fn join(setup: &Setup, memory: OwnedFd, members: Vec<Member>) -> Result<Self> {
        let me = members.iter().position(|member| member.rank == setup.rank.0);
        let me = me.filter(|_| members.iter().all(|member| member.rank < setup.size));
        let me = me.ok_or_else(|| Error::new(ErrorKind::Bootstrap, "this node's ranks disagree about the job"))?;
        fcntl(&memory, FcntlArg::F_SETLK(&life_lock(me)))
            .map_err(|cause| Error::system("lock shared memory", cause))?;

        let address = |member: &Member| {
            SocketAddr::from_abstract_name(socket_name(&setup.key, "wake", &member.rank.to_le_bytes()))
        };
        let open = || {
            let addresses = members.iter().map(address).collect::<Result<Vec<_>, _>>()?;
            let socket = UnixDatagram::bind_addr(&addresses[me])?;
            socket.set_nonblocking(true).map(|()| (socket, addresses))
        };
        let (wake_socket, wake_addresses) = open().map_err(|cause| Error::system("open a wake-up socket", cause))?;
        let mapping = Mapping::new(&memory, Layout::new(members.len()))?;
        Ok(Self { me, members, mapping, memory: Rc::new(memory), wake_socket, wake_addresses })
    }

    /// The node's ranks, in ascending order.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        self.members.iter().map(|member| Rank(member.rank))
    }

    /// Whether all of the node's ranks have selected `shm`.
    pub fn is_all_shm(&self) -> bool {
        self.members.iter().all(|member| member.uses_shm != 0)
    }

    /// By how many the node's ranks outnumber the CPUs that they may use. All of them get the same answer.
    pub fn surplus(&self) -> u32 {
        let in_use = |byte: usize| self.members.iter().fold(0u8, |union, member| union | member.cpus[byte]);
        let cpus: u32 = (0..self.members[self.me].cpus.len()).map(|byte| in_use(byte).count_ones()).sum();
        (self.members.len() as u32).saturating_sub(cpus)
    }

    pub(super) fn life(&self, member: usize) -> Life {
        let mut lock = life_lock(member);
        // This form of the query also sees the asking process's own lock.
        fcntl(&self.memory, FcntlArg::F_OFD_GETLK(&mut lock)).expect("a memfd answers a lock query");
        if lock.l_type == libc::F_UNLCK as _ {
            return Life::Dead;
        }
        Life::Alive((lock.l_pid > 0).then(|| Pid::from_raw(lock.l_pid)))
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

    /// Takes `len` zeroed bytes that the node's other ranks can map. They are returned when the result is dropped.
    pub fn allocate(&self, len: usize) -> Result<Shared> {
        let failure = |cause| Error::system(format_args!("allocate {len} bytes of shared memory"), cause);
        // Asking the kernel for the same amount of private memory refuses an absurd size before any is touched.
        MmapOptions::new().len(len).map_anon().map_err(failure)?;
        let span = len.max(1).next_multiple_of(PAGE) as u64;
        let start = Layout::new(self.members.len()).len().next_multiple_of(PAGE) as u64;
        let offset = start + self.mapping.extension().fetch_add(span, Ordering::Relaxed);
        // Unlike `ftruncate`, this cannot shrink the file when ranks race.
        let last = (offset + span - 1) as i64;
        fallocate(&self.memory, FallocateFlags::empty(), last, 1).map_err(|cause| failure(cause.into()))?;
        let mut shared = self.map(offset, len)?;
        shared.owned = Some((self.memory.clone(), span));
        Ok(shared)
    }

    /// Maps what another rank of the node has allocated.
    pub fn map(&self, offset: u64, len: usize) -> Result<Shared> {
        let failure = |cause| Error::system(format_args!("map {len} bytes of shared memory"), cause);
        let size = nix::sys::stat::fstat(&self.memory).map_err(|cause| failure(cause.into()))?.st_size as u64;
        if offset < Layout::new(self.members.len()).len() as u64 || offset.saturating_add(len as u64) > size {
            return Err(failure(std::io::ErrorKind::InvalidInput.into()));
        }
        let map = MmapOptions::new().offset(offset).len(len).map_raw(&*self.memory).map_err(failure)?;
        Ok(Shared { map, offset, owned: None })
    }
}

/// A piece of memory that all ranks of a node can map.
pub struct Shared {
    map: MmapRaw,
    offset: u64,
    owned: Option<(Rc<OwnedFd>, u64)>,
}

impl Shared {
    /// What another rank passes to [`Node::map`].
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Where it lies in this process.
    pub fn memory(&self) -> RawBuf {
        RawBuf::new(self.map.as_mut_ptr(), self.map.len())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some((memory, span)) = &self.owned {
            // Peers that still map it see zeros. If this fails, the pages stay until the job ends.
            let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(memory, flags, self.offset as i64, *span as i64);
        }
    }
}
