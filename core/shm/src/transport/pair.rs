//! The memory of two ranks that talk: a ring and claims for each direction.
//!
//! The first of them to need it takes it from the arena, and writes its page into the pair's word in the directory. A
//! rank that cannot take or map it writes there which limit was in its way.

use std::io;
use std::rc::Rc;

use memmap2::MmapRaw;
use nemra_base::{Error, Rank, Result};

use super::file::array;
use super::layout::MOST_PAGES;
use super::node::Node;
use crate::claims::Claims;
use crate::ring::{Control, Ring, Slot};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::Padded;

/// A pair's word is `REFUSED` plus an index into `LIMITS`, or plus their number if the cause is none of them.
const REFUSED: u32 = MOST_PAGES as u32;
const LIMITS: [&str; 3] = ["`ulimit -f`", "`ulimit -v`", "`vm.max_map_count`"];

/// What precedes the slots of one direction.
#[derive(Default)]
#[repr(C)]
struct Head {
    claims: Padded<Claims>,
    control: Control,
}

pub(super) fn bytes(slots: usize) -> usize {
    2 * (size_of::<Head>() + slots * size_of::<Slot>())
}

/// One direction. Its references last as long as the `Pair`, beside which a link stores them.
pub(super) struct Lane {
    pub(super) ring: Ring<'static>,
    pub(super) claims: &'static Claims,
}

pub(super) enum Pair {
    Shared {
        map: MmapRaw,
        slots: usize,
    },
    /// Stands in for memory that could not be had, so that the link fails as any other does.
    Private(Rc<StandIn>),
}

#[derive(Default)]
pub(super) struct StandIn([(Head, [Slot; 1]); 2]);

impl Pair {
    /// Finds or makes the memory for this rank and `member`. After a failure, that member's attempts fail too.
    pub(super) fn open(node: &Node, member: usize) -> Result<Self> {
        let (word, peer) = (node.directory.pair(node.me, member), Rank(node.members[member].rank));
        let mapped = find_or_take(node, member).and_then(|page| {
            let pages = node.arena.layout.pages(bytes(node.arena.layout.slots));
            (page < REFUSED).then(|| node.arena.map(page as usize..page as usize + pages)).transpose()
        });
        match mapped {
            Ok(Some(map)) => Ok(Self::Shared { map, slots: node.arena.layout.slots }),
            Ok(None) => Err(refusal(node, member).unwrap_or_else(|| Error::peer_failed(peer, "has spoilt its rings"))),
            Err(cause) => {
                let cause = node.arena.failure("get shared memory for its rings", cause).to_string();
                let limit = LIMITS.iter().position(|limit| cause.contains(limit)).unwrap_or(LIMITS.len());
                word.store(REFUSED + limit as u32, Relaxed);
                Err(Error::peer_failed(peer, format_args!("is out of reach: {cause}")))
            }
        }
    }

    pub(super) fn stand_in() -> Self {
        Self::Private(Default::default())
    }

    /// The direction from one member to another.
    pub(super) fn lane(&self, from: usize, to: usize) -> Lane {
        let direction = usize::from(from > to);
        let (head, slots): (&Head, &[Slot]) = match self {
            Self::Shared { map, slots } => {
                let at = direction * bytes(*slots) / 2;
                // SAFETY: the direction's head and slots lie there, which are atomics and cells of bytes. The link
                // keeps `self`.
                unsafe { (&array(map, at, 1)[0], array(map, at + size_of::<Head>(), *slots)) }
            }
            Self::Private(memory) => {
                // SAFETY: it stays in place as long as `self`, which the link keeps.
                let (head, slots) = unsafe { &(*Rc::as_ptr(memory)).0[direction] };
                (head, slots)
            }
        };
        Lane { ring: Ring::new(&head.control, slots), claims: &head.claims.0 }
    }
}

/// The pair's word, once it is not zero.
fn find_or_take(node: &Node, member: usize) -> io::Result<u32> {
    let (word, arena) = (node.directory.pair(node.me, member), &node.arena);
    // Both Acquires pair with the peer's exchange below: it has grown the file before.
    if let found @ 1.. = word.load(Acquire) {
        return Ok(found);
    }
    let pages = arena.take_for_good(arena.layout.pages(bytes(arena.layout.slots)), node.directory.cursor())?;
    let page = pages.start as u32;
    Ok(word.compare_exchange(0, page, AcqRel, Acquire).map_or_else(
        |peers| {
            arena.put_back(pages);
            peers
        },
        |_| page,
    ))
}

/// Why `member` could not get the pair's memory, if it could not.
pub(super) fn refusal(node: &Node, member: usize) -> Option<Error> {
    let limit = node.directory.pair(node.me, member).load(Relaxed).checked_sub(REFUSED)?;
    let limit = LIMITS.get(limit as usize).unwrap_or(&"the job's memory limit");
    let what = format_args!("cannot get shared memory for its rings to this rank; raise {limit}");
    Some(Error::peer_failed(Rank(node.members[member].rank), what))
}
