//! What is asked of each socket, in an epoll set. It yields the ring's events, but the caller reads for itself.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nemra_uring::{Event, Readiness};
use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustc_hash::FxHashMap;

const BATCH: usize = 64;

#[derive(Clone, Copy, Default)]
pub(crate) struct Interest {
    /// Lasts until it is stopped. The other two are cleared with their event.
    pub(crate) receive: bool,
    readable: bool,
    writable: bool,
}

impl Interest {
    pub(crate) fn set(&mut self, readiness: Readiness, wanted: bool) {
        match readiness {
            Readiness::Readable => self.readable = wanted,
            Readiness::Writable => self.writable = wanted,
            Readiness::HungUp => {}
        }
    }

    fn flags(self) -> EpollFlags {
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, self.receive || self.readable);
        flags.set(EpollFlags::EPOLLOUT, self.writable);
        flags
    }
}

pub(crate) struct Epoll {
    epoll: epoll::Epoll,
    sockets: FxHashMap<u64, (RawFd, Interest)>,
    pub(crate) events: VecDeque<(u64, Event)>,
    pub(crate) calls: u64,
}

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        let epoll = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { epoll, sockets: FxHashMap::default(), events: VecDeque::with_capacity(2 * BATCH), calls: 0 })
    }

    /// Changes what is asked of `socket`, which must be forgotten before it is closed.
    pub(crate) fn change(&mut self, socket: BorrowedFd<'_>, token: u64, change: impl FnOnce(&mut Interest)) {
        self.sockets.entry(token).or_insert((socket.as_raw_fd(), Interest::default()));
        self.update(token, change);
    }

    pub(crate) fn forget(&mut self, token: u64) {
        self.update(token, |interest| *interest = Interest::default());
        self.sockets.remove(&token);
    }

    /// Collects events, and returns whether there are any.
    pub(crate) fn turn(&mut self) -> bool {
        let mut ready = [EpollEvent::empty(); BATCH];
        self.calls += 1;
        let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
        for event in &ready[..count] {
            let token = event.data();
            let Some(&(_, interest)) = self.sockets.get(&token) else { continue };
            let is = |flag| event.events().intersects(flag | EpollFlags::EPOLLERR | EpollFlags::EPOLLHUP);
            if is(EpollFlags::EPOLLOUT) && interest.writable {
                self.events.push_back((token, Event::Ready(Readiness::Writable)));
            }
            if is(EpollFlags::EPOLLIN) && interest.readable {
                self.events.push_back((token, Event::Ready(Readiness::Readable)));
            } else if is(EpollFlags::EPOLLIN) && interest.receive {
                self.events.push_back((token, Event::Received));
            }
        }
        !self.events.is_empty()
    }

    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    /// Changes what is asked of a socket, unless it has been forgotten.
    pub(crate) fn update(&mut self, token: u64, change: impl FnOnce(&mut Interest)) {
        let Some((fd, interest)) = self.sockets.get_mut(&token) else { return };
        let before = interest.flags();
        change(interest);
        let after = interest.flags();
        // SAFETY: a socket is forgotten before it is closed.
        let socket = unsafe { BorrowedFd::borrow_raw(*fd) };
        let mut event = EpollEvent::new(after, token);
        let result = match (before.is_empty(), after.is_empty()) {
            _ if before == after => return,
            (true, _) => self.epoll.add(socket, event),
            (_, true) => self.epoll.delete(socket),
            _ => self.epoll.modify(socket, &mut event),
        };
        self.calls += 1;
        if let Err(errno) = result {
            self.events.push_back((token, Event::Ended(Err(errno.into()))));
        }
    }
}
