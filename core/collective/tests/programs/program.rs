//! Runs one random program, to its shutdown, and records what happened.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nemra_base::{Error, OpId, Rank, RawBuf, Result, Settings};
use nemra_channel::{
    Action, Channel, Context, DONE, Directory, Guards, Key, Params, Segment, Source, Status, Traffic, Transports,
    Update, What,
};
use nemra_collective::{Collective, Engine, Pace, Reducer, Team, TeamId};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Limits, Local, Netmod, SharedMemory};
use nemra_netmod_bond::Tuning;
use nemra_netmod_sim::{Config, Fabric, Sim, SimLocal};
use nemra_reduce::{Op, Scalar};

use crate::model::{Computed, Outcome, Received, Record, Sent};
use crate::network::Network;

const CONTEXTS: [Context; 2] = [Context(0), Context(2)];
const COLLECTIVES: Context = Context(1);
/// One frame, several, and an offer.
const LENGTHS: [usize; 5] = [8, 8, 100, 1500, 2500];
const LONGEST: usize = 2500;
/// Each rank writes its own stripe of every segment, after rank 0's counter. It has twice the room, for gaps.
const STRIPE: usize = 1500;
const PING: u8 = 0;
const PONG: u8 = 1;
const PARTING: u8 = 2;
/// So small that the programs fill the window, stripe their messages and wrap the positions.
const TUNING: Tuning =
    Tuning { peer_timeout: Duration::from_secs(60), window: 4 << 10, shortest_range: 256, origin: u64::MAX - 2000 };

/// What joins the nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Links {
    /// One netmod that never fails.
    Netmod,
    /// A bond, whose rails break, stall and return.
    Rails,
}

struct Cards(Option<Network>);

impl Directory for Cards {
    fn card(&mut self, peer: Rank) -> Result<Vec<u8>> {
        Ok(self.0.as_ref().map_or(peer.0.to_le_bytes().to_vec(), |network| network.card(peer)))
    }
}

/// Which entry of the record an operation belongs to.
#[derive(Clone, Copy)]
enum Entry {
    Send(usize),
    Receive(usize),
    Computed(usize),
}

struct Process {
    channel: Channel<SimLocal>,
    engine: Engine,
    team: TeamId,
    segment: Segment,
    pending: Vec<(OpId, Entry)>,
    collectives: usize,
    /// By peer: what this rank last put in its stripe there, and the active messages that it has sent.
    stripes: Vec<Vec<u8>>,
    pings: Vec<u64>,
    pongs: Rc<RefCell<Vec<Vec<u64>>>>,
}

/// Its buffers outlive its processes.
struct Simulation {
    processes: Vec<Option<Process>>,
    /// The memory that messages really leave from and arrive in, and that of segments.
    copies: Vec<Vec<u8>>,
    /// Where each receive has its bytes.
    buffers: BTreeMap<usize, Data>,
    record: Record,
    /// Two networks, and the shared memory of all nodes.
    fabrics: [Fabric; 2],
    /// If there is one, it replaces the two networks.
    network: Option<Network>,
    random: Rng,
    now: Instant,
}

pub(crate) fn run(seed: u64, links: Links) -> Record {
    let mut simulation = Simulation::new(seed, links);
    let steps = simulation.random.usize(10..120);
    let death = simulation.random.usize(0..3 * steps);
    for step in 0..steps {
        let rank = simulation.any_rank();
        if step == death {
            simulation.record.dead = Some(rank);
            simulation.processes[rank.index()] = None;
        } else if simulation.processes[rank.index()].is_some() {
            simulation.act(rank);
        }
        simulation.disturb_if(true);
    }
    simulation.disturb_if(false);
    simulation.conclude();
    simulation.shut_down();
    simulation.record
}

/// `len` bytes in an order that depends on `kind`, which fill as many. It is an even number.
fn shuffled(len: usize, kind: u64) -> DataLayout {
    let block = |len| DataLayout::contiguous(len).unwrap();
    match kind % 4 {
        0 | 1 => Some(block(len)),
        2 => block(1).repeated(2, len as isize / 2).and_then(|pair| pair.repeated(len / 2, 1)),
        _ => block(len / 2).repeated(2, -(len as isize / 2)).and_then(|halves| halves.shifted(len as isize / 2)),
    }
    .unwrap()
}

fn outcome(result: Result<()>) -> Outcome {
    result.map_err(|error| (error.kind(), error.peer()))
}

impl Simulation {
    fn new(seed: u64, links: Links) -> Self {
        let mut random = Rng::with_seed(seed);
        let ranks: Rc<[_]> = (0..random.u32(2..6)).map(Rank).collect();
        let limits = Limits { frame: 1024, eager: 2000 };
        let fabrics = [(); 2].map(|()| Fabric::new(Config { limits, ..Config::stormy(random.u64(..)) }));
        let network = (links == Links::Rails).then(|| {
            let names = &["fast", "fast", "slow"][random.usize(..3)..];
            let network =
                Network::new(ranks.len() as u32, names, |_| Config { limits, ..Config::stormy(random.u64(..)) });
            // Some pairs must do without the first rail.
            for _ in 0..random.usize(..names.len() * 2 - 1) {
                network.rails[0].cut(ranks[random.usize(..ranks.len())], ranks[random.usize(..ranks.len())]);
            }
            network
        });
        let mut settings = Settings::new(&[Params::TABLE]);
        settings.set("unexpected_bytes", if random.bool() { "1k" } else { "1M" }).unwrap();
        let per_node = random.u32(1..6);
        let nodes: Rc<[_]> = ranks.iter().map(|rank| rank.0 / per_node * per_node).collect();
        // The collectives' tags are about to wrap.
        let first_tag = u32::MAX - random.u32(0..4);

        let (mut places, mut own_memory) = (vec![0; ranks.len()], Vec::new());
        let open = |&rank: &Rank| {
            let netmod: Box<dyn Netmod> = match &network {
                Some(network) => Box::new(network.open(rank, TUNING)),
                None => Box::new(Sim::open(&fabrics[0], rank)),
            };
            let node: Vec<_> =
                ranks.iter().copied().filter(|other| nodes[other.index()] == nodes[rank.index()]).collect();
            let transports = Transports::new(
                SimLocal::open(&fabrics[1], rank, node.clone()),
                Some(netmod),
                Box::new(Cards(network.clone())),
            );
            let mut channel = Channel::new(rank, ranks.len() as u32, &Params::read(&settings), transports);
            let (local, place, guards) =
                (channel.transports().local(), &mut places[node[0].index()], node.len() * Guards::BYTES_EACH);
            let piece: Rc<dyn SharedMemory> =
                Rc::new(if *place == 0 { local.allocate(guards) } else { local.map(*place, guards) }.unwrap());
            *place = piece.place();
            let len = 8 + 2 * STRIPE * ranks.len();
            let source = if random.bool() {
                Source::Shared { piece: Rc::new(local.allocate(len).unwrap()), offset: 0, len }
            } else {
                own_memory.push(vec![0; len]);
                Source::Borrowed(RawBuf::of_mut(own_memory.last_mut().unwrap()))
            };
            // SAFETY: the piece is new, and the simulation keeps the memory beyond its processes.
            let exposure = unsafe {
                let guards = channel.guards(piece, node);
                channel.expose(source, guards, true)
            };
            (channel, exposure)
        };
        let opened: Vec<_> = ranks.iter().map(open).collect();
        let cards: Vec<_> = opened.iter().map(|(_, exposure)| exposure.card()).collect();
        let processes = opened.into_iter().map(|(mut channel, exposure)| {
            CONTEXTS.iter().for_each(|&context| channel.open_context(context, ranks.clone(), Traffic::Messages));
            channel.open_context(COLLECTIVES, ranks.clone(), Traffic::Collectives);
            let mut engine = Engine::new(&Default::default(), &mut channel);
            let team = engine.add_team(
                Team::new(COLLECTIVES, ranks.clone(), channel.rank().index(), nodes.clone()).counting_from(first_tag),
            );
            let pongs = Rc::new(RefCell::new(vec![Vec::new(); ranks.len()]));
            let heard = pongs.clone();
            channel
                .register(PING, Box::new(|mut replies, from, payload| drop(replies.send(from, PONG, payload))))
                .unwrap();
            let note = move |_: nemra_channel::Replies<'_>, from: Rank, payload: &[u8]| {
                heard.borrow_mut()[from.index()].push(bytemuck::pod_read_unaligned(&payload[..8]));
            };
            channel.register(PONG, Box::new(note)).unwrap();
            let segment = channel.join_segment(&exposure, &ranks, &cards).unwrap();
            let (stripes, pings) = (vec![vec![0; STRIPE]; ranks.len()], vec![0; ranks.len()]);
            Some(Process { channel, engine, team, segment, pending: Vec::new(), collectives: 0, stripes, pings, pongs })
        });
        Self {
            processes: processes.collect(),
            copies: own_memory,
            buffers: BTreeMap::new(),
            record: Record::default(),
            fabrics,
            network,
            random,
            now: Instant::now(),
        }
    }

    fn at(&mut self, rank: Rank) -> &mut Process {
        self.processes[rank.index()].as_mut().unwrap()
    }

    fn any_rank(&mut self) -> Rank {
        Rank(self.random.u32(..self.processes.len() as u32))
    }

    fn survivors(&self) -> Vec<Rank> {
        self.processes.iter().flatten().map(|process| process.channel.rank()).collect()
    }

    /// Random bytes of a random length that begin with `number`.
    fn data(&mut self, number: u64) -> Vec<u8> {
        let mut data = vec![0; self.random.choice(LENGTHS).unwrap()];
        self.random.fill(&mut data);
        data[..8].copy_from_slice(&number.to_ne_bytes());
        data
    }

    fn act(&mut self, rank: Rank) {
        let (peer, context, tag) = (self.any_rank(), CONTEXTS[self.random.usize(0..5) / 4], self.random.u32(0..2));
        match self.random.u8(0..20) {
            0..=3 => self.send(rank, Key::new(context, peer, tag)),
            4..=7 => {
                let source = if self.random.bool() { peer } else { Key::ANY_SOURCE };
                let key = Key::new(context, source, if self.random.bool() { tag } else { Key::ANY_TAG });
                let room = self.random.choice([LONGEST, LONGEST, LONGEST, 8, 1200]).unwrap();
                self.receive(rank, key, room);
            }
            8 => {
                let choice = self.random.usize(..);
                let Process { channel, pending, .. } = self.at(rank);
                pending.get(choice % pending.len().max(1)).map(|&(op, _)| channel.cancel(op));
            }
            9 => self.ping(rank, peer),
            10 | 11 => self.access(rank, peer),
            12 => self.allreduce(rank),
            13 => self.hand_over(rank, context, tag),
            _ => {
                let pause = Duration::from_millis(self.random.u64(0..30));
                self.advance(pause);
                self.progress(rank);
            }
        }
    }

    /// Two neighbours catch up, and then one receives the other's message at once, as the direct calls need.
    fn hand_over(&mut self, from: Rank, context: Context, tag: u32) {
        let to = Rank(from.0 ^ 1);
        if self.survivors().contains(&to) {
            for rank in [from, to].repeat(4) {
                self.progress(rank);
            }
            self.send(from, Key::new(context, to, tag));
            self.receive(to, Key::new(context, from, tag), LONGEST);
        }
    }

    fn send(&mut self, from: Rank, key: Key) {
        let (index, synchronous) = (self.record.sends.len(), self.random.u8(0..5) == 0);
        let data = self.data(index as u64);
        self.copies.push(vec![0; data.len()]);
        let layout = shuffled(data.len(), self.random.u64(..));
        let (memory, process) = (Data::new(self.copies.last_mut().unwrap().as_mut_ptr(), layout), self.at(from));
        // SAFETY: the record keeps the buffer.
        let op = unsafe {
            memory.unpack(0, &data);
            if synchronous {
                process.channel.send_synchronous(key, memory)
            } else if !memory.has_gaps() && process.channel.send_locally(key, &data) {
                DONE
            } else {
                process.channel.send_data(key, None, &memory)
            }
        };
        process.pending.push((op, Entry::Send(index)));
        self.record.sends.push(Sent { from, key, data, outcome: None });
    }

    fn receive(&mut self, at: Rank, key: Key, room: usize) {
        let (index, mut data) = (self.record.receives.len(), vec![0; room]);
        let take = |tag, body: &[u8], _| {
            data.get_mut(..body.len())?.copy_from_slice(body);
            Some(Status { source: key.peer, tag, len: body.len(), signature: 0 })
        };
        if key.peer != Key::ANY_SOURCE
            && let status @ Some(_) = self.at(at).channel.receive_with(key, take)
        {
            self.record.direct_receives += 1;
            return self.record.receives.push(Received {
                at,
                key,
                data,
                status,
                outcome: Some(Ok(())),
                unmatched: false,
            });
        }
        self.copies.push(vec![0; room]);
        let into = Data::new(self.copies.last_mut().unwrap().as_mut_ptr(), shuffled(room, self.random.u64(..)));
        // SAFETY: the record keeps the buffer.
        let op = unsafe {
            match into.as_contiguous() {
                Some(memory) => self.at(at).channel.receive(key, memory),
                None => self.at(at).channel.receive_data(key, &into),
            }
        };
        self.buffers.insert(index, into);
        self.at(at).pending.push((op, Entry::Receive(index)));
        self.record.receives.push(Received { at, key, data, status: None, outcome: None, unmatched: false });
    }

    /// Starts an operation on `data`, which must be `expected` when it has finished.
    fn compute(
        &mut self,
        at: Rank,
        mut data: Vec<u8>,
        expected: Option<Vec<u8>>,
        start: impl FnOnce(&mut Process, RawBuf) -> Result<OpId>,
    ) {
        let (index, process) = (self.record.computed.len(), self.at(at));
        let started =
            start(process, RawBuf::of_mut(&mut data)).map(|op| process.pending.push((op, Entry::Computed(index))));
        self.record.computed.push(Computed { at, data, expected, outcome: started.is_err().then(|| outcome(started)) });
    }

    fn ping(&mut self, rank: Rank, peer: Rank) {
        let number = self.at(rank).pings[peer.index()];
        self.at(rank).pings[peer.index()] += 1;
        let data = self.data(number);
        // SAFETY: the record keeps the buffer.
        self.compute(rank, data.clone(), Some(data), |process, data| unsafe {
            process.channel.send_active(peer, PING, data)
        });
    }

    /// Accesses in frames keep their order, so a get sees this rank's last put.
    fn access(&mut self, rank: Rank, peer: Rank) {
        static ONE: [u8; 8] = 1u64.to_ne_bytes();
        let (member, offset) = (peer.index(), 8 + 2 * STRIPE * rank.index());
        // Each pair keeps to one layout of its stripe, which may have gaps.
        let width = [STRIPE, 4, 300][(rank.index() + 2 * member) % 3];
        let target = DataLayout::contiguous(width).and_then(|it| it.repeated(STRIPE / width, 2 * width as isize));
        let target = target.and_then(|it| it.shifted(offset as isize)).unwrap();
        match self.random.u8(0..3) {
            0 => {
                let mut data = self.data(0);
                data.truncate(STRIPE);
                self.at(rank).stripes[member][..data.len()].copy_from_slice(&data);
                // SAFETY: the record keeps the buffer.
                self.compute(rank, data.clone(), Some(data), |it, data| unsafe {
                    it.channel.access(&it.segment, member, target, What::Put(data.into(), None))
                });
                self.compute(rank, Vec::new(), Some(Vec::new()), |it, _| Ok(it.channel.flush_remote(peer)));
                // A neighbour's get could otherwise overtake a put that the kernel has refused.
                if self.at(rank).channel.transports().local().reaches(peer) {
                    self.run_until(|this| this.record.computed.last().unwrap().outcome.is_some());
                }
            }
            1 => {
                let expected = self.at(rank).stripes[member].clone();
                // SAFETY: as above.
                self.compute(rank, vec![0; STRIPE], Some(expected), |it, into| unsafe {
                    it.channel.access(&it.segment, member, target, What::Get(into.into()))
                });
                // A later put could otherwise change the stripe while it is being read.
                self.run_until(|this| this.record.computed.last().unwrap().outcome.is_some());
            }
            _ => self.compute(rank, vec![0; 8], None, |it, previous| {
                let update = Update {
                    action: Action::Accumulate(Op::Sum),
                    scalar: Scalar::U64,
                    operand: RawBuf::of(&ONE),
                    previous,
                };
                // SAFETY: as above.
                unsafe { it.channel.update(&it.segment, 0, 0, update) }
            }),
        }
    }

    fn allreduce(&mut self, rank: Rank) {
        let (size, turn) = (self.processes.len(), self.at(rank).collectives);
        self.at(rank).collectives += 1;
        let share = |rank: usize| (rank * 7 + turn) as u8;
        let (len, sum) = (LENGTHS[turn % LENGTHS.len()], (0..size).map(share).fold(0, u8::wrapping_add));
        self.compute(rank, vec![share(rank.index()); len], Some(vec![sum; len]), |it, data| {
            let collective =
                Collective::allreduce(None, data.as_ptr(), len, Reducer::builtin(Op::Sum, Scalar::U8).unwrap());
            // SAFETY: the record keeps the buffer.
            unsafe { it.engine.start(&mut it.channel, it.team, &collective, Pace::Direct, None) }
        });
    }

    fn progress(&mut self, rank: Rank) -> bool {
        let Process { channel, engine, pending, .. } = self.processes[rank.index()].as_mut().unwrap();
        channel.tick(self.now);
        let moved = channel.progress() | engine.advance(channel, Pace::Direct);
        pending.retain(|&(op, entry)| {
            if !channel.is_finished(op) {
                return true;
            }
            let completion = channel.collect(op);
            let ended = Some(outcome(completion.result));
            match entry {
                Entry::Send(index) => self.record.sends[index].outcome = ended,
                Entry::Computed(index) => self.record.computed[index].outcome = ended,
                Entry::Receive(index) => {
                    let receive = &mut self.record.receives[index];
                    // SAFETY: the record keeps the buffer.
                    unsafe { self.buffers[&index].pack(0, &mut receive.data) };
                    (receive.outcome, receive.status) = (ended, Some(completion.status));
                }
            }
            false
        });
        moved
    }

    fn advance(&mut self, time: Duration) {
        self.now += time;
        self.network.iter().for_each(|network| network.advance(time));
    }

    /// Does something to a rail while the storm lasts, and mends them all after it.
    fn disturb_if(&mut self, is_stormy: bool) {
        match &self.network {
            Some(network) if is_stormy => network.disturb(&mut self.random),
            Some(network) => network.mend(),
            None => {}
        }
    }

    fn is_quiet(&self) -> bool {
        self.fabrics.iter().chain(self.network.iter().flat_map(|network| &network.rails)).all(Fabric::is_quiet)
    }

    fn round(&mut self) -> bool {
        self.advance(Duration::from_millis(100));
        self.survivors().into_iter().fold(false, |moved, rank| self.progress(rank) | moved)
    }

    fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        for round in 0..1000 {
            if done(self) {
                return;
            }
            self.disturb_if(round < 50);
            self.round();
        }
        panic!("an operation hangs");
    }

    /// Runs until nothing more will happen. The calm outlasts any run of refusals.
    fn settle(&mut self) {
        let (mut calm, mut rounds) = (0, 0);
        while calm < 15 {
            calm = if self.round() || !self.is_quiet() { 0 } else { calm + 1 };
            rounds += 1;
            assert!(rounds < 10_000, "the ranks never come to rest");
        }
    }

    /// Catches up on collectives, cancels what stays unmatched, and receives what is left.
    fn conclude(&mut self) {
        let collectives = self.processes.iter().flatten().map(|process| process.collectives).max().unwrap();
        for rank in self.survivors() {
            (self.at(rank).collectives..collectives).for_each(|_| self.allreduce(rank));
        }
        self.settle();
        for rank in self.survivors() {
            for (op, entry) in self.at(rank).pending.clone() {
                if let Entry::Receive(index) = entry {
                    self.record.receives[index].unmatched = self.at(rank).channel.cancel(op);
                }
            }
            for key in CONTEXTS.map(|context| Key::new(context, Key::ANY_SOURCE, Key::ANY_TAG)) {
                while let Ok(Some(_)) = self.at(rank).channel.probe(key) {
                    self.receive(rank, key, LONGEST);
                }
            }
        }
        self.run_until(|this| this.processes.iter().flatten().all(|process| process.pending.is_empty()));
    }

    /// Ranks leave at different times, and vanish as soon as they may. What each sends last must still arrive.
    fn shut_down(&mut self) {
        let mut leaving = vec![false; self.processes.len()];
        let (survivors, heard) = (self.survivors(), Rc::new(Cell::new(0)));
        for &rank in &survivors {
            let heard = heard.clone();
            self.at(rank).channel.register(PARTING, Box::new(move |_, _, _| heard.update(|count| count + 1))).unwrap();
        }
        for step in 0..100_000 {
            let Some(rank) = self.random.choice(self.survivors()) else {
                return assert_eq!(heard.get(), survivors.len(), "a last message is lost");
            };
            self.advance(Duration::from_millis(10));
            self.disturb_if(step < 2000);
            if !std::mem::replace(&mut leaving[rank.index()], true) {
                let failed: Vec<_> = self.at(rank).channel.failures().iter().map(Error::peer).collect();
                assert_eq!(failed, Vec::from_iter(self.record.dead.map(Some)), "{rank} is wrong about who has died");
                let peer = *self.random.choice(&survivors).unwrap();
                // SAFETY: the record keeps the buffer.
                self.compute(rank, vec![0; 8], Some(vec![0; 8]), |process, data| unsafe {
                    process.channel.send_active(peer, PARTING, data)
                });
                self.at(rank).channel.begin_shutdown();
            }
            self.progress(rank);
            if self.at(rank).channel.advance_shutdown() {
                let Process { pings, pongs, .. } = self.processes[rank.index()].take().unwrap();
                let echoes =
                    (0..).zip(pings).zip(pongs.take()).map(|((peer, sent), replies)| (rank, Rank(peer), sent, replies));
                self.record.echoes.extend(echoes);
            }
        }
        panic!("the shutdown hangs");
    }
}
