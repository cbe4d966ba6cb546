//! The netmod itself: sending, and the work that polls finish later.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use nemra_base::topology::Topology;
use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Limits, Netmod, Outcome, PackedFrame, Portion, Sink, Ticket};
use nix::libc;

use super::bulk::{Common, Offer};
use super::health::Checks;
use super::link::{Link, State, fits_inline, kind};
use super::node::Node;
use super::pair::Pair;
use super::params::Params;
use super::pool::{FRAME, LONG_FRAME, MOST_LENT, Pool};
use super::user_memory::ArenaView;
use crate::bell::Bell;
use crate::sync::Ordering;

/// Work that a call has left for the next poll.
#[derive(Default)]
pub(super) struct Deferred {
    pub(super) pending: bool,
    dialled: Vec<Rank>,
    pub(super) transferring: Vec<Rank>,
    lost: Vec<(Rank, Error)>,
    /// The rank has slept, or prepared to.
    pub(super) armed: bool,
}

impl Deferred {
    pub(super) fn has_news(&self) -> bool {
        !(self.dialled.is_empty() && self.lost.is_empty())
    }

    pub(super) fn note_transfers(&mut self, peer: Rank) {
        self.pending = true;
        if !self.transferring.contains(&peer) {
            self.transferring.push(peer);
        }
    }

    pub(super) fn note_loss(&mut self, peer: Rank, cause: Error) {
        self.pending = true;
        self.lost.push((peer, cause));
    }
}

/// The shared-memory transport of one rank.
pub struct Shm {
    /// By rank; absent until either side first turns to the other.
    pub(super) links: Vec<Option<Box<Link>>>,
    /// By rank: whether shared memory reaches it.
    is_reached: Vec<bool>,
    pub(super) watched: Vec<Rank>,
    pub(super) bell: Bell<'static>,
    pub(super) deferred: Deferred,
    pub(super) common: Common,
    /// The peers that the sink has heard of.
    pub(super) in_use: Vec<Rank>,
    pub(super) passed_over: u32,
    /// Every member can use `membarrier`. Otherwise no ring is watched, and every send fences.
    pub(super) light_fences: bool,
    /// How often a direct receive looks for its frame.
    pub(super) looks: u32,
    /// Whether the program's memory may lie in the arena.
    pub(super) shares_user_memory: bool,
    eager: usize,
    surplus: u32,
    pub(super) checks: Checks,
    pub(super) sleeps: u64,
    /// Last, because the fields above point into its mapping.
    pub(super) node: Node,
}

#[inline(always)]
pub(super) fn link(links: &mut [Option<Box<Link>>], peer: Rank) -> &mut Link {
    links[peer.index()].as_deref_mut().expect("the peer is connected")
}

impl Shm {
    /// Opens the transport. It reaches this rank, and the node's others if both have selected `shm`.
    pub fn open(node: Node, params: &Params) -> Self {
        let mut is_reached = vec![false; node.ranks().last().map_or(0, |rank| rank.index() + 1)];
        for (index, member) in node.members.iter().enumerate() {
            is_reached[member.rank as usize] =
                index == node.me || (member.uses_shm & node.members[node.me].uses_shm) != 0;
        }
        if params.shm_single_copy && node.members.len() > 1 {
            // Under Yama, this lets the launcher's other children copy. Without Yama it fails, and is not needed.
            // SAFETY: the call takes no pointers.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
        }
        let me = Rank(node.members[node.me].rank);
        let mut shm = Self {
            links: is_reached.iter().map(|_| None).collect(),
            is_reached,
            watched: Vec::new(),
            bell: node.directory.bell(node.me),
            deferred: Deferred::default(),
            common: Common {
                pool: Pool::new(&node),
                offers: slab::Slab::new(),
                completions: Vec::new(),
                single_copy: params.shm_single_copy,
                arena_view: ArenaView::new(node.arena.clone()),
                least_uncached: Topology::default().cache_bytes(3, 0).map_or(usize::MAX, |bytes| bytes / 4),
                busy_links: 0,
                iovecs: Vec::with_capacity(1),
                bytes_copied_once: 0,
                bytes_streamed: 0,
            },
            in_use: Vec::new(),
            passed_over: 0,
            light_fences: node.members.iter().all(|member| member.light_fences != 0),
            looks: 0,
            shares_user_memory: params.shm_single_copy,
            eager: params.shm_eager.0,
            surplus: node.surplus(),
            checks: Checks::default(),
            sleeps: 0,
            node,
        };
        // A rank must never find later that it cannot reach itself.
        if let Err(cause) = shm.open_link(me) {
            shm.deferred.note_loss(me, cause);
        }
        shm
    }

    #[inline]
    pub(super) fn has_more_ranks_awake_than_cpus(&self) -> bool {
        self.surplus != 0 && self.bell.sleepers.load(Ordering::Relaxed) < self.surplus
    }

    pub(super) fn shares_memory_with(&self, peer: Rank) -> bool {
        self.is_reached.get(peer.index()) == Some(&true)
    }

    /// Makes sure that a peer that is reached has a link. After an error, the link leads nowhere and must be cut off.
    pub(super) fn open_link(&mut self, peer: Rank) -> Result<()> {
        if self.links[peer.index()].is_some() {
            return Ok(());
        }
        let member = self.node.member(peer).expect("the peer is local");
        let (pair, result) = match Pair::open(&self.node, member) {
            Ok(pair) => (pair, Ok(())),
            Err(cause) => (Pair::stand_in(), Err(cause)),
        };
        self.links[peer.index()] = Some(Box::new(Link::new(&self.node, member, pair)));
        result
    }

    /// Sends a frame to a peer that is connected and not lost, or returns false if there is no room.
    #[inline(always)]
    pub(super) fn push_frame(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        if fits_inline(&frame) {
            return link(&mut self.links, peer).push_inline(&self.node, kind::INLINE, frame);
        }
        // A new frame, so that the branch above need not lay one out in memory.
        self.push_pooled(peer, Frame { header: frame.header, prefix: frame.prefix, payload: frame.payload })
    }

    #[inline(always)]
    fn push_pooled(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        if self.common.pool.is_low() {
            self.refill_pool();
        }
        link(&mut self.links, peer).push_pooled(&self.node, &mut self.common.pool, kind::POOLED, frame, MOST_LENT)
    }

    #[cold]
    fn refill_pool(&mut self) {
        self.links.iter_mut().flatten().for_each(|link| link.reclaim(&mut self.common.pool));
        self.common.pool.top_up();
    }

    pub(super) fn run_deferred<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        if std::mem::take(&mut self.deferred.armed) {
            self.wake_up();
        }
        let mut moved = self.deferred.has_news();
        while let Some(peer) = self.deferred.dialled.pop() {
            self.announce(peer, sink);
        }
        while let Some((peer, cause)) = self.deferred.lost.pop() {
            if self.announce(peer, sink) {
                while self.drain(peer, sink, || ()) {}
                self.cut_off(peer, cause.clone());
                sink.lost(peer, cause);
            }
        }
        if !self.deferred.transferring.is_empty() && self.common.pool.is_low() {
            self.refill_pool();
        }
        self.common.busy_links = self.deferred.transferring.len();
        self.deferred.transferring.retain(|&peer| {
            let link = link(&mut self.links, peer);
            moved |= match &link.state {
                State::Down(cause) => link.fail_transfers(&self.node, &mut self.common, &cause.clone()),
                _ => link.advance(&self.node, &mut self.common),
            };
            link.bulk.has_work()
        });
        moved |= !self.common.completions.is_empty();
        self.common.completions.drain(..).for_each(|(op, result)| sink.completed(op, result));
        self.deferred.pending = !self.deferred.transferring.is_empty();
        moved
    }
}

impl Netmod for Shm {
    fn name(&self) -> &'static str {
        "shm"
    }

    fn limits(&self) -> Limits {
        Limits { frame: FRAME, eager: self.eager }
    }

    /// Empty: the meeting at start-up has told each rank all that it needs.
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: Rank, _card: &[u8]) -> Result<()> {
        if !self.shares_memory_with(peer) {
            return Err(Error::peer_failed(peer, "shares no memory with this rank"));
        }
        if let Err(cause) = self.open_link(peer) {
            // The peer finds the reason when it answers.
            link(&mut self.links, peer).ring_bell(&self.node);
            self.cut_off(peer, cause);
        }
        let link = link(&mut self.links, peer);
        match &link.state {
            State::Down(cause) => return Err(cause.clone()),
            State::Unused => {
                link.ring_bell(&self.node);
                self.deferred.dialled.push(peer);
            }
            State::Up => {}
        }
        self.deferred.pending = true;
        Ok(())
    }

    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, _op: Option<OpId>) -> Outcome {
        if !link(&mut self.links, peer).is_down() && self.push_frame(peer, frame) {
            Outcome::Sent
        } else {
            Outcome::Refused
        }
    }

    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, _op: Option<OpId>) -> Outcome {
        if self.common.pool.is_low() {
            self.refill_pool();
        }
        let link = link(&mut self.links, peer);
        if !link.is_down() && link.push_packed(&self.node, &mut self.common.pool, frame) {
            Outcome::Sent
        } else {
            Outcome::Refused
        }
    }

    /// A message's last frames stay short, since its receiver has yet to copy them when the sender is done.
    fn frame_for(&self, rest: usize) -> usize {
        if rest >= LONG_FRAME + LONG_FRAME / 2 { LONG_FRAME } else { FRAME }
    }

    fn longest_packed(&self) -> usize {
        LONG_FRAME
    }

    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket {
        if let State::Down(cause) = &link(&mut self.links, peer).state {
            self.common.completions.push((op, Err(cause.clone())));
            self.deferred.pending = true;
            return Ticket::default();
        }
        [self.common.offers.insert(Offer { peer, memory: from, op }) as u64, self.node.address_for_peers(from), 0, 0]
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        link(&mut self.links, peer).bulk.add_fetch(ticket, portion, into, op);
        self.deferred.note_transfers(peer);
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.deliver(sink)
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.check_health(now)
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.prepare_to_sleep()
    }

    fn close_peer(&mut self, peer: Rank) {
        if !self.shares_memory_with(peer) {
            return;
        }
        // The peer learns of it from the ring, or else from the failure to get one.
        _ = self.open_link(peer);
        if !link(&mut self.links, peer).is_down() {
            self.cut_off(peer, Error::peer_failed(peer, "was cut off"));
        }
    }

    fn describe(&self) -> Vec<String> {
        let copy = if self.common.single_copy { "single copy" } else { "two copies" };
        vec![format!("{copy} for large messages"), format!("tuned for {} processors", self.node.tuning.name)]
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Common { bytes_copied_once, bytes_streamed, .. } = self.common;
        vec![("bytes_copied_once", bytes_copied_once), ("bytes_streamed", bytes_streamed), ("sleeps", self.sleeps)]
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        for link in self.links.iter().flatten() {
            // Closing an unused ring would only touch its page.
            if !matches!(link.state, State::Unused) || link.outgoing.position() != 0 {
                link.outgoing.close();
            }
            while link.bulk.revoke(&self.node, link.member) {
                std::thread::yield_now();
            }
        }
    }
}
