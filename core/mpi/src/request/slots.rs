//! Where requests lie. Unlike a slab, this inlines, so that a request goes from registers straight to its slot.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use nemra::raw;

use super::{Kind, Request};
use crate::comm::Comm;

pub(super) struct Slots {
    requests: Vec<Option<Request>>,
    /// The last is used next.
    free: Vec<u32>,
}

impl Slots {
    pub(super) const fn new() -> Self {
        Self { requests: Vec::new(), free: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, request: ManuallyDrop<Request>) -> usize {
        let key = self.free.pop().map_or_else(|| self.grow(), |key| key as usize);
        // A free slot holds nothing to drop.
        std::mem::forget(self.requests[key].replace(ManuallyDrop::into_inner(request)));
        key
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) -> usize {
        self.requests.push(None);
        self.requests.len() - 1
    }

    #[inline(always)]
    pub(super) fn get(&self, key: usize) -> Option<&Request> {
        self.requests.get(key)?.as_ref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: usize) -> Option<&mut Request> {
        self.requests.get_mut(key)?.as_mut()
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: usize) -> Option<Request> {
        self.get(key)?;
        self.free.push(key as u32);
        self.requests[key].take()
    }

    /// Removes a request if it is a receive into the program's own memory, and returns its parts.
    #[inline(always)]
    pub(super) fn remove_receive(&mut self, key: usize) -> Option<(raw::Request<'static>, Option<Rc<Comm>>)> {
        let slot = self.requests.get_mut(key)?;
        let Some(Request { kind: Kind::Receive(_), .. }) = slot else { return None };
        self.free.push(key as u32);
        let Some(Request { kind: Kind::Receive(request), comm }) = slot.take() else {
            unreachable!("it was just seen")
        };
        Some((request, comm))
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Request> + use<> {
        std::mem::replace(self, Self::new()).requests.into_iter().flatten()
    }
}
