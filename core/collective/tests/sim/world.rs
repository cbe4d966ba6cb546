//! Many ranks in one thread, with real channels on a simulated fabric.

use std::rc::Rc;
use std::time::{Duration, Instant};

use nemra_base::{OpId, Rank, Result, Settings};
use nemra_channel::{Channel, Context, Directory, Traffic, Transports};
use nemra_collective::{Collective, Engine, Pace, Params, Placement, Team, TeamId};
use nemra_netmod_sim::{Config, Fabric, Sim, SimLocal};

pub(crate) const CONTEXT: Context = Context(1);

struct Cards;

impl Directory for Cards {
    fn card(&mut self, peer: Rank) -> Result<Vec<u8>> {
        Ok(peer.0.to_le_bytes().to_vec())
    }
}

pub(crate) struct Member {
    pub(crate) channel: Channel<SimLocal>,
    pub(crate) engine: Engine,
    pub(crate) team: TeamId,
}

pub(crate) struct World {
    /// A dead one is `None`.
    pub(crate) members: Vec<Option<Member>>,
    /// Direct receives let data make several hops in a round, so a calm world, which counts rounds, has none.
    pub(crate) pace: Pace,
    now: Instant,
    rounds: usize,
}

impl World {
    /// A member for each of `nodes`, whose ranks in the job run the other way. `count` is where the tags begin.
    pub(crate) fn new(config: Config, nodes: &[u32], settings: &[(&str, &str)], count: u32) -> Self {
        let ([network, memory], size) = ([config; 2].map(Fabric::new), nodes.len() as u32);
        let mut values = Settings::new(&[Params::TABLE]);
        settings.iter().for_each(|(name, value)| values.set(name, value).unwrap());
        let (params, limits) = (Params::read(&values), nemra_channel::Params::default());
        let (ranks, nodes): (Rc<[_]>, Rc<[_]>) =
            ((0..size).rev().map(Rank).collect(), nodes.iter().rev().copied().collect());
        let member = |(me, &rank): (_, &Rank)| {
            let node = ranks.iter().copied().filter(|other| nodes[other.index()] == nodes[rank.index()]).collect();
            let (local, netmod) = (SimLocal::open(&memory, rank, node), Box::new(Sim::open(&network, rank)));
            let mut channel = Channel::new(rank, size, &limits, Transports::new(local, Some(netmod), Box::new(Cards)));
            let mut engine = Engine::new(&params, &mut channel);
            if config.delay > 0.0 && me % 2 == 1 {
                engine.pause_at_reductions();
            }
            channel.open_context(CONTEXT, ranks.clone(), Traffic::Collectives);
            let team = Team::new(CONTEXT, ranks.clone(), me, nodes.clone()).with_boards(true);
            let team = engine.add_team(team.counting_from(count));
            Some(Member { channel, engine, team })
        };
        let pace = if config.delay > 0.0 { Pace::Direct } else { Pace::Post };
        Self { members: ranks.iter().enumerate().map(member).collect(), pace, now: Instant::now(), rounds: 0 }
    }

    /// Each member on a node of its own.
    pub(crate) fn flat(config: Config, size: usize, settings: &[(&str, &str)]) -> Self {
        Self::new(config, &(0..size as u32).collect::<Vec<_>>(), settings, 0)
    }

    /// All members on one node.
    pub(crate) fn together(config: Config, size: usize, placement: Placement) -> Self {
        let (mut world, ranks) =
            (Self::new(config, &vec![0; size], &[], 0), Rc::from_iter((0..size as u32).rev().map(Rank)));
        for (me, member) in world.members.iter_mut().flatten().enumerate() {
            let team = Team::new(CONTEXT, ranks.clone(), me, vec![0; size].into());
            member.team = member.engine.add_team(team.on_node(placement).with_boards(true));
        }
        world
    }

    pub(crate) fn at(&mut self, rank: usize) -> &mut Member {
        self.members[rank].as_mut().unwrap()
    }

    /// Starts a collective at every live member. The test keeps the buffers until it has called `finish`.
    pub(crate) fn start<'a>(&mut self, mut describe: impl FnMut(usize) -> Collective<'a>) -> Vec<(usize, OpId)> {
        let live = self.members.iter_mut().enumerate().filter_map(|(rank, member)| Some((rank, member.as_mut()?)));
        let start = |(rank, it): (_, &mut Member)| {
            // SAFETY: see above.
            (rank, unsafe { it.engine.start(&mut it.channel, it.team, &describe(rank), self.pace, None) }.unwrap())
        };
        live.map(start).collect()
    }

    /// All receive, and only then do all send: data makes one hop.
    pub(crate) fn round(&mut self) {
        self.now += Duration::from_millis(5);
        for member in self.members.iter_mut().flatten() {
            member.channel.tick(self.now);
            member.engine.tick(&mut member.channel, self.now);
            member.channel.progress();
        }
        self.rounds += 1;
        for (rank, Member { engine, channel, .. }) in self.members.iter_mut().flatten().enumerate() {
            // Unless the world is calm, a helper thread takes some turns, and the program comes back in others.
            let turn = (self.rounds + rank) % 5;
            engine.advance(channel, if self.pace == Pace::Direct && turn < 2 { Pace::Background } else { self.pace });
            while let Some(mut paused) = (turn == 4).then(|| engine.next_paused()).flatten() {
                // SAFETY: the engine is alive.
                unsafe { paused.call() };
                engine.go_on(channel, paused);
            }
        }
    }

    /// The outcomes at the live members, and how many rounds they took.
    pub(crate) fn finish(&mut self, mut ops: Vec<(usize, OpId)>) -> (Vec<Result<()>>, usize) {
        ops.retain(|&(rank, _)| self.members[rank].is_some());
        let mut rounds = 0;
        while !ops.iter().all(|&(rank, op)| self.at(rank).channel.is_finished(op)) {
            assert!(rounds < 50_000, "the collective hangs");
            self.round();
            rounds += 1;
        }
        (ops.into_iter().map(|(rank, op)| self.at(rank).channel.collect(op).result).collect(), rounds)
    }

    /// Runs a collective that must succeed, and counts its rounds.
    pub(crate) fn run<'a>(&mut self, describe: impl FnMut(usize) -> Collective<'a>) -> usize {
        let ops = self.start(describe);
        let (outcomes, rounds) = self.finish(ops);
        outcomes.into_iter().for_each(Result::unwrap);
        rounds
    }

    /// By member: the sum of a counter over its transports.
    pub(crate) fn counter(&mut self, name: &str) -> Vec<usize> {
        let sum = |member: &mut Member| {
            let counters = member.channel.transports().all().flat_map(|transport| transport.counters());
            counters.filter(|counter| counter.0 == name).map(|(_, count)| count as usize).sum()
        };
        self.members.iter_mut().flatten().map(sum).collect()
    }

    /// Whether no member waits for a message or holds one.
    pub(crate) fn is_tidy(&self) -> bool {
        self.members.iter().flatten().all(|member| member.channel.report(&[], |_| String::new()).is_empty())
    }
}

pub(crate) fn address<T>(elements: &mut [T]) -> *mut u8 {
    elements.as_mut_ptr().cast()
}
