//! Receives, and the queue of them that queue pairs share.

use std::rc::Rc;
use std::{io, ptr};

use crate::sys::*;
use crate::{Domain, Span};

/// Room for one incoming message.
pub struct Receive {
    work: ibv_recv_wr,
    local: ibv_sge,
}

impl Receive {
    /// A receive into `into`.
    #[inline]
    pub fn new(id: u64, into: Span) -> Self {
        let work = ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: ptr::null_mut(), num_sge: 1 };
        Self { work, local: into.raw() }
    }

    /// Links `receives` into a list, and returns its head.
    #[inline]
    pub(crate) fn link(receives: &mut [Self]) -> *mut ibv_recv_wr {
        receives.iter_mut().rfold(ptr::null_mut(), |next, receive| {
            receive.work.next = next;
            receive.work.sg_list = &raw mut receive.local;
            &raw mut receive.work
        })
    }
}

/// Receives that any number of queue pairs draw on.
#[derive(Clone)]
pub struct SharedReceiveQueue(Rc<(Handle<ibv_srq>, Domain)>);

impl SharedReceiveQueue {
    /// A queue for `depth` receives.
    pub fn new(domain: &Domain, depth: u32) -> io::Result<Self> {
        let attr = ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut attributes = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        // SAFETY: the domain is held for longer than the queue.
        let queue =
            unsafe { handle!((verbs().ibv_create_srq)(domain.raw(), &mut attributes), verbs().ibv_destroy_srq) }?;
        Ok(Self(Rc::new((queue, domain.clone()))))
    }

    /// Posts `receives` in one call.
    ///
    /// # Safety
    /// Each one's memory must be writable and otherwise unused until it completes or its region is dropped.
    #[inline]
    pub unsafe fn post(&self, receives: &mut [Receive]) -> io::Result<()> {
        // SAFETY: the list lives through the call; the caller vouches for the memory.
        check(unsafe {
            (operations((*self.raw()).context).post_srq_recv)(self.raw(), Receive::link(receives), &mut ptr::null_mut())
        })
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut ibv_srq {
        self.0.0.raw()
    }
}
