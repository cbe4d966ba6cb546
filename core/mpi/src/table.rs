//! The tables that turn handles into objects.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use slab::Slab;

use crate::argument::{Arg, InOut};
use crate::constants::ErrorClass;
use crate::error::{Error, Result, Source};
use crate::handle::Handle;

/// The created objects of the kind whose handles are `Handle<P>`. It is borrowed only within its own methods.
pub(crate) struct Table<T, P> {
    what: &'static str,
    class: ErrorClass,
    objects: RefCell<Slab<Rc<T>>>,
    kind: PhantomData<P>,
}

impl<T, P: Copy> Table<T, P> {
    /// A handle that is not in the table is an error of `class`, which says that it is not `what`.
    pub(crate) const fn new(what: &'static str, class: ErrorClass) -> Self {
        Self { what, class, objects: RefCell::new(Slab::new()), kind: PhantomData }
    }

    pub(crate) fn next_handle(&self) -> Handle<P> {
        Handle::at(self.objects.borrow().vacant_key())
    }

    pub(crate) fn insert(&self, object: impl Into<Rc<T>>) -> Handle<P> {
        let object = object.into();
        Handle::at(self.objects.borrow_mut().insert(object))
    }

    pub(crate) fn find(&self, handle: Handle<P>) -> Option<Rc<T>> {
        self.objects.borrow().get(handle.place()?).cloned()
    }

    pub(crate) fn get(&self, handle: Arg<Handle<P>>) -> Result<Rc<T>> {
        self.find(handle.value()).ok_or_else(|| self.unknown(handle))
    }

    /// Like `get`, for the rest of the call, without counting a reference.
    #[inline(always)]
    pub(crate) fn borrow<'call>(&self, handle: &'call Arg<Handle<P>>) -> Result<&'call T> {
        self.try_borrow(handle).ok_or_else(|| self.unknown(*handle))
    }

    #[inline(always)]
    pub(crate) fn try_borrow<'call>(&self, handle: &'call Arg<Handle<P>>) -> Option<&'call T> {
        // SAFETY: no borrow of the table outlasts the method that takes it, so none is under way.
        let object = Rc::as_ptr(unsafe { &*self.objects.as_ptr() }.get(handle.value().place()?)?);
        // SAFETY: by the crate's contract, an argument's object is not freed during the call.
        Some(unsafe { &*object })
    }

    /// Puts another object in the place of one that is there.
    pub(crate) fn replace(&self, handle: Handle<P>, object: Rc<T>) -> Option<Rc<T>> {
        Some(std::mem::replace(self.objects.borrow_mut().get_mut(handle.place()?)?, object))
    }

    pub(crate) fn all(&self) -> Vec<Rc<T>> {
        self.objects.borrow().iter().map(|(_, object)| object.clone()).collect()
    }

    pub(crate) fn retain(&self, keep: impl Fn(&T) -> bool) {
        self.objects.borrow_mut().retain(|_, object| keep(object));
    }

    pub(crate) fn remove(&self, handle: Handle<P>) -> Option<Rc<T>> {
        self.objects.borrow_mut().try_remove(handle.place()?)
    }

    /// Removes the object that `place` names, and leaves the null handle there.
    pub(crate) fn free(&self, place: InOut<Handle<P>>) -> Result<Rc<T>> {
        let handle = place.get()?;
        let object = self.remove(handle.value()).ok_or_else(|| self.unknown(handle))?;
        place.set(Handle::Null).map(|()| object)
    }

    pub(crate) fn take_all(&self) -> Slab<Rc<T>> {
        self.objects.take()
    }

    #[inline(always)]
    fn unknown(&self, handle: Arg<Handle<P>>) -> Error {
        no_such_handle(handle.holding(()), self.what, self.class).coming_from(Source::UnknownHandle)
    }
}

#[cold]
#[inline(never)]
pub(crate) fn no_such_handle<T: Copy>(handle: Arg<T>, what: &str, class: ErrorClass) -> Error {
    handle.error(class, format_args!("is not {what}: the handle is null, freed or of another kind"))
}
