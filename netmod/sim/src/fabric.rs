//! The simulated wire: what a driver would be to a real netmod.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use nemra_base::Rank;
use nemra_netmod::{Header, Limits, Portion};
use nix::sys::eventfd::EventFd;

/// How a fabric behaves.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Decides every delay and refusal.
    pub seed: u64,
    /// The chance, below 1, that a packet is left for a later poll.
    pub delay: f32,
    /// The chance, below 1, that a frame is refused although there is room.
    pub refusal: f32,
    /// How many packets one rank may have in flight to another before frames are refused.
    pub capacity: usize,
    /// What the netmods report.
    pub limits: Limits,
}

impl Config {
    /// No delays and no needless refusals.
    pub const CALM: Self =
        Self { seed: 0, delay: 0.0, refusal: 0.0, capacity: 256, limits: Limits { frame: 1024, eager: 4096 } };

    /// Many delays and refusals, and little room.
    pub fn stormy(seed: u64) -> Self {
        Self { seed, delay: 0.4, refusal: 0.2, capacity: 4, ..Self::CALM }
    }
}

pub(crate) enum Packet {
    Dial,
    /// Answers a dial on behalf of a rank that is gone, as its kernel would.
    Reject,
    Accept,
    Frame(Header, Vec<u8>),
    ZeroCopy(Header, Vec<u8>),
    Fetch {
        offer: u64,
        fetch: u64,
        portion: Portion,
        len: usize,
    },
    Data {
        fetch: u64,
        bytes: Vec<u8>,
    },
    Hangup,
}

#[derive(Default)]
struct Port {
    /// Ordered by sender, so that a seed always gives the same run. No queue in it is empty.
    inbox: BTreeMap<Rank, VecDeque<Packet>>,
    gone: bool,
    sleeper: Option<Arc<EventFd>>,
}

pub(crate) struct Wire {
    pub(crate) config: Config,
    random: fastrand::Rng,
    ports: BTreeMap<Rank, Port>,
    cuts: BTreeSet<(Rank, Rank)>,
    /// The memory that ranks share, in the order of its allocation.
    pub(crate) shared: Vec<Weak<[Line]>>,
}

/// A cache line that several ranks may write.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Line(#[expect(dead_code, reason = "used through pointers")] [AtomicU64; 8]);

/// The network that a job's [`Sim`](crate::Sim) netmods share.
#[derive(Clone)]
pub struct Fabric(Arc<Mutex<Wire>>);

impl Fabric {
    /// A fabric with no ranks on it yet.
    pub fn new(config: Config) -> Self {
        let random = fastrand::Rng::with_seed(config.seed);
        Self(Arc::new(Mutex::new(Wire {
            config,
            random,
            ports: BTreeMap::new(),
            cuts: BTreeSet::new(),
            shared: Vec::new(),
        })))
    }

    /// Makes dials between two ranks fail.
    pub fn cut(&self, one: Rank, other: Rank) {
        self.wire().cuts.extend([(one, other), (other, one)]);
    }

    /// Whether no packet is in flight.
    pub fn is_quiet(&self) -> bool {
        self.wire().ports.values().all(|port| port.inbox.is_empty())
    }

    pub(crate) fn wire(&self) -> MutexGuard<'_, Wire> {
        // A failed test must not fail again while its netmods are dropped.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wire {
    fn port(&mut self, rank: Rank) -> &mut Port {
        self.ports.entry(rank).or_default()
    }

    fn wake(&mut self, rank: Rank) {
        if let Some(sleeper) = self.port(rank).sleeper.take() {
            sleeper.write(1).expect("an eventfd takes a count");
        }
    }

    pub(crate) fn push(&mut self, from: Rank, to: Rank, packet: Packet) {
        if !self.port(to).gone && !self.cuts.contains(&(from, to)) {
            self.deliver(from, to, packet);
        } else if let Packet::Dial = packet {
            self.deliver(to, from, Packet::Reject);
        }
    }

    fn deliver(&mut self, from: Rank, to: Rank, packet: Packet) {
        self.port(to).inbox.entry(from).or_default().push_back(packet);
        self.wake(to);
    }

    pub(crate) fn has_room(&mut self, from: Rank, to: Rank) -> bool {
        self.port(to).inbox.get(&from).map_or(0, VecDeque::len) < self.config.capacity
    }

    pub(crate) fn refuses(&mut self) -> bool {
        self.random.f32() < self.config.refusal
    }

    pub(crate) fn delays(&mut self) -> bool {
        self.random.f32() < self.config.delay
    }

    pub(crate) fn has_packets(&mut self, rank: Rank) -> bool {
        !self.port(rank).inbox.is_empty()
    }

    /// The packets that reach `rank` now: each sender's in order, and the senders shuffled.
    pub(crate) fn take(&mut self, rank: Rank) -> Vec<(Rank, Packet)> {
        let mut inbox = std::mem::take(&mut self.port(rank).inbox);
        let mut queues: Vec<_> = inbox.iter_mut().collect();
        self.random.shuffle(&mut queues);
        let mut arrived = Vec::new();
        for (&sender, queue) in queues {
            while !queue.is_empty() && !self.delays() {
                arrived.extend(queue.pop_front().map(|packet| (sender, packet)));
            }
            // It may be waiting for room.
            self.wake(sender);
        }
        inbox.retain(|_, queue| !queue.is_empty());
        self.port(rank).inbox = inbox;
        arrived
    }

    /// Shows the next packet from `from` to `take`, if it is a frame and is not delayed. It is removed if `take` returns
    /// something.
    pub(crate) fn take_frame<R>(
        &mut self,
        rank: Rank,
        from: Rank,
        take: impl FnOnce(Header, &[u8]) -> Option<R>,
    ) -> Option<R> {
        let is_delayed = self.delays();
        let inbox = &mut self.port(rank).inbox;
        let queue = inbox.get_mut(&from).filter(|_| !is_delayed)?;
        let Packet::Frame(header, body) = queue.front()? else { return None };
        let taken = take(*header, body)?;
        queue.pop_front();
        if queue.is_empty() {
            inbox.remove(&from);
        }
        self.wake(from);
        Some(taken)
    }

    pub(crate) fn wake_through(&mut self, rank: Rank, sleeper: Arc<EventFd>) {
        self.port(rank).sleeper = Some(sleeper);
    }

    /// Takes `rank` off the fabric, and answers the dials that it never saw.
    pub(crate) fn leave(&mut self, rank: Rank) {
        self.port(rank).gone = true;
        for (sender, queue) in std::mem::take(&mut self.port(rank).inbox) {
            if queue.iter().any(|packet| matches!(packet, Packet::Dial)) {
                self.push(rank, sender, Packet::Reject);
            }
        }
    }
}
