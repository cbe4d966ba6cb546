//! Requests and their completions.

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::types::{CancelBuilder, Fd};
use io_uring::{EnterFlags, IoUring, Probe, cqueue, opcode, squeue};

use crate::buffers::{Buffers, GROUP};
use crate::lifetime;

const SUBMISSIONS: u32 = 64;
const COMPLETIONS: u32 = 1024;

// A request's user data is its token, then one of these or a `Readiness`.
const KIND_BITS: u32 = 3;
const RECEIVE: u64 = 3;
const CANCEL: u64 = 4;

fn kind(user_data: u64) -> u64 {
    user_data & ((1 << KIND_BITS) - 1)
}

/// A state of a socket that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// A read or an accept would not wait.
    Readable = 0,
    /// A write would not wait.
    Writable = 1,
    /// The other end has closed, or the connection has failed.
    HungUp = 2,
}

/// What has happened to a socket.
#[derive(Debug)]
pub enum Event {
    /// A watch has ended. The socket is probably, but not surely, in that state.
    Ready(Readiness),
    /// Bytes have arrived: see [`Ring::received`].
    Received,
    /// Receiving has stopped, on request or for want of buffers. The rest of the data is still in the socket.
    Stopped,
    /// The stream has ended, in good order or not.
    Ended(io::Result<()>),
}

/// An io_uring for sockets. The caller names each socket by a token below 2<sup>61</sup>.
///
/// Events are posted only in calls, so a sleeper must watch the sockets themselves. An eventfd is no substitute: some
/// kernels take many milliseconds to signal one from a socket's wake-up.
pub struct Ring {
    ring: IoUring,
    buffers: ManuallyDrop<Buffers>,
    unsubmitted: VecDeque<squeue::Entry>,
    /// The buffer of the latest event, and how much it holds.
    held: Option<(u16, usize)>,
    /// Completions that the kernel's queue had no room for. They come before those that are in it.
    spilled: VecDeque<cqueue::Entry>,
    /// The user data of each request that `retract` is cancelling, and whose end is no event.
    retracted: Vec<u64>,
    /// The token of a receive whose last completion also carried data.
    stopped: Option<u64>,
    enters: u64,
}

impl Ring {
    /// Makes a ring that receives up to `buffer_size` bytes at a time. Fails if the kernel forbids it or is too old.
    ///
    /// Only this thread may call `stop`, `forget` and `turn`, or drop it. The kernel then works only inside those calls.
    /// For a ring that any thread may call, it would interrupt the thread's other system calls to do that work.
    pub fn new(buffer_size: u32) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETIONS).setup_submit_all();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        let ring = lifetime::tie_to_thread(|| builder.build(SUBMISSIONS))?;
        // Multishot receive cannot be probed for, but it came in the same release as this operation.
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::SendZc::CODE) {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "the kernel has no multishot receive"));
        }
        // SAFETY: `drop` frees the buffers only once it has unregistered them.
        let buffers = ManuallyDrop::new(unsafe { Buffers::register(&ring.submitter(), buffer_size)? });
        let unsubmitted = VecDeque::with_capacity(SUBMISSIONS as usize);
        let (spilled, retracted) = Default::default();
        Ok(Self { ring, buffers, unsubmitted, spilled, retracted, held: None, stopped: None, enters: 0 })
    }

    /// Asks for one [`Event::Ready`].
    pub fn watch(&mut self, socket: BorrowedFd<'_>, token: u64, readiness: Readiness) {
        let mask = match readiness {
            Readiness::Readable => libc::POLLIN,
            Readiness::Writable => libc::POLLOUT,
            Readiness::HungUp => libc::POLLRDHUP,
        };
        self.push(opcode::PollAdd::new(Fd(socket.as_raw_fd()), mask as u32).build(), token, readiness as u64);
    }

    /// Receives from `socket` until [`Event::Stopped`] or [`Event::Ended`].
    ///
    /// The kernel can miss an end that comes together with data, so watch for [`Readiness::HungUp`] too.
    pub fn receive(&mut self, socket: BorrowedFd<'_>, token: u64) {
        self.push(opcode::RecvMulti::new(Fd(socket.as_raw_fd()), GROUP).build(), token, RECEIVE);
    }

    /// Asks at once for [`Event::Stopped`]. Data may still come before it.
    pub fn stop(&mut self, token: u64) {
        self.push(opcode::AsyncCancel::new(token << KIND_BITS | RECEIVE).build(), token, CANCEL);
        self.enter();
    }

    /// Cancels all requests on `socket`, which would otherwise keep it open. Their last events may still come.
    pub fn forget(&mut self, socket: BorrowedFd<'_>) {
        self.cancel(CancelBuilder::fd(Fd(socket.as_raw_fd())).all());
    }

    /// Ends a watch, or with `None` a receive, with no event and no call to the kernel. Data that has been posted still
    /// comes, but the kernel takes no more: the next call to it submits the cancellation first.
    pub fn retract(&mut self, token: u64, watch: Option<Readiness>) {
        if watch.is_none() && self.stopped.take_if(|stopped| *stopped == token).is_some() {
            return;
        }
        let request = token << KIND_BITS | watch.map_or(RECEIVE, |readiness| readiness as u64);
        if let Some(index) = self.unsubmitted.iter().rposition(|entry| entry.get_user_data() == request) {
            self.unsubmitted.remove(index);
        } else {
            self.push(opcode::AsyncCancel::new(request).build(), token, CANCEL);
            self.retracted.push(request);
        }
    }

    /// Like `forget`, with no call to the kernel. The socket stays open until the next one.
    pub fn forget_later(&mut self, token: u64) {
        self.unsubmitted
            .retain(|entry| entry.get_user_data() >> KIND_BITS != token || kind(entry.get_user_data()) == CANCEL);
        for kind in 0..=RECEIVE {
            let all = CancelBuilder::user_data(token << KIND_BITS | kind).all();
            self.push(opcode::AsyncCancel2::new(all).build(), token, CANCEL);
        }
    }

    /// Submits requests and lets the kernel post events, if there are any. Returns whether events wait.
    #[inline]
    pub fn turn(&mut self) -> bool {
        if self.needs_kernel() {
            self.enter();
        }
        self.has_events()
    }

    /// Whether events have been posted. It makes no call to the kernel.
    #[inline]
    pub fn has_events(&mut self) -> bool {
        self.stopped.is_some() || !self.ring.completion().is_empty() || !self.spilled.is_empty()
    }

    /// The next event that has been posted, and its socket's token.
    pub fn next_event(&mut self) -> Option<(u64, Event)> {
        self.give_buffer_back();
        if let Some(token) = self.stopped.take() {
            return Some((token, Event::Stopped));
        }
        loop {
            let completion = self.spilled.pop_front().or_else(|| self.ring.completion().next())?;
            let token = completion.user_data() >> KIND_BITS;
            let is_retracted = !self.retracted.is_empty() && self.ends_retracted(&completion);
            let event = match kind(completion.user_data()) {
                0 => Event::Ready(Readiness::Readable),
                1 => Event::Ready(Readiness::Writable),
                2 => Event::Ready(Readiness::HungUp),
                RECEIVE => self.reception(token, &completion),
                _ => continue,
            };
            if is_retracted {
                self.stopped = None;
                if matches!(event, Event::Ready(_) | Event::Stopped) {
                    self.give_buffer_back();
                    continue;
                }
            }
            return Some((token, event));
        }
    }

    fn give_buffer_back(&mut self) {
        if let Some((id, _)) = self.held.take() {
            self.buffers.lend(id);
        }
    }

    #[cold]
    fn ends_retracted(&mut self, completion: &cqueue::Entry) -> bool {
        let found = self.retracted.iter().position(|&request| request == completion.user_data());
        found.filter(|_| !cqueue::more(completion.flags())).map(|index| self.retracted.swap_remove(index)).is_some()
    }

    /// The bytes of the latest event, if it was [`Event::Received`].
    pub fn received(&self) -> &[u8] {
        // SAFETY: `held` is from a completion, and the buffer is lent again only when it is cleared.
        self.held.map_or(&[], |(id, len)| unsafe { self.buffers.bytes(id, len) })
    }

    /// How often it has entered the kernel.
    pub fn enters(&self) -> u64 {
        self.enters
    }

    fn reception(&mut self, token: u64, completion: &cqueue::Entry) -> Event {
        let result = completion.result();
        self.held = cqueue::buffer_select(completion.flags()).map(|id| (id, result.max(0) as usize));
        match -result {
            ..0 => {
                self.stopped = (!cqueue::more(completion.flags())).then_some(token);
                Event::Received
            }
            0 => Event::Ended(Ok(())),
            libc::ENOBUFS | libc::ECANCELED | libc::EINTR | libc::EAGAIN => Event::Stopped,
            errno => Event::Ended(Err(io::Error::from_raw_os_error(errno))),
        }
    }

    #[inline]
    fn needs_kernel(&mut self) -> bool {
        let queue = self.ring.submission();
        queue.taskrun() || !queue.is_empty() || !self.unsubmitted.is_empty()
    }

    fn push(&mut self, request: squeue::Entry, token: u64, kind: u64) {
        self.unsubmitted.push_back(request.user_data(token << KIND_BITS | kind));
    }

    fn cancel(&mut self, which: CancelBuilder) {
        self.push(opcode::AsyncCancel2::new(which).build(), 0, CANCEL);
        // Requests name a socket by its number, which the caller is about to close, and another may then get.
        while self.enter() && !(self.unsubmitted.is_empty() && self.ring.submission().is_empty()) {
            std::thread::yield_now();
        }
    }

    /// Returns false if the kernel has refused for a reason that does not pass.
    fn enter(&mut self) -> bool {
        loop {
            let mut queue = self.ring.submission();
            // SAFETY: no request of this module points to memory.
            while self.unsubmitted.front().is_some_and(|request| unsafe { queue.push(request) }.is_ok()) {
                self.unsubmitted.pop_front();
            }
            let count = queue.len() as u32;
            drop(queue);
            self.enters += 1;
            let flags = EnterFlags::GETEVENTS.bits();
            // SAFETY: there is no argument, and the queue holds `count` requests.
            let entered = unsafe { self.ring.submitter().enter::<libc::sigset_t>(count, 0, flags, None) };
            // What a passing shortage leaves in the queue goes with the next turn.
            match entered {
                Err(cause) => return matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EINTR | libc::ENOMEM)),
                // Another thread may read a socket once it has had all events, so none may stay in the kernel.
                Ok(_) if self.ring.submission().cq_overflow() => self.spilled.extend(self.ring.completion()),
                Ok(_) if self.unsubmitted.is_empty() => return true,
                Ok(_) => {}
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The kernel keeps the ring until the thread ends, and its requests would hold their sockets open.
        self.unsubmitted.clear();
        self.cancel(CancelBuilder::any());
        // One call finishes only so many of them.
        while self.needs_kernel() && self.enter() {
            self.ring.completion().for_each(drop);
        }
        if self.ring.submitter().unregister_buf_ring(GROUP).is_ok() {
            // SAFETY: the kernel can no longer pick a buffer, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.buffers) };
        }
    }
}
