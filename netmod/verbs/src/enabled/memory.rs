//! How the adapter gets at the user's memory. No registration outlives both its owner's wish and its transfer, so
//! none can go stale.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use nemra_base::RawBuf;
use nemra_verbs::{Access, Domain, Region};
use nix::errno::Errno;
use rustc_hash::FxHashMap;

use super::adapter::locked_memory_limit;
use super::counters::Counters;

/// Below this, a copy costs less than registering and deregistering.
const WORTH_PINNING: usize = 128 << 10;
const LONGEST_PIECE: usize = 2 << 20;
/// How many pieces of one queue are pinned at once: one travels while the next is pinned and the last released.
const WINDOW: usize = 3;

/// Keeps memory registered.
pub(super) struct RegionRef {
    pub(super) region: Rc<Region>,
    charge: Option<(usize, Rc<Cell<usize>>)>,
}

impl RegionRef {
    /// Whether the memory was pinned just for this.
    pub(super) fn is_piece(&self) -> bool {
        self.charge.is_some()
    }
}

impl Drop for RegionRef {
    fn drop(&mut self) {
        if let Some((len, budget)) = &self.charge {
            budget.set(budget.get() + len);
        }
    }
}

/// How the next bytes of a transfer move.
pub(super) enum Way {
    /// This many are registered.
    Direct(RegionRef, usize),
    /// Through the send memory.
    Copy,
    /// Not before a pinned piece of the same queue is released.
    Wait,
}

/// The part of a buffer that has yet to move.
pub(super) struct Cursor {
    pub(super) rest: RawBuf,
    /// How much of it is copied before pinning is tried again.
    copying: usize,
}

impl Cursor {
    pub(super) fn new(rest: RawBuf) -> Self {
        Self { rest, copying: 0 }
    }

    /// Takes up to `most` bytes.
    pub(super) fn advance(&mut self, most: usize) -> RawBuf {
        let part = self.rest.first(most);
        self.rest = self.rest.skip(most);
        self.copying = self.copying.saturating_sub(most);
        part
    }
}

struct Registration {
    region: Rc<Region>,
    end: u64,
    access: Access,
    exposed: bool,
}

pub(super) struct Memory {
    domain: Domain,
    /// By start and id, since they may overlap.
    registrations: BTreeMap<(u64, u64), Registration>,
    starts: FxHashMap<u64, u64>,
    next_id: u64,
    longest: u64,
    /// For reading and for writing: an adapter faults the pages of a writable region in as writes.
    on_demand: Option<[Rc<Region>; 2]>,
    /// What pieces may still pin. They leave most of the locked-memory limit to queues and to the user.
    budget: Rc<Cell<usize>>,
    piece: usize,
}

impl Memory {
    pub(super) fn new(domain: &Domain, may_page: bool) -> Self {
        let limits = domain.device().limits();
        // SAFETY: peers learn the key only with offers, and can only read with it.
        let all = |access| unsafe { domain.register_on_demand(access) }.ok().map(Rc::new);
        let everything = || Some([all(Access::REMOTE_READ)?, all(Access::LOCAL_WRITE)?]);
        let budget = locked_memory_limit().unwrap_or(usize::MAX) / 4;
        Self {
            domain: domain.clone(),
            registrations: BTreeMap::new(),
            starts: FxHashMap::default(),
            next_id: 0,
            longest: 0,
            on_demand: (may_page && limits.on_demand_paging).then(everything).flatten(),
            budget: Rc::new(Cell::new(budget)),
            piece: (budget / 4).clamp(WORTH_PINNING, LONGEST_PIECE).min(limits.region_len as usize),
        }
    }

    pub(super) fn pages_on_demand(&self) -> bool {
        self.on_demand.is_some()
    }

    /// Returns the registration's id and remote key.
    ///
    /// # Safety
    /// As for [`Rma::register`](nemra_netmod::Rma::register).
    pub(super) unsafe fn register(&mut self, memory: RawBuf, exposed: bool) -> io::Result<(u64, u32)> {
        // Offers need remote reads even of memory that is not exposed. Its key goes out only with them.
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ;
        if exposed {
            access |= Access::REMOTE_WRITE;
            access.set(Access::REMOTE_ATOMIC - Access::LOCAL_WRITE, self.domain.device().limits().atomics);
        }
        // SAFETY: promised by the caller.
        let register = |access| unsafe { self.domain.register(memory.as_ptr(), memory.len(), access) };
        let region = register(access).or_else(|cause| {
            let read_only = !exposed && cause.raw_os_error() == Some(Errno::EFAULT as i32);
            access = Access::REMOTE_READ;
            if read_only { register(access) } else { Err(cause) }
        })?;
        self.next_id += 1;
        let (id, key, start, len) = (self.next_id, region.remote_key(), memory.address(), memory.len() as u64);
        self.registrations
            .insert((start, id), Registration { region: Rc::new(region), end: start + len, access, exposed });
        self.starts.insert(id, start);
        self.longest = self.longest.max(len);
        Ok((id, key))
    }

    pub(super) fn deregister(&mut self, id: u64) {
        if let Some(start) = self.starts.remove(&id) {
            self.registrations.remove(&(start, id));
        }
    }

    /// A registration that already covers `memory`.
    ///
    /// Never an exposed one: a reference would keep its key valid, and the memory open to peers, after `deregister`.
    pub(super) fn find(&self, memory: RawBuf, access: Access) -> Option<RegionRef> {
        let (start, end) = (memory.address(), memory.address() + memory.len() as u64);
        let earlier = self.registrations.range(..=(start, u64::MAX)).rev();
        let mut within_reach = earlier.take_while(|((first, _), _)| first + self.longest >= end).map(|entry| entry.1);
        let found = within_reach.find(|it| it.end >= end && it.access.contains(access) && !it.exposed);
        let on_demand = self.on_demand.as_ref().map(|both| &both[usize::from(access.contains(Access::LOCAL_WRITE))]);
        let region = found.map(|it| &it.region).or(on_demand)?;
        Some(RegionRef { region: region.clone(), charge: None })
    }

    /// Decides how up to `most` bytes at `cursor` move, for a queue that has `pinned` pieces.
    ///
    /// # Safety
    /// The memory must stay fit for `access` as long as a returned reference lives.
    pub(super) unsafe fn way(
        &self,
        cursor: &mut Cursor,
        most: usize,
        access: Access,
        pinned: usize,
        counters: &mut Counters,
    ) -> Way {
        if cursor.copying > 0 {
            return Way::Copy;
        }
        if let Some(held) = self.find(cursor.rest, access) {
            return Way::Direct(held, cursor.rest.len().min(most));
        }
        let piece = cursor.rest.first(self.piece.min(most));
        if piece.len() >= WORTH_PINNING {
            let left = self.budget.get().checked_sub(piece.len());
            if pinned >= WINDOW || pinned > 0 && left.is_none() {
                return Way::Wait;
            }
            // Other peers may hold the budget for minutes, so this one copies instead of waiting for them.
            if let Some(left) = left {
                // SAFETY: promised by the caller.
                if let Ok(region) = unsafe { self.domain.register(piece.as_ptr(), piece.len(), access) } {
                    counters.registrations += 1;
                    self.budget.set(left);
                    let charge = Some((piece.len(), self.budget.clone()));
                    return Way::Direct(RegionRef { region: Rc::new(region), charge }, piece.len());
                }
                counters.failed_registrations += 1;
            }
        }
        cursor.copying = piece.len();
        Way::Copy
    }
}
