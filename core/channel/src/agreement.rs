//! Agreement among a context's members, which deaths neither stop nor split.
//!
//! The first live member coordinates: it asks for the votes, combines them and sends the outcome. If it dies, the next
//! takes over. Some may have the outcome by then, so each rank keeps its last and answers with that, and a coordinator
//! adopts any that it hears. Two live ranks cannot differ: a coordinator decides only once every live member has voted
//! with it, and such a member no longer listens to the dead.

use std::collections::{BTreeMap, VecDeque};

use nemra_base::{OpId, Rank};

use crate::matching::{Context, Key};
use crate::ops::Activity;
use crate::rejection::Rejection::{self, Malformed};
use crate::services::Services;
use crate::wire;

// A frame's first word. A vote follows `VOTE` and `OUTCOME`.
const ASK: u32 = 0;
const VOTE: u32 = 1;
const OUTCOME: u32 = 2;
/// The sender is shutting down without having taken part. It counts as failed.
const ABSENT: u32 = 3;

/// What a member brings to an agreement, or what comes of all that they bring.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    /// The outcome has the bits that all have.
    pub flags: u32,
    /// The outcome has the least.
    pub least: u32,
    /// The outcome has the ranks that all list.
    pub acknowledged: Vec<Rank>,
    /// The outcome has the ranks that any lists, and the members that did not vote, in ascending order.
    pub failed: Vec<Rank>,
}

impl Vote {
    fn add(&mut self, other: &Self) {
        self.flags &= other.flags;
        self.least = self.least.min(other.least);
        self.acknowledged.retain(|rank| other.acknowledged.contains(rank));
        self.failed.extend(&other.failed);
        self.failed.sort_unstable();
        self.failed.dedup();
    }

    fn words(&self) -> impl Iterator<Item = u32> {
        let ranks = self.acknowledged.iter().chain(&self.failed).map(|rank| rank.0);
        [self.flags, self.least, self.acknowledged.len() as u32].into_iter().chain(ranks)
    }

    fn parse(words: &[u32]) -> Option<Self> {
        let (&[flags, least, acknowledged], ranks) = words.split_first_chunk()?;
        let (acknowledged, failed) = ranks.split_at_checked(acknowledged as usize)?;
        let [acknowledged, failed] = [acknowledged, failed].map(|ranks| ranks.iter().copied().map(Rank).collect());
        Some(Self { flags, least, acknowledged, failed })
    }
}

enum Heard {
    Asked,
    Voted(Vote),
    Absent,
}

/// The agreements of one context, which take place one after the other.
#[derive(Default)]
struct Series {
    /// The number of the one that is next to be decided.
    current: u32,
    last_outcome: Option<Vote>,
    /// Those that this rank has started, from the current one on.
    started: VecDeque<(OpId, Vote, Vec<Rank>)>,
    /// Whom this rank takes for the current one's coordinator.
    coordinator: Option<Rank>,
    /// By agreement and sender.
    heard: BTreeMap<u32, BTreeMap<Rank, Heard>>,
}

#[derive(Default)]
pub(crate) struct Agreements {
    series: BTreeMap<Context, Series>,
    /// Those that have not been taken, by the number that `start` gave.
    outcomes: BTreeMap<(Context, u32), Vote>,
    is_leaving: bool,
}

fn send(services: &mut Services, key: Key, what: u32, vote: Option<&Vote>) {
    let words = [what].into_iter().chain(vote.into_iter().flat_map(Vote::words));
    services.post_copy(key.peer, wire::AGREE, key.word, words.flat_map(u32::to_ne_bytes).collect());
}

impl Agreements {
    /// Returns the operation, and the agreement's number in its context.
    pub(crate) fn start(
        &mut self,
        services: &mut Services,
        context: Context,
        members: Vec<Rank>,
        vote: Vote,
    ) -> (OpId, u32) {
        let op = services.ops.start_plain(Activity::Other, services.rank);
        let series = self.series.entry(context).or_default();
        let number = series.current.wrapping_add(series.started.len() as u32);
        series.started.push_back((op, vote, members));
        self.advance(services, context);
        (op, number)
    }

    pub(crate) fn take_outcome(&mut self, context: Context, number: u32) -> Option<Vote> {
        self.outcomes.remove(&(context, number))
    }

    pub(crate) fn on_frame(&mut self, services: &mut Services, key: Key, body: &[u8]) -> Result<(), Rejection> {
        let words = Vec::from_iter(body.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
        let (&what, rest) = words.split_first().ok_or(Malformed("it is empty"))?;
        let vote = || Vote::parse(rest).ok_or(Malformed("its vote is cut short"));
        let series = self.series.entry(key.context()).or_default();
        let ahead = key.tag().wrapping_sub(series.current) as i32;
        let heard = match what {
            OUTCOME if ahead == 0 => {
                self.decide(services, key.context(), vote()?);
                self.advance(services, key.context());
                return Ok(());
            }
            OUTCOME => return Ok(()),
            ASK => Heard::Asked,
            VOTE => Heard::Voted(vote()?),
            ABSENT => Heard::Absent,
            _ => return Err(Malformed("an unknown step of an agreement")),
        };
        match (ahead, &series.last_outcome) {
            (-1, Some(outcome)) => send(services, key, OUTCOME, Some(outcome)),
            // Its sender has voted in a later one, so it has the outcome.
            (..0, _) => {}
            _ => drop(series.heard.entry(key.tag()).or_default().insert(key.peer, heard)),
        }
        self.advance(services, key.context());
        Ok(())
    }

    /// Goes on without a peer that has failed.
    pub(crate) fn on_peer_failed(&mut self, services: &mut Services) {
        Vec::from_iter(self.series.keys().copied()).into_iter().for_each(|context| self.advance(services, context));
    }

    /// From now on, this rank declines the agreements that it has not started.
    pub(crate) fn begin_shutdown(&mut self, services: &mut Services) {
        self.is_leaving = true;
        self.on_peer_failed(services);
    }

    fn advance(&mut self, services: &mut Services, context: Context) {
        while let Some(outcome) = self.series.get_mut(&context).and_then(|series| series.step(services, context)) {
            self.decide(services, context, outcome);
        }
        let Some(series) = self.series.get_mut(&context).filter(|it| self.is_leaving && it.started.is_empty()) else {
            return;
        };
        for (number, heard) in std::mem::take(&mut series.heard) {
            for (peer, _) in heard.into_iter().filter(|(_, heard)| !matches!(heard, Heard::Absent)) {
                send(services, Key::new(context, peer, number), ABSENT, None);
            }
        }
    }

    fn decide(&mut self, services: &mut Services, context: Context, outcome: Vote) {
        let series = self.series.entry(context).or_default();
        let Some((op, ..)) = series.started.pop_front() else { return };
        for peer in series.heard.remove(&series.current).unwrap_or_default().into_keys() {
            send(services, Key::new(context, peer, series.current), OUTCOME, Some(&outcome));
        }
        self.outcomes.insert((context, series.current), outcome.clone());
        (series.current, series.coordinator) = (series.current.wrapping_add(1), None);
        series.last_outcome = Some(outcome);
        services.ops.succeed(op);
    }
}

impl Series {
    /// Does this rank's part in the current agreement. Returns the outcome if it is the coordinator, and has all votes.
    fn step(&mut self, services: &mut Services, context: Context) -> Option<Vote> {
        let (_, vote, members) = self.started.front()?;
        let (me, heard) = (services.rank, &*self.heard.entry(self.current).or_default());
        let is_out = |services: &Services, member| {
            services.peers.has_failed(member) || matches!(heard.get(&member), Some(Heard::Absent))
        };
        let coordinator = members.iter().copied().find(|&member| !is_out(services, member))?;
        let is_new = self.coordinator.replace(coordinator) != Some(coordinator);
        let key = |peer| Key::new(context, peer, self.current);
        if coordinator != me {
            if is_new {
                send(services, key(coordinator), VOTE, Some(vote));
            }
            return None;
        }
        let others = || members.iter().copied().filter(|&member| member != me);
        if is_new {
            others().filter(|it| !heard.contains_key(it)).for_each(|it| send(services, key(it), ASK, None));
        }
        let vote_of = |member| if let Some(Heard::Voted(vote)) = heard.get(&member) { Some(vote) } else { None };
        if others().any(|member| vote_of(member).is_none() && !is_out(services, member)) {
            return None;
        }
        let failed = others().filter(|&member| is_out(services, member)).collect();
        let mut outcome = Vote { failed, ..vote.clone() };
        others().filter_map(vote_of).chain([vote]).for_each(|vote| outcome.add(vote));
        Some(outcome)
    }
}
