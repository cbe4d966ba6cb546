//! Global state, and the tables that turn handles into objects.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;

use slab::Slab;

use crate::abi::*;
use crate::environment;
use crate::error::{Error, Result};
use crate::export::Arg;

/// State that all threads share without a lock.
pub(crate) struct Serial<T>(pub(crate) T);

// SAFETY: by the crate's contract threads call one at a time, and the job is made to move between them.
unsafe impl<T> Sync for Serial<T> {}

impl<T> Deref for Serial<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// The objects of one kind. Their handles count up from `first`.
pub(crate) struct Table<T> {
    first: int,
    what: &'static str,
    class: int,
    objects: Serial<RefCell<Slab<Rc<T>>>>,
}

impl<T> Table<T> {
    /// A handle that is not in the table is an error of `class`, which says that it is not `what`.
    pub(crate) const fn new(first: int, what: &'static str, class: int) -> Self {
        Self { first, what, class, objects: Serial(RefCell::new(Slab::new())) }
    }

    pub(crate) fn next_handle(&self) -> int {
        self.first + self.objects.borrow().vacant_key() as int
    }

    pub(crate) fn insert(&self, object: impl Into<Rc<T>>) -> int {
        self.first + self.objects.borrow_mut().insert(object.into()) as int
    }

    #[inline(always)]
    fn key(&self, handle: int) -> usize {
        handle.wrapping_sub(self.first) as usize
    }

    pub(crate) fn find(&self, handle: int) -> Option<Rc<T>> {
        self.objects.borrow().get(self.key(handle)).cloned()
    }

    pub(crate) fn get(&self, handle: Arg<int>) -> Result<Rc<T>> {
        self.find(handle.raw()).ok_or_else(|| self.unknown(handle))
    }

    /// Lends an object for the rest of the call, without counting a reference.
    #[inline(always)]
    pub(crate) fn lend<'call>(&self, handle: &'call Arg<int>) -> Result<&'call T> {
        self.try_lend(handle).ok_or_else(|| self.unknown(*handle))
    }

    #[inline(always)]
    pub(crate) fn try_lend<'call>(&self, handle: &'call Arg<int>) -> Option<&'call T> {
        // SAFETY: no borrow of the table outlasts the method that takes it, so none is under way.
        let object = Rc::as_ptr(unsafe { &*self.objects.as_ptr() }.get(self.key(handle.raw()))?);
        // SAFETY: by the crate's contract, an argument's object is not freed during the call.
        Some(unsafe { &*object })
    }

    pub(crate) fn remove(&self, handle: int) -> Option<Rc<T>> {
        self.objects.borrow_mut().try_remove(self.key(handle))
    }

    /// Removes the object that `place` names, and leaves `null` there.
    pub(crate) fn free(&self, place: Arg<*mut int>, null: int) -> Result<Rc<T>> {
        let handle = place.get()?;
        let object = self.remove(handle.raw()).ok_or_else(|| self.unknown(handle))?;
        place.set(null).map(|()| object)
    }

    pub(crate) fn take_all(&self) -> Slab<Rc<T>> {
        self.objects.take()
    }

    #[cold]
    #[inline(never)]
    fn unknown(&self, handle: Arg<int>) -> Error {
        environment::job().err().unwrap_or_else(|| no_such_handle(handle, self.what, self.class))
    }
}

#[cold]
#[inline(never)]
pub(crate) fn no_such_handle(handle: Arg<int>, what: &str, class: int) -> Error {
    handle.error(class, format_args!("is not {what}: the handle {:#x} is null, freed or of another kind", handle.raw()))
}
