//! How the adapter gets at the user's memory: by a registration that the user asked for, one from the cache, or one
//! that lasts for a piece of a transfer.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use nemra_base::RawBuf;
use nemra_verbs::{Access, Domain, Region};
use nix::errno::Errno;
use rustc_hash::FxHashMap;

use crate::cache::{Cache, pages_of};
use crate::counters::Counters;
use crate::params::Params;

/// Up to this, one copy costs no more than asking the kernel whether the cache is right.
const NOT_WORTH_CACHING: usize = 8 << 10;
/// Below this, a copy costs less than registering and deregistering.
const WORTH_PINNING: usize = 128 << 10;
const LONGEST_PIECE: usize = 2 << 20;
/// How many pieces of one queue are pinned at once: one travels while the next is pinned and the last released.
const WINDOW: usize = 3;

/// A registration, and the part of the budget that comes back with its end.
struct Pinned {
    region: Region,
    charge: Option<(usize, Rc<Cell<usize>>)>,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Some((len, budget)) = &self.charge {
            budget.set(budget.get() + len);
        }
    }
}

/// Keeps memory registered.
pub(crate) struct RegionRef {
    pinned: Rc<Pinned>,
    /// Whether the memory was pinned just for this.
    pub(crate) is_piece: bool,
}

impl RegionRef {
    fn to(pinned: &Rc<Pinned>) -> Self {
        Self { pinned: pinned.clone(), is_piece: false }
    }

    pub(crate) fn region(&self) -> &Region {
        &self.pinned.region
    }
}

/// How the next bytes of a transfer move.
pub(crate) enum Way {
    /// This many are registered.
    Direct(RegionRef, usize),
    /// Through the send memory.
    Copy,
    /// Not before a pinned piece of the same queue is released.
    Wait,
}

/// The part of a buffer that has yet to move.
pub(crate) struct Cursor {
    pub(crate) rest: RawBuf,
    /// How much of it is copied before pinning is tried again.
    copying: usize,
    /// Only a whole buffer is worth a place in the cache.
    is_whole: bool,
}

impl Cursor {
    pub(crate) fn new(rest: RawBuf) -> Self {
        Self { rest, copying: 0, is_whole: true }
    }

    /// Takes up to `most` bytes.
    pub(crate) fn advance(&mut self, most: usize) -> RawBuf {
        let part = self.rest.first(most);
        self.rest = self.rest.skip(most);
        self.copying = self.copying.saturating_sub(most);
        part
    }
}

struct Registration {
    pinned: Rc<Pinned>,
    end: u64,
    access: Access,
    exposed: bool,
}

pub(crate) struct Memory {
    domain: Domain,
    /// By start and id, since they may overlap.
    registrations: BTreeMap<(u64, u64), Registration>,
    starts: FxHashMap<u64, u64>,
    next_id: u64,
    longest: u64,
    /// For reading and for writing: an adapter faults the pages of a writable region in as writes.
    on_demand: Option<[Rc<Pinned>; 2]>,
    cache: Option<Cache<Rc<Pinned>>>,
    /// What the cache and the pieces may pin, and what is left of that.
    budget: usize,
    left: Rc<Cell<usize>>,
    piece: usize,
    /// For all but exposed memory, whose readers see no completion.
    ordering: Access,
}

fn range(memory: RawBuf) -> Range<u64> {
    memory.address()..memory.address() + memory.len() as u64
}

/// What the kernel counts as locked.
fn pinned_len(memory: RawBuf) -> usize {
    let pages = pages_of(&range(memory));
    (pages.end - pages.start) as usize
}

fn is_unused(pinned: &Rc<Pinned>) -> bool {
    Rc::strong_count(pinned) == 1
}

impl Memory {
    pub(crate) fn new(domain: &Domain, params: &Params, budget: usize) -> Self {
        let limits = domain.device().limits();
        // SAFETY: peers learn the key only with offers, and can only read with it.
        let all = |access| unsafe { domain.register_on_demand(access) }.ok();
        let all = |access| all(access).map(|region| Rc::new(Pinned { region, charge: None }));
        let everything = || Some([all(Access::REMOTE_READ)?, all(Access::LOCAL_WRITE)?]);
        Self {
            domain: domain.clone(),
            registrations: BTreeMap::new(),
            starts: FxHashMap::default(),
            next_id: 0,
            longest: 0,
            on_demand: (params.verbs_odp && limits.on_demand_paging).then(everything).flatten(),
            cache: params.verbs_cache.then(Cache::new),
            budget,
            left: Rc::new(Cell::new(budget)),
            piece: (budget / 4).clamp(WORTH_PINNING, LONGEST_PIECE).min(limits.region_len as usize),
            ordering: if params.verbs_relaxed_ordering { Access::RELAXED } else { Access::empty() },
        }
    }

    /// What becomes of memory that the user has not registered.
    pub(crate) fn describe(&self) -> String {
        match self.cache.as_ref().map(Cache::watcher_error) {
            _ if self.on_demand.is_some() => "paged on demand".to_owned(),
            Some(None) => format!("pinned once, up to {} MiB", self.budget >> 20),
            Some(Some(cause)) => format!("pinned for each transfer, since userfaultfd cannot watch it: {cause}"),
            None => "pinned for each transfer".to_owned(),
        }
    }

    /// What the cache and the pieces have pinned.
    pub(crate) fn pinned_bytes(&self) -> usize {
        self.budget - self.left.get()
    }

    /// Returns the registration's id and remote key.
    ///
    /// # Safety
    /// As for [`Rma::register`](nemra_netmod::Rma::register).
    pub(crate) unsafe fn register(&mut self, memory: RawBuf, exposed: bool) -> io::Result<(u64, u32)> {
        // Offers need remote reads even of memory that is not exposed. Its key goes out only with them.
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ;
        if exposed {
            access |= Access::REMOTE_WRITE;
            access.set(Access::REMOTE_ATOMIC - Access::LOCAL_WRITE, self.domain.device().limits().atomics);
        } else {
            access |= self.ordering;
        }
        let region = loop {
            // SAFETY: promised by the caller.
            match unsafe { self.domain.register(memory.as_ptr(), memory.len(), access) } {
                Ok(region) => break region,
                Err(cause) => match cause.raw_os_error().map(Errno::from_raw) {
                    // It may be read-only.
                    Some(Errno::EFAULT) if !exposed && access != Access::REMOTE_READ => access = Access::REMOTE_READ,
                    Some(Errno::ENOMEM) if self.empty_cache() => {}
                    _ => return Err(cause),
                },
            }
        };
        self.next_id += 1;
        let (id, key, Range { start, end }) = (self.next_id, region.remote_key(), range(memory));
        let pinned = Rc::new(Pinned { region, charge: None });
        self.registrations.insert((start, id), Registration { pinned, end, access, exposed });
        self.starts.insert(id, start);
        self.longest = self.longest.max(end - start);
        Ok((id, key))
    }

    pub(crate) fn deregister(&mut self, id: u64) {
        let Some(start) = self.starts.remove(&id) else { return };
        let ended = self.registrations.remove(&(start, id)).filter(|it| it.exposed);
        if let (Some(ended), Some(cache)) = (ended, &mut self.cache) {
            cache.forget(&(start..ended.end));
        }
    }

    /// Unpins what has been unmapped.
    pub(crate) fn tidy(&mut self) {
        self.cache.iter_mut().for_each(Cache::catch_up);
    }

    /// Unpins all that only the cache holds. Returns whether there was any.
    pub(crate) fn empty_cache(&mut self) -> bool {
        self.cache.as_mut().is_some_and(|cache| std::iter::from_fn(|| cache.evict(is_unused).then_some(())).count() > 0)
    }

    fn registrations_around(&self, memory: RawBuf) -> impl Iterator<Item = &Registration> {
        let Range { start, end } = range(memory);
        let earlier = self.registrations.range(..=(start, u64::MAX)).rev();
        let within_reach = earlier.take_while(move |((first, _), _)| first + self.longest >= end);
        within_reach.map(|entry| entry.1).filter(move |it| it.end >= end)
    }

    /// A registration that already covers `memory`.
    ///
    /// Never an exposed one: a reference would keep its key valid, and the memory open to peers, after `deregister`.
    fn find(&mut self, memory: RawBuf, access: Access, counters: &mut Counters) -> Option<RegionRef> {
        let found = self.registrations_around(memory).find(|it| it.access.contains(access) && !it.exposed);
        let on_demand = self.on_demand.as_ref().map(|both| &both[usize::from(access.contains(Access::LOCAL_WRITE))]);
        if let Some(pinned) = found.map(|it| &it.pinned).or(on_demand) {
            return Some(RegionRef::to(pinned));
        }
        let cached = self.cache.as_mut().filter(|_| memory.len() > NOT_WORTH_CACHING)?.find(&range(memory))?;
        counters.cache_hits += 1;
        Some(RegionRef::to(cached))
    }

    /// Takes room from the cache until `len` bytes of the budget are left. Returns whether they are.
    fn make_room(&mut self, len: usize) -> bool {
        while self.left.get() < len && self.cache.as_mut().is_some_and(|cache| cache.evict(is_unused)) {}
        self.left.get() >= len
    }

    /// # Safety
    /// The budget has room, and peers are given the key only while the memory is fit for `access`.
    unsafe fn pin(&mut self, memory: RawBuf, access: Access, counters: &mut Counters) -> Option<Rc<Pinned>> {
        // SAFETY: promised by the caller.
        let Ok(region) = (unsafe { self.domain.register(memory.as_ptr(), memory.len(), access | self.ordering) })
        else {
            counters.failed_registrations += 1;
            return None;
        };
        counters.registrations += 1;
        self.left.update(|left| left - pinned_len(memory));
        Some(Rc::new(Pinned { region, charge: Some((pinned_len(memory), self.left.clone())) }))
    }

    /// Registers `memory` for the cache, if that leaves `spare` bytes of the budget out of use and its end will be known.
    fn add_to_cache(&mut self, memory: RawBuf, spare: usize, counters: &mut Counters) -> Option<RegionRef> {
        let cache = self.cache.as_ref().filter(|_| memory.len() > NOT_WORTH_CACHING)?;
        let idle: usize = cache
            .values()
            .filter(|pinned| is_unused(pinned))
            .filter_map(|pinned| Some(pinned.charge.as_ref()?.0))
            .sum();
        let needed = pinned_len(memory) + spare;
        if self.left.get() + idle < needed {
            return None;
        }
        // Exposed memory stays as it is until `deregister`, even if it is shared.
        let is_exposed = self.registrations_around(memory).any(|it| it.exposed);
        let cache = self.cache.as_mut()?;
        if !(is_exposed || cache.watch(&range(memory))) || !self.make_room(pinned_len(memory)) {
            return None;
        }
        // A pin for writing keeps the pages with this process across a fork, so read-only memory is never cached.
        // SAFETY: there is room. Peers can only read, and this rank names the registration only for memory in transfer.
        let pinned = unsafe { self.pin(memory, Access::LOCAL_WRITE | Access::REMOTE_READ, counters) }?;
        self.cache.as_mut()?.insert(range(memory), pinned.clone(), !is_exposed);
        Some(RegionRef::to(&pinned))
    }

    /// The registration for an offer, if it is to be had cheaply. Offers may stay open for long, so they leave half of
    /// the budget to transfers that are under way.
    pub(crate) fn for_offer(&mut self, memory: RawBuf, counters: &mut Counters) -> Option<RegionRef> {
        self.find(memory, Access::REMOTE_READ, counters)
            .or_else(|| self.add_to_cache(memory, self.budget / 2, counters))
    }

    /// Has the cache hold `memory` if it can, so that transfers of its ranges need no entries of their own.
    pub(crate) fn cache_whole(&mut self, memory: RawBuf, counters: &mut Counters) {
        if self.find(memory, Access::empty(), counters).is_none() {
            self.add_to_cache(memory, 0, counters);
        }
    }

    /// Decides how up to `most` bytes at `cursor` move, for a queue that has `pinned` pieces.
    ///
    /// # Safety
    /// The memory must stay fit for `access` as long as a returned reference lives.
    pub(crate) unsafe fn way(
        &mut self,
        cursor: &mut Cursor,
        most: usize,
        access: Access,
        pinned: usize,
        counters: &mut Counters,
    ) -> Way {
        if cursor.copying > 0 {
            return Way::Copy;
        }
        let (rest, is_whole) = (cursor.rest, std::mem::take(&mut cursor.is_whole));
        let held = self.find(rest, access, counters);
        if let Some(held) = held.or_else(|| is_whole.then(|| self.add_to_cache(rest, 0, counters))?) {
            return Way::Direct(held, rest.len().min(most));
        }
        let piece = rest.first(self.piece.min(most));
        if piece.len() >= WORTH_PINNING {
            let has_room = pinned < WINDOW && self.make_room(pinned_len(piece));
            if pinned > 0 && !has_room {
                return Way::Wait;
            }
            // Other peers may hold the budget for minutes, so this one copies instead of waiting for them.
            // SAFETY: there is room, and the caller vouches for the memory.
            if has_room && let Some(pinned) = unsafe { self.pin(piece, access, counters) } {
                return Way::Direct(RegionRef { pinned, is_piece: true }, piece.len());
            }
        }
        cursor.copying = piece.len();
        Way::Copy
    }
}
