//! A group as its collectives see it: the members, the tags, and the schedules that it used last.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::rc::Rc;

use nemra_base::{Error, ErrorKind, Rank, Result};
use nemra_channel::{Context, Key};

use crate::algorithms;
use crate::collective::{Collective, Division, Shape};
use crate::layout::Block;
use crate::neighbours::Neighbours;
use crate::params::Params;
use crate::schedule::Schedule;

const CACHED: usize = 16;
/// The two sequences of collectives that run once each take this many tags in turn, and wrap.
const WRAPPING_TAGS: u32 = 1 << 30;
/// From here on, tags are for persistent collectives.
const PERSISTENT_TAGS: u32 = 2 * WRAPPING_TAGS;
/// Every call takes this many tags, whatever it is and however it ends. So members that disagree about one call still
/// agree about the next.
const TAGS_PER_CALL: u32 = 4;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// A group counts its collectives in three sequences. Members' calls pair up by their places in one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    /// Collectives that run once, and the making of groups and segments.
    Common,
    /// Nonblocking collectives that never pair with blocking ones, as in MPI.
    Apart,
    /// The setting up of persistent collectives.
    Persistent,
}

/// A call that consists of up to four collectives, such as the making of a group. Later calls may start before it ends.
#[derive(Clone, Copy)]
#[must_use = "it must go to `Engine::end_call`"]
pub struct Call {
    purpose: u8,
    first_tag: u32,
}

impl Call {
    /// Its collective with that index, from 0 to 3. They must start in this order.
    pub fn round(self, index: u8) -> Round {
        assert!(u32::from(index) < TAGS_PER_CALL);
        Round { purpose: self.purpose, tag: self.first_tag + u32::from(index) }
    }
}

/// A collective's place in a call.
#[derive(Clone, Copy)]
pub struct Round {
    /// Tells calls of several collectives from each other, and from a plain one, which has 0.
    pub(crate) purpose: u8,
    /// For a plain one, the first tag of its sequence.
    tag: u32,
}

impl Round {
    /// A call that is one collective.
    pub const ONLY: Self = Self { purpose: 0, tag: 0 };
    /// The same, in [`Sequence::Apart`].
    pub const APART: Self = Self { purpose: 0, tag: WRAPPING_TAGS };
}

/// Where the members run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// On several nodes, or without shared memory.
    Spread,
    /// They share memory, and each has a CPU.
    Shared,
    /// They take turns on too few CPUs.
    Crowded,
}

/// The members of a group, and the context that carries their collectives.
pub struct Team {
    pub(crate) context: Context,
    pub(crate) members: Rc<[Rank]>,
    pub(crate) me: usize,
    /// By rank in the job.
    pub(crate) nodes: Rc<[u32]>,
    pub(crate) placement: Placement,
    /// Whether the members on this rank's node may use boards.
    pub(crate) has_boards: bool,
    /// Whether this member has refused a collective or found the members to disagree, which leaves messages over.
    pub(crate) has_failed: bool,
    /// For the common sequence and the one apart, each counted from its first.
    next_tags: [u32; 2],
    /// For each call that has not ended, the tags that it may yet start rounds with.
    rounds_to_come: Vec<Range<u32>>,
    next_persistent_tag: u32,
    /// The most recently used first.
    cache: Vec<Cached>,
}

struct Cached {
    shape: Shape,
    layouts: Option<[(Option<usize>, Vec<Block>); 2]>,
    neighbours: Option<Neighbours>,
    schedule: Rc<Schedule>,
}

impl Cached {
    #[inline(always)]
    fn serves(&self, collective: &Collective<'_>) -> bool {
        self.shape == collective.shape && collective.division.as_ref().is_none_or(|division| self.has(division))
    }

    fn has(&self, Division { layouts, neighbours }: &Division<'_>) -> bool {
        let mut pairs = self.layouts.iter().flatten().zip(layouts);
        self.neighbours.as_ref().zip(*neighbours).is_none_or(|(known, given)| known.is(given))
            && pairs
                .all(|((even, listed), layout)| *even == layout.even() && layout.listed().eq(listed.iter().copied()))
    }
}

impl Team {
    /// The team of `members`, in which this rank is number `me`. `nodes` has the node of every rank of the job.
    pub fn new(context: Context, members: Rc<[Rank]>, me: usize, nodes: Rc<[u32]>) -> Self {
        Self {
            context,
            members,
            me,
            nodes,
            placement: Placement::Spread,
            has_boards: false,
            has_failed: false,
            next_tags: [0; 2],
            rounds_to_come: Vec::new(),
            next_persistent_tag: PERSISTENT_TAGS,
            cache: Vec::new(),
        }
    }

    /// Says what this rank's node is like, which counts if all members are on it. Its ranks must all give the same.
    #[must_use]
    pub fn on_node(self, placement: Placement) -> Self {
        let node = |rank: &Rank| self.nodes[rank.index()];
        let is_local = self.members.iter().all(|rank| node(rank) == node(&self.members[0]));
        Self { placement: if is_local { placement } else { Placement::Spread }, ..self }
    }

    /// Says whether this rank's node has shared memory to spare for long collectives. Its ranks must all give the same.
    #[must_use]
    pub fn with_boards(self, has_boards: bool) -> Self {
        Self { has_boards, ..self }
    }

    /// Counts as if `count` collectives of each form had gone before. All members must give the same.
    #[must_use]
    pub fn counting_from(self, count: u32) -> Self {
        Self {
            next_tags: [count.wrapping_mul(TAGS_PER_CALL) % WRAPPING_TAGS; 2],
            next_persistent_tag: count | PERSISTENT_TAGS,
            ..self
        }
    }

    /// A tag comes round again after 268 million calls. Its last user is long over by then: all members have started
    /// it, and it has moved whenever they did.
    #[inline(always)]
    pub(crate) fn take_tag(&mut self, round: Round) -> u32 {
        if round.purpose != Round::ONLY.purpose {
            return self.reach(round.tag);
        }
        let next = &mut self.next_tags[usize::from(round.tag != 0)];
        round.tag + std::mem::replace(next, (*next + TAGS_PER_CALL) % WRAPPING_TAGS)
    }

    #[cold]
    fn reach(&mut self, tag: u32) -> u32 {
        self.rounds_to_come.iter_mut().filter(|tags| tags.contains(&tag)).for_each(|tags| tags.start = tag + 1);
        tag
    }

    pub(crate) fn begin_call(&mut self, purpose: u8) -> Call {
        assert!(purpose != Round::ONLY.purpose);
        let first_tag = self.take_tag(Round::ONLY);
        self.rounds_to_come.push(first_tag..first_tag + TAGS_PER_CALL);
        Call { purpose, first_tag }
    }

    pub(crate) fn end_call(&mut self, call: Call) {
        self.rounds_to_come.retain(|tags| tags.end != call.first_tag + TAGS_PER_CALL);
    }

    /// Whether this member has come to the collective that has `tag`.
    pub(crate) fn has_reached(&self, tag: u32) -> bool {
        if tag >= PERSISTENT_TAGS {
            return tag < self.next_persistent_tag;
        }
        let next = self.next_tags[(tag / WRAPPING_TAGS) as usize];
        let is_past = next.wrapping_sub(tag + 1) % WRAPPING_TAGS < WRAPPING_TAGS / 2;
        is_past && !self.rounds_to_come.iter().any(|tags| tags.contains(&tag))
    }

    /// These never come round, since no member knows which of its requests the others have freed.
    pub(crate) fn take_persistent_tag(&mut self) -> Result<u32> {
        if self.next_persistent_tag == Key::ANY_TAG {
            let text = "this group has created its 2,147,483,647 persistent collectives; use a duplicate of it";
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        self.next_persistent_tag += 1;
        Ok(self.next_persistent_tag - 1)
    }

    #[inline(always)]
    pub(crate) fn schedule(&mut self, collective: &Collective<'_>, params: &Params) -> Result<&Rc<Schedule>> {
        if !self.cache.first().is_some_and(|cached| cached.serves(collective)) {
            self.bring_to_front(collective, params)?;
        }
        Ok(&self.cache[0].schedule)
    }

    #[inline(never)]
    fn bring_to_front(&mut self, collective: &Collective<'_>, params: &Params) -> Result<()> {
        if let Some(found) = self.cache.iter().position(|cached| cached.serves(collective)) {
            self.cache[..=found].rotate_right(1);
            return Ok(());
        }
        let schedule = Rc::new(algorithms::build(self, collective, params).inspect_err(|_| self.has_failed = true)?);
        let layouts = collective.division.map(|it| it.layouts.map(|layout| (layout.even(), layout.listed().collect())));
        let neighbours = collective.division.and_then(|it| it.neighbours.cloned());
        self.cache.truncate(CACHED - 1);
        self.cache.insert(0, Cached { shape: collective.shape, layouts, neighbours, schedule });
        Ok(())
    }
}
