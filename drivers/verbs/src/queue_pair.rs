//! Reliable and datagram queue pairs.

use std::{io, mem, ptr};

use crate::imitate::IMITATION;
use crate::sys::*;
use crate::{Access, CompletionQueue, Domain, Mtu, Receive, Request, Route, SharedReceiveQueue};

/// The bytes that precede every received datagram, for its routing header.
pub const DATAGRAM_PREFIX: usize = 40;

/// Where a queue pair sits in the fabric.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    /// The port's number.
    pub port: u8,
    /// The partition key's place in the port's table.
    pub pkey_index: u16,
}

/// The sizes of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The depth of the send queue.
    pub sends: u32,
    /// The depth of its own receive queue, if it shares none.
    pub receives: u32,
    /// The inline size. No query tells the most: an adapter just refuses more, and not all say why.
    pub inline: u32,
    /// Whether to name the kinds of request that [`Request`] has. Otherwise mlx5 reserves room for memory windows
    /// in each, which doubles the queue. Many providers refuse it.
    pub lean: bool,
}

/// What joins a reliable queue pair to its peer.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// The way to the peer's port.
    pub route: Route,
    /// The path MTU, the same at both ends.
    pub mtu: Mtu,
    /// The number of the peer's queue pair.
    pub remote_number: u32,
    /// The first packet sequence number that this end sends. Only 24 bits count.
    pub local_sequence: u32,
    /// The first one that the peer sends.
    pub remote_sequence: u32,
    /// The most outstanding reads and atomics: no more than the peer serves.
    pub reads_issued: u8,
    /// The most reads and atomics of the peer to serve at once.
    pub reads_served: u8,
    /// A packet is sent again after 4.096 us times two to this power.
    pub ack_timeout: u8,
    /// How often it is sent again before the request fails, up to 7.
    pub retries: u8,
    /// The code for how long the peer pauses when it finds no receive here. Such retries never end.
    pub receiver_pause: u8,
}

/// A queue pair. Once it is dropped, the adapter touches no memory on its behalf.
pub struct QueuePair {
    pair: Handle<ibv_qp>,
    number: u32,
    inline_limit: usize,
    shared: Option<SharedReceiveQueue>,
    _completions: CompletionQueue,
    domain: Domain,
}

impl QueuePair {
    /// A reliable queue pair, yet to be connected. Its peer may do to a region whatever the region allows.
    pub fn reliable(
        domain: &Domain,
        completions: &CompletionQueue,
        shared: Option<&SharedReceiveQueue>,
        at: Attachment,
        shape: Shape,
    ) -> io::Result<Self> {
        let pair = Self::create(IBV_QPT_RC, domain, completions, shared, shape)?;
        let mut access = Access::REMOTE_READ | Access::REMOTE_WRITE;
        if domain.device().limits().atomics {
            access |= Access::REMOTE_ATOMIC;
        }
        pair.enter(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS, |it| {
            (it.port_num, it.pkey_index, it.qp_access_flags) = (at.port, at.pkey_index, access.bits());
        })?;
        Ok(pair)
    }

    /// An unreliable datagram queue pair, ready for use. It takes only datagrams that name `qkey`.
    pub fn datagram(
        domain: &Domain,
        completions: &CompletionQueue,
        at: Attachment,
        shape: Shape,
        qkey: u32,
    ) -> io::Result<Self> {
        let pair = Self::create(IBV_QPT_UD, domain, completions, None, shape)?;
        pair.start_datagrams(at, qkey).map(|()| pair)
    }

    /// Makes a datagram queue pair ready for use again after [`reset`](Self::reset).
    pub fn start_datagrams(&self, at: Attachment, qkey: u32) -> io::Result<()> {
        self.enter(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY, |it| {
            (it.port_num, it.pkey_index, it.qkey) = (at.port, at.pkey_index, qkey);
        })?;
        self.enter(IBV_QPS_RTR, 0, |_| ())?;
        self.enter(IBV_QPS_RTS, IBV_QP_SQ_PSN, |_| ())
    }

    fn create(
        kind: u32,
        domain: &Domain,
        completions: &CompletionQueue,
        shared: Option<&SharedReceiveQueue>,
        shape: Shape,
    ) -> io::Result<Self> {
        // A provider would take another's queue for one of its own.
        // SAFETY: the queues exist.
        let contexts = unsafe { [Some((*completions.raw()).context), shared.map(|queue| (*queue.raw()).context)] };
        if contexts.into_iter().flatten().any(|context| context != domain.device().raw()) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a queue belongs to another open device"));
        }
        let (device, existing) = (domain.device(), domain.device().queue_pairs().get());
        if IMITATION.queue_pairs.into_iter().chain(IMITATION.free_queue_pairs).any(|most| existing >= most) {
            return Err(nix::Error::ENOMEM.into());
        }
        let mut kinds = IBV_QP_EX_WITH_SEND;
        if kind == IBV_QPT_RC {
            let atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
            kinds |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
            kinds |= if device.limits().atomics { atomics } else { 0 };
        }
        let mut attributes = ibv_qp_init_attr_ex {
            qp_context: ptr::null_mut(),
            send_cq: completions.raw(),
            recv_cq: completions.raw(),
            srq: shared.map_or(ptr::null_mut(), SharedReceiveQueue::raw),
            cap: ibv_qp_cap {
                max_send_wr: shape.sends,
                max_recv_wr: if shared.is_some() { 0 } else { shape.receives },
                max_send_sge: 1,
                max_recv_sge: shared.is_none().into(),
                max_inline_data: shape.inline,
            },
            qp_type: kind,
            sq_sig_all: 0,
            comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd: domain.raw(),
            _before_operations: [0; 7],
            send_ops_flags: kinds.into(),
        };
        // SAFETY: all that the queue pair is made from is held for longer, and events are acknowledged at once.
        let pair = unsafe {
            let mut create = || match extended_operations(device.raw()).create_qp_ex {
                _ if IMITATION.inline.is_some_and(|most| shape.inline > most) => ptr::null_mut(),
                Some(create) if shape.lean => create(device.raw(), &mut attributes),
                _ => (verbs().ibv_create_qp)(domain.raw(), &mut attributes),
            };
            handle!(create(), verbs().ibv_destroy_qp)
        }?;
        device.queue_pairs().set(existing + 1);
        Ok(Self {
            // SAFETY: the queue pair exists.
            number: unsafe { (*pair.raw()).qp_num },
            pair,
            inline_limit: attributes.cap.max_inline_data.min(IMITATION.inline.unwrap_or(u32::MAX)) as usize,
            shared: shared.cloned(),
            _completions: completions.clone(),
            domain: domain.clone(),
        })
    }

    fn enter(&self, state: u32, mask: u32, set: impl FnOnce(&mut ibv_qp_attr)) -> io::Result<()> {
        // SAFETY: it holds only numbers.
        let mut attributes: ibv_qp_attr = unsafe { mem::zeroed() };
        attributes.qp_state = state;
        set(&mut attributes);
        // SAFETY: the queue pair exists.
        check(unsafe { (verbs().ibv_modify_qp)(self.pair.raw(), &mut attributes, (mask | IBV_QP_STATE) as _) })
    }

    /// Connects a reliable queue pair. What it sends before the peer has done the same counts as unanswered.
    pub fn connect(&self, to: &Connection) -> io::Result<()> {
        const SEQUENCE: u32 = (1 << 24) - 1;
        const FOR_EVER: u8 = 7;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.enter(IBV_QPS_RTR, path | receiving, |it| {
            (it.ah_attr, it.path_mtu, it.dest_qp_num) = (to.route.raw(), to.mtu.0, to.remote_number);
            it.rq_psn = to.remote_sequence & SEQUENCE;
            (it.max_dest_rd_atomic, it.min_rnr_timer) = (to.reads_served, to.receiver_pause);
        })?;
        let retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, retrying | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC, |it| {
            (it.timeout, it.retry_cnt, it.rnr_retry) = (to.ack_timeout, to.retries, FOR_EVER);
            (it.sq_psn, it.max_rd_atomic) = (to.local_sequence & SEQUENCE, to.reads_issued);
        })
    }

    /// Enters the error state: the peer gets no more answers, and every posted request completes as flushed.
    pub fn abort(&self) -> io::Result<()> {
        self.enter(IBV_QPS_ERR, 0, |_| ())
    }

    /// Discards what is posted, and stops. It keeps its number, and completions that are already queued may stay.
    pub fn reset(&self) -> io::Result<()> {
        self.enter(IBV_QPS_RESET, 0, |_| ())
    }

    /// The number by which peers and completions name it.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The longest inline request.
    #[inline]
    pub fn inline_limit(&self) -> usize {
        self.inline_limit
    }

    /// Posts `requests` in one call, with one doorbell. After an error, some of them may have been posted.
    ///
    /// # Safety
    /// An inline request's memory must be readable during the call. Any other's must be fit for the access, and a
    /// datagram's address handle must exist, until it or a later request completes or the queue pair is dropped.
    /// Datagrams go to datagram queue pairs, and nothing else does. Address handles must be of this queue pair's
    /// domain, since the provider follows their pointers unchecked.
    #[inline]
    pub unsafe fn post(&self, requests: &mut [Request]) -> io::Result<()> {
        let first = requests.iter_mut().rfold(ptr::null_mut(), |next, request| {
            request.work.next = next;
            request.work.sg_list = &raw mut request.local;
            &raw mut request.work
        });
        let mut bad = ptr::null_mut();
        // SAFETY: the list lives through the call; the caller vouches for the memory.
        check(unsafe { (operations((*self.pair.raw()).context).post_send)(self.pair.raw(), first, &mut bad) })
    }

    /// Posts `receives` to its own queue, or to the one that it shares.
    ///
    /// # Safety
    /// As for [`SharedReceiveQueue::post`].
    pub unsafe fn post_receives(&self, receives: &mut [Receive]) -> io::Result<()> {
        // SAFETY: the list lives through the call; the caller vouches for the memory.
        unsafe {
            match &self.shared {
                Some(shared) => shared.post(receives),
                None => check((operations((*self.pair.raw()).context).post_recv)(
                    self.pair.raw(),
                    Receive::link(receives),
                    &mut ptr::null_mut(),
                )),
            }
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.domain.device().queue_pairs().update(|count| count - 1);
    }
}
