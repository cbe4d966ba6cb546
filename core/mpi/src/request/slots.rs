//! Where requests lie. Unlike a slab, this inlines, so that a request goes from registers straight to its slot.

use std::mem::{self, ManuallyDrop};
use std::rc::Rc;

use nemra::raw;

use super::life::{Kind, Request};
use crate::comm::Comm;
use crate::status::Status;

struct Slot {
    request: Option<Request>,
    /// While it is empty, the slot to use after it.
    next_free: usize,
}

pub(super) struct Slots {
    slots: Vec<Slot>,
    /// The slot that was freed last. The list of free slots ends at the length.
    first_free: usize,
}

impl Slots {
    pub(super) const fn new() -> Self {
        Self { slots: Vec::new(), first_free: 0 }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, request: ManuallyDrop<Request>) -> usize {
        let slot = match self.slots.get_mut(self.first_free) {
            Some(slot) => slot,
            None => grow(&mut self.slots),
        };
        // A free slot holds nothing to drop.
        mem::forget(slot.request.replace(ManuallyDrop::into_inner(request)));
        mem::replace(&mut self.first_free, slot.next_free)
    }

    #[inline(always)]
    pub(super) fn get(&self, key: usize) -> Option<&Request> {
        self.slots.get(key)?.request.as_ref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: usize) -> Option<&mut Request> {
        self.slots.get_mut(key)?.request.as_mut()
    }

    /// Takes a request out, and keeps its slot for `put_back` or `free`.
    #[inline(always)]
    pub(super) fn take_out(&mut self, key: usize) -> Option<Request> {
        self.slots.get_mut(key)?.request.take()
    }

    #[inline(always)]
    pub(super) fn put_back(&mut self, key: usize, request: Request) {
        // The slot is empty.
        mem::forget(self.slots[key].request.replace(request));
    }

    #[inline(always)]
    pub(super) fn free(&mut self, key: usize) {
        self.slots[key].next_free = mem::replace(&mut self.first_free, key);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: usize) -> Option<Request> {
        let slot = self.slots.get_mut(key).filter(|slot| slot.request.is_some())?;
        slot.next_free = mem::replace(&mut self.first_free, key);
        slot.request.take()
    }

    /// Removes a request if it is a receive into the program's own memory, and returns its parts.
    #[inline(always)]
    pub(super) fn remove_receive(&mut self, key: usize) -> Option<(raw::Request<'static>, Option<Rc<Comm>>)> {
        let Kind::Receive(_) = self.get(key)?.kind else { return None };
        let Some(Request { kind: Kind::Receive(request), comm }) = self.remove(key) else {
            unreachable!("it was just seen")
        };
        Some((request, comm))
    }

    /// Removes such a receive if it has plainly succeeded, and returns its status.
    #[inline(always)]
    pub(super) fn take_message(&mut self, key: usize) -> Option<Status> {
        let slot = self.slots.get_mut(key)?;
        let Some(Request { kind: Kind::Receive(request), comm }) = &mut slot.request else { return None };
        let (status, comm) = (request.take_message()?, comm.take());
        // It has nothing left to drop.
        mem::forget(slot.request.take());
        slot.next_free = mem::replace(&mut self.first_free, key);
        drop(comm);
        Some(status.into())
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Request> + use<> {
        mem::replace(self, Self::new()).slots.into_iter().filter_map(|slot| slot.request)
    }
}

#[cold]
#[inline(never)]
fn grow(slots: &mut Vec<Slot>) -> &mut Slot {
    slots.push(Slot { request: None, next_free: slots.len() + 1 });
    slots.last_mut().expect("it was just added")
}
