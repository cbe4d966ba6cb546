//! Requests for a send queue.

use std::mem::MaybeUninit;
use std::ptr;

use crate::sys::*;
use crate::{AddressHandle, Span};

/// A place in a peer's region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    /// The address in the peer's process.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}

/// Work for a send queue. Unless it is signalled, only its failure yields a completion.
pub struct Request {
    pub(crate) work: ibv_send_wr,
    pub(crate) local: ibv_sge,
}

impl Request {
    #[inline]
    fn new(opcode: u32, id: u64, local: Span) -> Self {
        let work = ibv_send_wr {
            wr_id: id,
            next: ptr::null_mut(),
            sg_list: ptr::null_mut(),
            // Some adapters take an entry of length zero to mean 2 GiB.
            num_sge: (local.len != 0).into(),
            opcode,
            send_flags: 0,
            imm_data: 0,
            wr: wr_t { atomic: atomic_t { remote_addr: 0, compare_add: 0, swap: 0, rkey: 0 } },
            // Only other opcodes and other kinds of queue pair read it.
            _rest: MaybeUninit::uninit(),
        };
        Self { work, local: local.raw() }
    }

    /// Sends `from` to the peer's next receive.
    #[inline]
    pub fn send(id: u64, from: Span) -> Self {
        Self::new(IBV_WR_SEND, id, from)
    }

    /// Sends a datagram to the queue pair `number` at `address`, whose key is `qkey`.
    pub fn datagram(id: u64, from: Span, address: &AddressHandle, number: u32, qkey: u32) -> Self {
        let mut request = Self::send(id, from);
        request.work.wr.ud = ud_t { ah: address.handle.raw(), remote_qpn: number, remote_qkey: qkey };
        request
    }

    /// Writes to the peer's memory. An empty write needs no valid target, and only asks for an acknowledgement.
    #[inline]
    pub fn write(id: u64, from: Span, to: Target) -> Self {
        let mut request = Self::new(IBV_WR_RDMA_WRITE, id, from);
        request.work.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
        request
    }

    /// Reads from the peer's memory.
    #[inline]
    pub fn read(id: u64, from: Target, into: Span) -> Self {
        let mut request = Self::new(IBV_WR_RDMA_READ, id, into);
        request.work.wr.rdma = rdma_t { remote_addr: from.address, rkey: from.key };
        request
    }

    /// Adds to an aligned 64-bit word. `previous` gets its former value.
    #[inline]
    pub fn fetch_add(id: u64, at: Target, amount: u64, previous: Span) -> Self {
        let mut request = Self::new(IBV_WR_ATOMIC_FETCH_AND_ADD, id, previous);
        request.work.wr.atomic = atomic_t { remote_addr: at.address, compare_add: amount, swap: 0, rkey: at.key };
        request
    }

    /// Stores `new` in an aligned 64-bit word if it is `expected`. `previous` gets its former value.
    #[inline]
    pub fn compare_swap(id: u64, at: Target, expected: u64, new: u64, previous: Span) -> Self {
        let mut request = Self::new(IBV_WR_ATOMIC_CMP_AND_SWP, id, previous);
        request.work.wr.atomic = atomic_t { remote_addr: at.address, compare_add: expected, swap: new, rkey: at.key };
        request
    }

    /// Whether its success yields a completion, which also frees the queue's places of all earlier requests.
    #[inline]
    pub fn signalled(self, on: bool) -> Self {
        self.flag(IBV_SEND_SIGNALED, on)
    }

    /// Like `signalled(true)`, for a request that is already in its list.
    #[inline]
    pub fn signal(&mut self) {
        self.work.send_flags |= IBV_SEND_SIGNALED;
    }

    /// Whether the data of a send or write is copied into the queue while it is posted.
    #[inline]
    pub fn inline(self, on: bool) -> Self {
        self.flag(IBV_SEND_INLINE, on)
    }

    #[inline]
    fn flag(mut self, flag: u32, on: bool) -> Self {
        self.work.send_flags = self.work.send_flags & !flag | if on { flag } else { 0 };
        self
    }
}
