//! What a program hangs on communicators, datatypes and windows: attributes and names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;

use nix::sys::pthread::{Pthread, pthread_self};
use slab::Slab;

use crate::argument::{Arg, Peer};
use crate::callback::{CopyFunction, DeleteFunction, failure};
use crate::constants::ErrorClass::MPI_ERR_KEYVAL;
use crate::constants::{Flavor, Model};
use crate::error::{Code, Result};
use crate::handle::{Handle, KeyHandle, Kind, Object};
use crate::table::no_such_handle;
use crate::threads;

/// The value of an attribute. C gets each but the first as a pointer to its number.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is its type")]
pub enum AttributeValue {
    Pointer(*mut c_void),
    Number(usize),
    Peer(Peer),
    Flavor(Flavor),
    Model(Model),
    Code(Code),
}

/// What the program has given for a key.
#[derive(Clone, Copy)]
pub(crate) struct KeyFunctions {
    pub(crate) copy: Option<CopyFunction>,
    pub(crate) delete: Option<DeleteFunction>,
    pub(crate) state: *mut c_void,
}

struct Key {
    kind: Kind,
    functions: KeyFunctions,
    /// Its attributes, and the program's handle until that is freed.
    users: usize,
    is_freed: bool,
}

#[derive(Default)]
struct Notes {
    /// By key, the value and how many attributes had been set before it.
    attributes: BTreeMap<usize, (*mut c_void, u64)>,
    set_so_far: u64,
    name: Option<Vec<u8>>,
}

/// No table is borrowed during a callback.
pub(crate) struct Attributes {
    keys: RefCell<Slab<Key>>,
    notes: RefCell<BTreeMap<Object, Notes>>,
    /// The attributes whose delete function is running, and on which thread.
    deleting: RefCell<Vec<((Object, usize), Pthread)>>,
}

impl Attributes {
    pub(crate) const fn new() -> Self {
        Self {
            keys: RefCell::new(Slab::new()),
            notes: RefCell::new(BTreeMap::new()),
            deleting: RefCell::new(Vec::new()),
        }
    }

    pub(crate) fn create_key(&self, kind: Kind, functions: KeyFunctions) -> KeyHandle {
        Handle::at(self.keys.borrow_mut().insert(Key { kind, functions, users: 1, is_freed: false }))
    }

    pub(crate) fn free_key(&self, kind: Kind, keyval: Arg<KeyHandle>) -> Result<()> {
        let key = self.key(kind, keyval)?;
        if !std::mem::replace(&mut self.keys.borrow_mut()[key].is_freed, true) {
            self.release(key);
        }
        Ok(())
    }

    pub(crate) fn get(&self, object: Object, keyval: Arg<KeyHandle>) -> Result<Option<*mut c_void>> {
        Ok(self.value(object, self.key(object.kind(), keyval)?))
    }

    pub(crate) fn set(&self, object: Object, keyval: Arg<KeyHandle>, value: *mut c_void) -> Result<()> {
        let key = self.key(object.kind(), keyval)?;
        self.holding(key, || self.delete_one(object, key).map(|()| self.add(object, key, value)))
    }

    pub(crate) fn delete(&self, object: Object, keyval: Arg<KeyHandle>) -> Result<()> {
        self.delete_one(object, self.key(object.kind(), keyval)?)
    }

    /// Deletes an object's attributes, newest first, and its name.
    pub(crate) fn delete_all(&self, object: Object) -> Result<()> {
        // A callback may set further ones.
        while let keys @ [_, ..] = &self.keys_of(object)[..] {
            keys.iter().rev().try_for_each(|&key| self.delete_one(object, key))?;
        }
        self.notes.borrow_mut().remove(&object);
        Ok(())
    }

    /// Gives a duplicate the attributes that their keys' functions choose to copy. If one fails, the duplicate has none.
    pub(crate) fn copy_all(&self, original: Object, duplicate: Object) -> Result<()> {
        let copied = self.keys_of(original).into_iter().try_for_each(|key| self.copy_one(original, duplicate, key));
        if copied.is_err() {
            for key in self.keys_of(duplicate).into_iter().rev() {
                self.delete_one(duplicate, key).unwrap_or_else(|_| self.forget(duplicate, key));
            }
            self.notes.borrow_mut().remove(&duplicate);
        }
        copied
    }

    /// The name that the program has given it.
    pub(crate) fn name(&self, object: Object) -> Option<Vec<u8>> {
        self.notes.borrow().get(&object)?.name.clone()
    }

    pub(crate) fn set_name(&self, object: Object, name: &[u8]) {
        self.notes.borrow_mut().entry(object).or_default().name = Some(name.trim_ascii_end().to_vec());
    }

    fn key(&self, kind: Kind, keyval: Arg<KeyHandle>) -> Result<usize> {
        let is_known = |place: &usize| self.keys.borrow().get(*place).is_some_and(|key| key.kind == kind);
        let what = "a key that the program made for this kind of object";
        keyval.value().place().filter(is_known).ok_or_else(|| no_such_handle(keyval, what, MPI_ERR_KEYVAL))
    }

    fn functions(&self, key: usize) -> KeyFunctions {
        self.keys.borrow()[key].functions
    }

    fn value(&self, object: Object, key: usize) -> Option<*mut c_void> {
        self.notes.borrow().get(&object)?.attributes.get(&key).map(|&(value, _)| value)
    }

    /// The keys of an object's attributes, oldest first.
    fn keys_of(&self, object: Object) -> Vec<usize> {
        let notes = self.notes.borrow();
        let mut attributes = Vec::from_iter(notes.get(&object).into_iter().flat_map(|notes| &notes.attributes));
        attributes.sort_unstable_by_key(|(_, (_, age))| *age);
        attributes.into_iter().map(|(&key, _)| key).collect()
    }

    fn retain(&self, key: usize) {
        self.keys.borrow_mut()[key].users += 1;
    }

    fn release(&self, key: usize) {
        let mut keys = self.keys.borrow_mut();
        keys[key].users -= 1;
        if keys[key].users == 0 {
            keys.remove(key);
        }
    }

    /// Keeps a key through callbacks, which may free it and delete its attributes.
    fn holding<R>(&self, key: usize, callbacks: impl FnOnce() -> R) -> R {
        self.retain(key);
        let outcome = callbacks();
        self.release(key);
        outcome
    }

    fn add(&self, object: Object, key: usize, value: *mut c_void) {
        let mut all = self.notes.borrow_mut();
        let notes = all.entry(object).or_default();
        notes.set_so_far += 1;
        if notes.attributes.insert(key, (value, notes.set_so_far)).is_none() {
            self.retain(key);
        }
    }

    /// Removes an attribute without a callback.
    fn forget(&self, object: Object, key: usize) {
        if self.notes.borrow_mut().get_mut(&object).and_then(|notes| notes.attributes.remove(&key)).is_some() {
            self.release(key);
        }
    }

    fn delete_one(&self, object: Object, key: usize) -> Result<()> {
        let own = ((object, key), pthread_self());
        // Two threads must not free one value.
        while self.deleting.borrow().iter().any(|other| other.0 == own.0 && other.1 != own.1) {
            threads::outside(std::thread::yield_now);
        }
        let Some(value) = self.value(object, key) else { return Ok(()) };
        if let KeyFunctions { delete: Some(delete), state, .. } = self.functions(key) {
            self.deleting.borrow_mut().push(own);
            let deleted = delete.call((object, Handle::at(key), state, value));
            self.deleting.borrow_mut().retain(|other| *other != own);
            deleted.map_err(|code| failure("an attribute's delete function", code))?;
        }
        self.forget(object, key);
        Ok(())
    }

    fn copy_one(&self, original: Object, duplicate: Object, key: usize) -> Result<()> {
        let Some(value) = self.value(original, key) else { return Ok(()) };
        let KeyFunctions { copy: Some(copy), state, .. } = self.functions(key) else { return Ok(()) };
        self.holding(key, || {
            let copied = copy
                .call((original, Handle::at(key), state, value))
                .map_err(|code| failure("an attribute's copy function", code))?;
            copied.into_iter().for_each(|copied| self.add(duplicate, key, copied));
            Ok(())
        })
    }
}
