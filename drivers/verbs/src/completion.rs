//! Completion queues, and sleeping on them.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::{fmt, io, mem, ptr};

use crate::Device;
use crate::sys::*;

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(u32);

impl Status {
    /// The remote adapter did not answer.
    pub const NO_ANSWER: Self = Self(IBV_WC_RETRY_EXC_ERR);
    /// The remote key does not allow the access.
    pub const REMOTE_ACCESS: Self = Self(IBV_WC_REM_ACCESS_ERR);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the function takes any value, and returns null or a static string.
        let text = unsafe { (verbs().ibv_wc_status_str)(self.0).as_ref().map(|text| CStr::from_ptr(text)) };
        f.write_str(&text.unwrap_or(c"unknown").to_string_lossy())
    }
}

/// The end of a request.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Completion(ibv_wc);

impl Default for Completion {
    fn default() -> Self {
        // SAFETY: it holds only numbers.
        unsafe { mem::zeroed() }
    }
}

impl Completion {
    /// The request's id.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// The number of the local queue pair.
    #[inline]
    pub fn queue_pair(&self) -> u32 {
        self.0.qp_num
    }

    /// The number of bytes that a receive got, or why the request failed.
    #[inline]
    pub fn result(&self) -> Result<usize, Status> {
        match self.0.status {
            IBV_WC_SUCCESS => Ok(self.0.byte_len as usize),
            status => Err(Status(status)),
        }
    }
}

struct Parts {
    queue: Handle<ibv_cq>,
    channel: Handle<ibv_comp_channel>,
    _device: Device,
}

/// A completion queue with its own channel, whose descriptor it lends.
///
/// It must have room for every posted request, signalled or not: a failure completes all, and an overrun is fatal.
#[derive(Clone)]
pub struct CompletionQueue(Rc<Parts>);

impl CompletionQueue {
    /// A queue of at least `capacity` entries. Queues with different `turn`s use different interrupts, while they last.
    ///
    /// It keeps its size, since many adapters cannot change it.
    pub fn new(device: &Device, capacity: u32, turn: u32) -> io::Result<Self> {
        // SAFETY: each object is held for longer than those made from it, and `arm` acknowledges all events.
        unsafe {
            let channel = handle!((verbs().ibv_create_comp_channel)(device.raw()), verbs().ibv_destroy_comp_channel)?;
            set_nonblocking((*channel.raw()).fd)?;
            let vector = turn % (*device.raw()).num_comp_vectors.max(1) as u32;
            let create = verbs().ibv_create_cq;
            let queue = handle!(
                create(device.raw(), capacity as _, ptr::null_mut(), channel.raw(), vector as _),
                verbs().ibv_destroy_cq
            )?;
            Ok(Self(Rc::new(Parts { queue, channel, _device: device.clone() })))
        }
    }

    /// How many entries it holds.
    pub fn capacity(&self) -> u32 {
        // SAFETY: the queue exists.
        unsafe { (*self.raw()).cqe as u32 }
    }

    /// Moves the oldest completions to the start of `into`, and returns their number. It makes no system call.
    #[inline]
    pub fn poll(&self, into: &mut [Completion]) -> io::Result<usize> {
        let room = i32::try_from(into.len()).unwrap_or(i32::MAX);
        // SAFETY: the queue exists, and a `Completion` is an `ibv_wc`.
        let count = unsafe { (operations((*self.raw()).context).poll_cq)(self.raw(), room, into.as_mut_ptr().cast()) };
        usize::try_from(count).map_err(|_| nix::Error::EIO.into())
    }

    /// Has the descriptor turn readable at the next completion. Earlier ones do not count: poll before sleeping.
    pub fn arm(&self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel exists, and serves only this queue.
        unsafe {
            while (verbs().ibv_get_cq_event)(self.0.channel.raw(), &mut queue, &mut context) == 0 {
                (verbs().ibv_ack_cq_events)(queue, 1);
            }
            check((operations((*self.raw()).context).req_notify_cq)(self.raw(), 0))
        }
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut ibv_cq {
        self.0.queue.raw()
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel exists.
        unsafe { BorrowedFd::borrow_raw((*self.0.channel.raw()).fd) }
    }
}
