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

/// Counts the breaks between two ranks, and so names the connection that they have, or would make.
pub(crate) type Epoch = u64;

pub(crate) enum Packet {
    Dial(Epoch),
    /// Answers a dial on behalf of a rank that is gone, as its kernel would.
    Reject,
    Accept(Epoch),
    /// A rank's own kernel gives up the connection or dial of this epoch, or of an earlier one.
    Break(Epoch),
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

impl Packet {
    fn data_len(&self) -> usize {
        match self {
            Self::Frame(_, bytes) | Self::ZeroCopy(_, bytes) | Self::Data { bytes, .. } => bytes.len(),
            _ => 0,
        }
    }
}

/// The way between two ranks.
#[derive(Default)]
struct Path {
    epoch: Epoch,
    is_down: bool,
    is_stalled: bool,
}

fn pair(one: Rank, other: Rank) -> (Rank, Rank) {
    (one.min(other), one.max(other))
}

#[derive(Default)]
struct Port {
    /// Ordered by sender, so that a seed always gives the same run. No queue in it is empty.
    inbox: BTreeMap<Rank, VecDeque<Packet>>,
    gone: bool,
    sleeper: Option<Arc<EventFd>>,
    /// How many more bytes may reach it for now, if the fabric has a speed.
    ration: Option<usize>,
}

pub(crate) struct Wire {
    pub(crate) config: Config,
    random: fastrand::Rng,
    ports: BTreeMap<Rank, Port>,
    cuts: BTreeSet<(Rank, Rank)>,
    paths: BTreeMap<(Rank, Rank), Path>,
    /// The breaks that a rank has yet to notice: the rank, its peer, and the epoch.
    unnoticed: Vec<(Rank, Rank, Epoch)>,
    /// It stands for shared memory, where the next poll sees a dial. A shutdown relies on that: the dialler does not
    /// wait for an answer, so nothing else would keep its peer from leaving.
    pub(crate) is_memory: bool,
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
            paths: BTreeMap::new(),
            unnoticed: Vec::new(),
            is_memory: false,
            shared: Vec::new(),
        })))
    }

    /// Makes dials between two ranks fail.
    pub fn cut(&self, one: Rank, other: Rank) {
        self.wire().cuts.extend([(one, other), (other, one)]);
    }

    /// Breaks the connection between two ranks, and loses what is in flight from some point on. Only the first of them
    /// notices at once.
    pub fn snap(&self, one: Rank, other: Rank) {
        self.wire().snap(one, other);
    }

    /// Like `snap`, and no dial between the two is answered until `mend`.
    pub fn fail(&self, one: Rank, other: Rank) {
        let mut wire = self.wire();
        wire.snap(one, other);
        wire.path(one, other).is_down = true;
    }

    /// Holds back all packets between two ranks until `mend` or a break.
    pub fn stall(&self, one: Rank, other: Rank) {
        let mut wire = self.wire();
        let path = wire.path(one, other);
        path.is_stalled = !path.is_down;
    }

    /// Undoes `fail` and `stall`.
    pub fn mend(&self, one: Rank, other: Rank) {
        let mut wire = self.wire();
        let path = wire.path(one, other);
        (path.is_down, path.is_stalled) = (false, false);
        [one, other].into_iter().for_each(|rank| wire.wake(rank));
    }

    /// Lets all ranks notice the breaks that they have missed, as their kernels' time-outs would.
    pub fn time_out(&self) {
        let mut wire = self.wire();
        for (rank, peer, epoch) in std::mem::take(&mut wire.unnoticed) {
            wire.deliver(peer, rank, Packet::Break(epoch));
        }
    }

    /// Gives the fabric a speed: `bytes` more may reach each rank until the next call. An idle rank saves none up.
    pub fn carry(&self, bytes: usize) {
        for port in self.wire().ports.values_mut() {
            port.ration = Some(if port.inbox.is_empty() { 0 } else { port.ration.unwrap_or(0) + bytes });
        }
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

    fn path(&mut self, one: Rank, other: Rank) -> &mut Path {
        self.paths.entry(pair(one, other)).or_default()
    }

    pub(crate) fn epoch(&mut self, one: Rank, other: Rank) -> Epoch {
        self.path(one, other).epoch
    }

    /// Starts a dial, and returns the epoch of the connection that it would make.
    pub(crate) fn dial(&mut self, from: Rank, to: Rank) -> Epoch {
        let &mut Path { epoch, is_down, .. } = self.path(from, to);
        if is_down {
            self.deliver(to, from, Packet::Break(epoch));
        } else if self.port(to).gone || self.cuts.contains(&(from, to)) {
            self.deliver(to, from, Packet::Reject);
        } else {
            self.deliver(from, to, Packet::Dial(epoch));
        }
        epoch
    }

    /// Sends on the connection of `epoch`. If that has broken, the packet is lost.
    pub(crate) fn push(&mut self, from: Rank, to: Rank, epoch: Epoch, packet: Packet) {
        let path = self.path(from, to);
        if path.epoch == epoch && !path.is_down && !self.cuts.contains(&(from, to)) {
            self.deliver(from, to, packet);
        }
    }

    fn deliver(&mut self, from: Rank, to: Rank, packet: Packet) {
        if !self.port(to).gone {
            self.port(to).inbox.entry(from).or_default().push_back(packet);
            self.wake(to);
        }
    }

    pub(crate) fn snap(&mut self, one: Rank, other: Rank) {
        for (from, to) in [(one, other), (other, one)] {
            if let Some(mut queue) = self.port(to).inbox.remove(&from) {
                queue.truncate(self.random.usize(..=queue.len()));
                queue.into_iter().for_each(|packet| self.deliver(from, to, packet));
            }
        }
        let path = self.path(one, other);
        let epoch = path.epoch;
        (path.epoch, path.is_stalled) = (epoch + 1, false);
        self.deliver(other, one, Packet::Break(epoch));
        self.unnoticed.push((other, one, epoch));
        // It may be waiting for room.
        self.wake(other);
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
        let senders: Vec<_> = self.port(rank).inbox.keys().copied().collect();
        senders.into_iter().any(|sender| !self.path(rank, sender).is_stalled)
    }

    /// Whether `packet` may reach `rank` now. If so, it is taken from the ration.
    fn lets_through(&mut self, rank: Rank, packet: &Packet) -> bool {
        if self.delays() && !(self.is_memory && matches!(packet, Packet::Dial(_))) {
            return false;
        }
        let Some(ration) = &mut self.port(rank).ration else { return true };
        ration.checked_sub(packet.data_len()).inspect(|left| *ration = *left).is_some()
    }

    /// The packets that reach `rank` now: each sender's in order, and the senders shuffled.
    pub(crate) fn take(&mut self, rank: Rank) -> Vec<(Rank, Packet)> {
        let mut inbox = std::mem::take(&mut self.port(rank).inbox);
        let mut queues: Vec<_> = inbox.iter_mut().collect();
        self.random.shuffle(&mut queues);
        let mut arrived = Vec::new();
        for (&sender, queue) in queues {
            if self.path(rank, sender).is_stalled {
                continue;
            }
            while let Some(packet) = queue.pop_front_if(|packet| self.lets_through(rank, packet)) {
                arrived.push((sender, packet));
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
            if queue.iter().any(|packet| matches!(packet, Packet::Dial(_))) {
                self.deliver(rank, sender, Packet::Reject);
            }
        }
    }
}
