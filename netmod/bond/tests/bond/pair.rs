//! Two bonds in one thread, and a check of everything that passes between them.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::time::Duration;

use fastrand::Rng;
use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Header, Netmod, Outcome, PackedFrame, Portion, Sink, Ticket};
use nemra_netmod_bond::{Bond, Tuning};
use nemra_netmod_sim::Config;

use crate::network::Network;

pub(crate) const RANKS: [Rank; 2] = [Rank(0), Rank(1)];
pub(crate) const STEP: Duration = Duration::from_millis(10);
pub(crate) const TUNING: Tuning =
    Tuning { peer_timeout: Duration::from_secs(60), window: 16 << 10, shortest_range: 256, origin: 0 };

/// Frames with this handler may be cut anywhere.
const LENT: u8 = 1;
/// What a buffer is filled with once its operation has completed, so that a late read or write shows.
const POISON: u8 = 0xdd;

/// An operation's memory, and what it must hold in the end if it is fetched into.
struct Buffer {
    memory: RawBuf,
    expected: Option<Vec<u8>>,
}

/// What one rank has been told.
#[derive(Default)]
pub(crate) struct Log {
    pub(crate) is_connected: bool,
    pub(crate) unreachable: Option<Error>,
    pub(crate) lost: Option<Error>,
    /// That was for silence.
    pub(crate) is_silent: bool,
    pub(crate) failed_operations: usize,
    /// The frames that the other rank has sent, and that have not arrived.
    awaited: VecDeque<(Header, Vec<u8>)>,
    pending: BTreeMap<u32, Buffer>,
    finished: Vec<RawBuf>,
    room: (Vec<u8>, Option<Header>),
}

impl Log {
    pub(crate) fn is_pending(&self, op: OpId) -> bool {
        self.pending.contains_key(&op.0)
    }

    pub(crate) fn awaits_frames(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(crate) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }
}

impl Sink for Log {
    fn connected(&mut self, _: Rank) {
        assert!(!std::mem::replace(&mut self.is_connected, true), "connected twice");
    }

    fn unreachable(&mut self, _: Rank, cause: Error) {
        assert!(!self.is_connected && self.unreachable.replace(cause).is_none());
    }

    fn frame(&mut self, _: Rank, header: Header, body: &[u8]) {
        assert!(self.is_connected && self.lost.is_none(), "a frame from a peer that is not connected");
        let (expected, mut bytes) = self.awaited.pop_front().expect("a frame that was never sent");
        if header.handler == LENT && body.len() < bytes.len() {
            self.awaited.push_front((expected, bytes.split_off(body.len())));
        }
        assert_eq!((header, body), (expected, &bytes[..]));
    }

    fn room(&mut self, _: Rank, header: Header) -> &mut [MaybeUninit<u8>] {
        self.room = (Vec::with_capacity(400), Some(header));
        self.room.0.spare_capacity_mut()
    }

    unsafe fn filled(&mut self, peer: Rank, len: usize) {
        let (mut body, header) = std::mem::take(&mut self.room);
        // SAFETY: the caller has written that much.
        unsafe { body.set_len(len) };
        self.frame(peer, header.unwrap(), &body);
    }

    fn completed(&mut self, op: OpId, result: Result<()>) {
        let Buffer { memory, expected } = self.pending.remove(&op.0).expect("the operation is pending");
        // SAFETY: the pair keeps the memory, and the operation has ended.
        let bytes = unsafe { memory.as_mut_slice() };
        assert!(result.is_err() || expected.is_none_or(|expected| expected == bytes), "a fetch is corrupt");
        assert!(result.is_ok() || self.lost.is_some(), "an operation has failed with its peer alive: {result:?}");
        bytes.fill(POISON);
        self.finished.push(memory);
        self.failed_operations += usize::from(result.is_err());
    }

    fn lost(&mut self, _: Rank, cause: Error) {
        assert!(self.is_connected && self.lost.replace(cause).is_none());
    }

    fn silent(&mut self, peer: Rank, cause: Error) {
        self.is_silent = true;
        if self.is_connected { self.lost(peer, cause) } else { self.unreachable(peer, cause) }
    }
}

/// An offer, as its receiver knows it.
pub(crate) struct Offered {
    pub(crate) ticket: Ticket,
    pub(crate) data: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(crate) enum Manner {
    Plain,
    Packed,
    Lent,
}

pub(crate) struct Pair {
    pub(crate) bonds: [Option<Bond>; 2],
    pub(crate) logs: [Log; 2],
    pub(crate) network: Network,
    pub(crate) random: Rng,
    /// Declared after the bonds, so that it outlives them.
    memory: Vec<Vec<u8>>,
    last_op: u32,
}

impl Pair {
    pub(crate) fn new(network: Network, tuning: Tuning, random: Rng) -> Self {
        let bonds = RANKS.map(|rank| Some(network.open(rank, tuning)));
        Self { bonds, logs: Default::default(), network, random, memory: Vec::new(), last_op: 0 }
    }

    pub(crate) fn calm(names: &[&'static str], tuning: Tuning) -> Self {
        Self::new(Network::new(2, names, |_| Config::CALM), tuning, Rng::with_seed(1))
    }

    /// Only rank 0 dials.
    pub(crate) fn connected(mut self) -> Self {
        self.dial(0);
        self.run_until(|pair| pair.logs.iter().all(|log| log.is_connected));
        self.run_for(10 * STEP);
        self
    }

    pub(crate) fn bond(&mut self, side: usize) -> &mut Bond {
        self.bonds[side].as_mut().unwrap()
    }

    pub(crate) fn dial(&mut self, side: usize) {
        let card = self.network.card(RANKS[1 - side]);
        self.bond(side).connect(RANKS[1 - side], &card).unwrap();
    }

    pub(crate) fn counter(&self, side: usize, name: &str) -> u64 {
        let bond = self.bonds[side].as_ref().unwrap();
        let all = bond.rail_counters().into_iter().map(|it| (it.name, it.value)).chain(bond.counters());
        all.filter_map(|(other, value)| (other == name).then_some(value)).reduce(|sum, value| sum + value).unwrap()
    }

    pub(crate) fn poll(&mut self, side: usize) {
        if let Some(bond) = &mut self.bonds[side] {
            bond.tick(self.network.now());
            bond.poll(&mut self.logs[side]);
        }
    }

    pub(crate) fn step(&mut self) {
        self.network.advance(STEP);
        (0..2).for_each(|side| self.poll(side));
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        (0..time.div_duration_f64(STEP) as u32).for_each(|_| self.step());
    }

    /// Returns how long it took.
    #[track_caller]
    pub(crate) fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.network.now();
        while !done(self) {
            assert!(self.network.now() - began < Duration::from_secs(200), "it hangs");
            self.step();
        }
        self.network.now() - began
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.logs.iter().all(|log| !log.awaits_frames() && !log.has_pending())
    }

    fn random_bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    fn begin(&mut self, side: usize, bytes: Vec<u8>, expected: Option<Vec<u8>>) -> (OpId, RawBuf) {
        self.memory.push(bytes);
        let memory = RawBuf::of_mut(self.memory.last_mut().unwrap());
        self.last_op += 1;
        self.logs[side].pending.insert(self.last_op, Buffer { memory, expected });
        (OpId(self.last_op), memory)
    }

    /// Sends `len` random bytes, and returns false if they are refused.
    pub(crate) fn send(&mut self, side: usize, manner: Manner, len: usize) -> bool {
        let (peer, bytes) = (RANKS[1 - side], self.random_bytes(len));
        let (header, rest) = (Header { handler: 0, word: self.random.u64(..) }, Header { handler: LENT, word: 7 });
        let (prefix, payload) = bytes.split_at(self.random.usize(..=len.min(24)));
        let (op, memory) = self.begin(side, bytes.clone(), None);
        let pack = &|room: &mut [u8]| room.copy_from_slice(payload);
        let bond = self.bond(side);
        let outcome = match manner {
            Manner::Plain => bond.try_send(peer, Frame { header, prefix, payload }, Some(op)),
            Manner::Packed => {
                bond.try_send_packed(peer, PackedFrame { header, prefix, len: payload.len(), pack }, Some(op))
            }
            // SAFETY: the pair keeps the memory, and changes it only once the operation has completed.
            Manner::Lent => unsafe { bond.try_send_zero_copy(peer, Frame::new(header, prefix), rest, memory, op) },
        };
        if outcome != Outcome::Queued {
            self.logs[side].pending.remove(&op.0);
        }
        let awaited = &mut self.logs[1 - side].awaited;
        match manner {
            _ if outcome == Outcome::Refused => return false,
            Manner::Lent => awaited.extend([(header, prefix.to_vec()), (rest, bytes)]),
            Manner::Plain | Manner::Packed => awaited.push_back((header, bytes)),
        }
        true
    }

    pub(crate) fn offer(&mut self, side: usize, len: usize) -> Offered {
        let data = self.random_bytes(len);
        let (op, memory) = self.begin(side, data.clone(), None);
        // SAFETY: the pair keeps the memory, and changes it only once the operation has completed.
        Offered { ticket: unsafe { self.bond(side).offer(RANKS[1 - side], memory, op) }, data }
    }

    pub(crate) fn fetch(&mut self, side: usize, offered: &Offered, portion: Portion, len: usize) -> OpId {
        let (op, memory) = self.begin(side, vec![0; len], Some(offered.data[portion.offset..][..len].to_vec()));
        // SAFETY: the pair keeps the memory, and reads it only once the operation has completed.
        unsafe { self.bond(side).fetch(RANKS[1 - side], offered.ticket, portion, memory, op) };
        op
    }

    /// Starts a long message from rank 0 to rank 1.
    pub(crate) fn transfer(&mut self, len: usize) -> OpId {
        let offered = self.offer(0, len);
        self.fetch(1, &offered, Portion::LAST, len)
    }

    pub(crate) fn assert_no_late_write(&self) {
        for memory in self.logs.iter().flat_map(|log| &log.finished) {
            // SAFETY: the pair keeps the memory, and its operation has ended.
            assert!(unsafe { memory.as_slice() }.iter().all(|&byte| byte == POISON), "a buffer was written too late");
        }
    }
}
