//! The trait that every netmod implements, and its contract.

use std::any::Any;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{Frame, Header, PackedFrame, Rma};
use nemra_base::{Copier, Error, OpId, Rank, RawBuf, Result};

/// The sizes that suit a netmod. They do not change once it is open.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest frame body: at least 1,024 bytes. Only the sender goes by it.
    pub frame: usize,
    /// The longest message that is better sent in frames than offered and fetched.
    pub eager: usize,
}

/// What became of a frame. Unless refused, it has been copied: the caller's memory is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// It has left, and arrives even if this rank makes no further call.
    Sent,
    /// It is held, to leave with others. Its operation, if it has one, completes once it has left.
    Queued,
    /// There is no room now, or the peer is lost. Nothing has changed.
    Refused,
}

/// A netmod's description of an offer. The channel carries it to the peer unread.
pub type Ticket = [u64; 4];

/// Where in an offer a fetch begins, and whether others follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portion {
    /// The bytes that it passes over.
    pub offset: usize,
    /// It ends the offer. All other fetches of that must have completed.
    pub is_last: bool,
}

impl Portion {
    /// From the start, and the last.
    pub const LAST: Self = Self { offset: 0, is_last: true };

    /// One that leaves the offer open.
    pub fn at(offset: usize) -> Self {
        Self { offset, is_last: false }
    }
}

/// Receives a netmod's events, during [`Netmod::poll`] only.
pub trait Sink {
    /// Frames can now go to and come from `peer`, whichever side dialled. Reported once.
    fn connected(&mut self, peer: Rank);

    /// A dial has failed for good. The peer's own dial may still connect the two.
    fn unreachable(&mut self, peer: Rank, cause: Error);

    /// A frame has arrived. Its body has no particular alignment.
    fn frame(&mut self, peer: Rank, header: Header, body: &[u8]);

    /// Like `frame`, for a body in memory that another CPU has just written. `copier` is the fastest for it.
    fn shared_frame(&mut self, peer: Rank, header: Header, body: &[u8], _copier: Copier) {
        self.frame(peer, header, body);
    }

    /// Where the sink would copy the body of a next frame with this header from `peer`, as far as it knows. A netmod
    /// may put zero-copy data there, and call `filled` in place of `frame`.
    fn room(&mut self, _peer: Rank, _header: Header) -> &mut [MaybeUninit<u8>] {
        &mut []
    }

    /// Stands for a frame of `len` bytes, which are in their `room`.
    ///
    /// # Safety
    /// The last call was to `room` for this peer, and that many bytes of it have been written.
    unsafe fn filled(&mut self, _peer: Rank, _len: usize) {}

    /// Whether the last frame has ended the last wait that the sink knows of. If so, later frames are better left
    /// for the next poll: by then their receives may be posted, which saves a copy. A netmod need not ask.
    fn has_enough(&mut self) -> bool {
        false
    }

    /// Whether a peer is about to be closed, so that this poll must not put off reading what has arrived.
    fn must_drain(&self) -> bool {
        false
    }

    /// An operation has ended, and nobody can touch its memory any more.
    fn completed(&mut self, op: OpId, result: Result<()>);

    /// A connected peer has died, closed or broken the protocol. Reported once, after its last frame.
    fn lost(&mut self, peer: Rank, cause: Error);

    /// A connection or a dial of a [`Rail`](crate::Rail) has ended, and the peer may well be alive. To a sink that
    /// cannot replay frames, the peer is lost all the same.
    fn broken(&mut self, peer: Rank, cause: Error) {
        self.lost(peer, cause);
    }

    /// In place of `lost` or `unreachable`: every path to `peer` has been silent for too long, or it has cut this rank
    /// off. Nothing says that it is dead, and other ranks may still reach it.
    fn silent(&mut self, peer: Rank, cause: Error) {
        self.lost(peer, cause);
    }
}

/// A way to move data between the ranks of one job.
///
/// # The contract
///
/// 1. **No call blocks**, and nothing need advance outside calls.
/// 2. **Frames are reliable and in order** per peer. Bulk transfers may end in any order.
/// 3. **A peer is connected before it is used.** The sends, `offer`, `fetch` and `watch` name only peers that
///    [`Sink::connected`] has reported. A netmod admits any rank that proves the job key, even without its card,
///    and two ranks that dial each other at once get one connection.
/// 4. **Every accepted operation completes exactly once**, also when the peer is lost or closed before or after
///    the call, and only when nobody can touch its memory any more. Dropping the netmod gives the same fence
///    once the drop has returned: the drop itself may still touch the memory.
/// 5. **A receiver always drains**: frames never wait for a fetch, nor a fetch for another offer to be fetched.
///    Offers are cheap: a million may be open, and be fetched in any order.
/// 6. **Only the kernel or the adapter says that a peer is dead.** A peer that makes no call for minutes, even
///    before its first, is alive. One that drops its netmod is lost, like one that is killed.
/// 7. **A peer's bytes are checked.** A malformed frame or ticket loses that peer, and harms nothing else.
/// 8. **Once warm, small frames allocate nothing**, and an idle poll makes no system call where the kernel allows that.
/// 9. **The program's own system calls are never interrupted**, also after the netmod is dropped.
/// 10. **Its state is its own**, so that another thread can call it: see [`lend`](Self::lend) and
///     [`Setup::serialized`](crate::Setup::serialized).
pub trait Netmod: Any {
    /// The name that users select it by.
    fn name(&self) -> &'static str;

    /// The sizes that suit it.
    fn limits(&self) -> Limits;

    /// In a netmod that is made of others, the one that now carries the frames to `peer`. Its eager size and its
    /// `zero_copy_lengths` then hold for that peer.
    fn carrier(&self, _peer: Rank) -> Option<&dyn Netmod> {
        None
    }

    /// How to reach this rank. The bootstrap carries it to the peers.
    fn card(&self) -> Vec<u8>;

    /// Starts to dial `peer`, unless it is connected or being dialled.
    ///
    /// `connected` or `unreachable` follows, unless the card alone shows that the dial cannot work.
    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<()>;

    /// Asks for `lost` to be reported when `peer` dies, even if there is no traffic.
    ///
    /// For a peer that is being dialled, it says that there is reason to doubt: a dial that nothing answers should end.
    fn watch(&mut self, _peer: Rank) {}

    /// Sends a frame whose body is at most [`Limits::frame`] long.
    ///
    /// The first frame to a peer since the last `poll` or `flush` is `Sent` if there is room. Later ones may
    /// be queued. `op` is completed only if the outcome is [`Outcome::Queued`].
    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, op: Option<OpId>) -> Outcome;

    /// Like `try_send`, with a body of at most `longest_packed`. Its payload is packed only if it is not refused.
    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, op: Option<OpId>) -> Outcome;

    /// The length that suits the next frame of a message that has `rest` bytes to go. It is at least [`Limits::frame`],
    /// and `try_send` takes it.
    fn frame_for(&self, _rest: usize) -> usize {
        self.limits().frame
    }

    /// The length that suits the frames of a long run of packed data. It is at least [`Limits::frame`].
    fn longest_packed(&self) -> usize {
        self.limits().frame
    }

    /// The lengths for which `try_send_zero_copy` is better than frames. They do not change, and do not include zero.
    fn zero_copy_lengths(&self) -> Range<usize> {
        0..0
    }

    /// Like `try_send` of `lead`, and then of `data` without a copy. That arrives as frames with the header `rest`,
    /// cut anywhere. Its length must be within `zero_copy_lengths`.
    ///
    /// # Safety
    /// If the outcome is [`Outcome::Queued`], `data` must stay readable and unchanged until `op` completes or the
    /// netmod is dropped. In any case it must be so during the call.
    unsafe fn try_send_zero_copy(
        &mut self,
        _peer: Rank,
        _lead: Frame<'_>,
        _rest: Header,
        _data: RawBuf,
        _op: OpId,
    ) -> Outcome {
        Outcome::Refused
    }

    /// Pushes out queued frames, as far as there is room. `poll` does so too.
    fn flush(&mut self) {}

    /// Lets `peer` fetch `from`. `op` completes with the last fetch.
    ///
    /// # Safety
    /// `from` must stay readable and unchanged until `op` completes or the netmod is dropped.
    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket;

    /// Takes `into.len()` bytes of an offer, which may be none. Many fetches of one offer may be under way, of any ranges.
    ///
    /// Once the last has completed, the offer completes too without a further call on this side, room permitting.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until `op` completes or the netmod is dropped.
    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId);

    /// Does a bounded amount of work and reports its events. Returns whether anything moved.
    fn poll(&mut self, sink: &mut dyn Sink) -> bool;

    /// Runs timers, and returns when it next wants to. Called before every sleep and now and then while busy,
    /// but perhaps not for minutes while the rank computes.
    fn tick(&mut self, _now: Instant) -> Option<Instant> {
        None
    }

    /// Prepares for a sleep: the descriptor turns readable when `poll` has work, or a refused frame has room.
    ///
    /// `None` means that this is so already. A `poll` follows in either case. The descriptor stays open until the netmod
    /// is dropped.
    fn arm(&mut self) -> Option<BorrowedFd<'_>>;

    /// Says whether the calls from now on come from a helper thread, and not from the one that opened it. That one makes
    /// none meanwhile, and takes it back before it drops it.
    fn lend(&mut self, _is_lent: bool) {}

    /// Whether all frames would arrive if it were dropped now. If not, it sees to it that polls make this so soon.
    ///
    /// Only a netmod that replays frames need say no.
    fn confirm_frames(&mut self) -> bool {
        true
    }

    /// Cuts `peer` off for good. Its operations fail, no other event names it, and it finds this rank lost.
    fn close_peer(&mut self, peer: Rank);

    /// Remote memory in hardware. Without it, the channel emulates remote memory with frames.
    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }

    /// The devices, addresses and modes in use, a short line each.
    fn describe(&self) -> Vec<String>;

    /// What it has done so far, by name.
    fn counters(&self) -> Vec<(&'static str, u64)>;
}

/// The most netmods that a rank sleeps on: the local one, and a bond of all others.
pub const MOST_TRANSPORTS: usize = 2;

/// Sleeps until one of the descriptors from [`Netmod::arm`] is readable, a signal comes, or `limit` has passed. There
/// may be one more of the caller's own.
pub fn sleep_on<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>, limit: Duration) {
    let mut descriptors = descriptors.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let Some(first) = descriptors.next() else { return std::thread::sleep(limit) };
    // On the stack, since a rank that sleeps between small messages must not allocate either.
    let mut set: [PollFd<'_>; MOST_TRANSPORTS + 1] = std::array::from_fn(|_| first.clone());
    let mut count = 1;
    for descriptor in descriptors {
        set[count] = descriptor;
        count += 1;
    }
    // Whatever ends the sleep, the caller polls again.
    let _ = ppoll(&mut set[..count], Some(limit.into()), None);
}
