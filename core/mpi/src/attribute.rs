//! What a program hangs on communicators, datatypes and windows: attributes and names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr::{from_ref, null_mut};

use slab::Slab;

use crate::abi::*;
use crate::datatype::predefined;
use crate::error::{Error, LAST_USED_CODE, Result, Source};
use crate::export::Arg;
use crate::table::{Serial, no_such_handle};

const FIRST_KEY: int = 0x6800_0000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Comm,
    Datatype,
    Window,
}

#[derive(Clone, Copy)]
struct Key {
    kind: Kind,
    copy: Option<MPI_Copy_function>,
    delete: Option<MPI_Delete_function>,
    state: *mut void,
    /// Its attributes, and the program's handle until that is freed.
    users: usize,
    is_freed: bool,
}

#[derive(Default)]
struct Notes {
    /// By key, the value and how many attributes had been set before it.
    attributes: BTreeMap<int, (*mut void, u64)>,
    set_so_far: u64,
    name: Option<Vec<u8>>,
}

static KEYS: Serial<RefCell<Slab<Key>>> = Serial(RefCell::new(Slab::new()));
/// By handle, which differs between kinds of object. It is never borrowed during a callback.
static NOTES: Serial<RefCell<BTreeMap<int, Notes>>> = Serial(RefCell::new(BTreeMap::new()));

impl Kind {
    fn object(self, handle: Arg<int>) -> Result<int> {
        match self {
            Self::Comm => handle.comm().map(drop),
            Self::Datatype => handle.datatype().map(drop),
            Self::Window => handle.window().map(drop),
        }
        .map(|()| handle.raw())
    }

    fn key(self, keyval: Arg<int>) -> Result<int> {
        let known = KEYS.borrow().get(index(keyval.raw())).is_some_and(|key| key.kind == self);
        let what = "a key that the program made for this kind of object";
        if known { Ok(keyval.raw()) } else { Err(no_such_handle(keyval, what, MPI_ERR_KEYVAL)) }
    }

    fn create_key(
        self,
        copy: Arg<Option<MPI_Copy_function>>,
        delete: Arg<Option<MPI_Delete_function>>,
        keyval: Arg<*mut int>,
        state: Arg<*mut void>,
    ) -> Result<()> {
        let key =
            Key { kind: self, copy: copy.raw(), delete: delete.raw(), state: state.raw(), users: 1, is_freed: false };
        keyval.set_with(|| Ok(FIRST_KEY + KEYS.borrow_mut().insert(key) as int))
    }

    fn free_key(self, keyval: Arg<*mut int>) -> Result<()> {
        let known = self.key(keyval.get()?)?;
        if !std::mem::replace(&mut KEYS.borrow_mut()[index(known)].is_freed, true) {
            release(known);
        }
        keyval.set(MPI_KEYVAL_INVALID)
    }

    fn set(self, object: Arg<int>, keyval: Arg<int>, value: Arg<*mut void>) -> Result<()> {
        let (object, keyval) = (self.object(object)?, self.key(keyval)?);
        holding(keyval, || delete(object, keyval).map(|()| add(object, keyval, value.raw())))
    }

    fn get(self, object: Arg<int>, keyval: Arg<int>, value: Arg<*mut void>, flag: Arg<*mut int>) -> Result<()> {
        static TAG_UB: int = nemra::MAX_TAG as int;
        let handle = self.object(object)?;
        let address = |value: &int| Some(from_ref(value).cast_mut().cast());
        let found = match (self, keyval.raw()) {
            (Self::Comm, MPI_TAG_UB) => address(&TAG_UB),
            (Self::Comm, MPI_HOST) => address(const { &MPI_PROC_NULL }),
            (Self::Comm, MPI_IO) => address(const { &MPI_ANY_SOURCE }),
            (Self::Comm, MPI_WTIME_IS_GLOBAL) => address(const { &0 }),
            (Self::Comm, MPI_LASTUSEDCODE) => Some(LAST_USED_CODE.as_ptr().cast()),
            (Self::Comm, MPI_UNIVERSE_SIZE | MPI_APPNUM) => None,
            (Self::Window, key @ MPI_WIN_BASE..=MPI_WIN_MODEL) => object.window()?.attribute(key),
            _ => value_of(handle, self.key(keyval)?),
        };
        flag.set_flag(found.is_some())?;
        found.map_or(Ok(()), |found| value.cast::<*mut void>().set(found))
    }

    fn delete(self, object: Arg<int>, keyval: Arg<int>) -> Result<()> {
        delete(self.object(object)?, self.key(keyval)?)
    }

    fn set_name(self, object: Arg<int>, name: Arg<*const c_char>) -> Result<()> {
        let name = name.text()?.trim_ascii_end().to_vec();
        with_notes(self.object(object)?, |notes| notes.name = Some(name));
        Ok(())
    }

    fn get_name(self, object: Arg<int>, name: Arg<*mut c_char>, resultlen: Arg<*mut int>) -> Result<()> {
        let default = match self.object(object)? {
            MPI_COMM_WORLD => "MPI_COMM_WORLD",
            MPI_COMM_SELF => "MPI_COMM_SELF",
            handle => predefined::name(handle).unwrap_or(""),
        };
        let given = with_notes(object.raw(), |notes| notes.name.clone());
        resultlen.set(name.set_text(given.unwrap_or_else(|| default.into()), MPI_MAX_OBJECT_NAME)?)
    }
}

fn with_notes<R>(object: int, access: impl FnOnce(&mut Notes) -> R) -> R {
    access(NOTES.borrow_mut().entry(object).or_default())
}

fn value_of(object: int, keyval: int) -> Option<*mut void> {
    NOTES.borrow().get(&object)?.attributes.get(&keyval).map(|&(value, _)| value)
}

/// The keys of an object's attributes, oldest first.
fn keys_of(object: int) -> Vec<int> {
    let notes = NOTES.borrow();
    let mut attributes = Vec::from_iter(notes.get(&object).into_iter().flat_map(|notes| &notes.attributes));
    attributes.sort_unstable_by_key(|(_, (_, age))| *age);
    attributes.into_iter().map(|(&keyval, _)| keyval).collect()
}

fn index(keyval: int) -> usize {
    keyval.wrapping_sub(FIRST_KEY) as usize
}

fn key(keyval: int) -> Key {
    KEYS.borrow()[index(keyval)]
}

fn retain(keyval: int) {
    KEYS.borrow_mut()[index(keyval)].users += 1;
}

fn release(keyval: int) {
    let mut keys = KEYS.borrow_mut();
    keys[index(keyval)].users -= 1;
    if keys[index(keyval)].users == 0 {
        keys.remove(index(keyval));
    }
}

/// Keeps a key through callbacks, which may free it and delete its attributes.
fn holding<R>(keyval: int, callbacks: impl FnOnce() -> R) -> R {
    retain(keyval);
    let outcome = callbacks();
    release(keyval);
    outcome
}

fn succeeded(code: int, what: &str) -> Result<()> {
    let failure = || Error::new(code, format!("an attribute's {what} function returned {code}"));
    if code == MPI_SUCCESS { Ok(()) } else { Err(failure().coming_from(Source::Callback)) }
}

fn add(object: int, keyval: int, value: *mut void) {
    let replaced = with_notes(object, |notes| {
        notes.set_so_far += 1;
        notes.attributes.insert(keyval, (value, notes.set_so_far))
    });
    if replaced.is_none() {
        retain(keyval);
    }
}

/// Removes an attribute without a callback.
fn forget(object: int, keyval: int) {
    if NOTES.borrow_mut().get_mut(&object).and_then(|notes| notes.attributes.remove(&keyval)).is_some() {
        release(keyval);
    }
}

fn delete(object: int, keyval: int) -> Result<()> {
    let Some(value) = value_of(object, keyval) else { return Ok(()) };
    if let Key { delete: Some(delete), state, .. } = key(keyval) {
        // SAFETY: the program gave this function for this purpose.
        succeeded(unsafe { delete(object, keyval, value, state) }, "delete")?;
    }
    forget(object, keyval);
    Ok(())
}

/// Deletes an object's attributes, newest first, and its name.
pub(crate) fn delete_all(object: int) -> Result<()> {
    // A callback may set further ones.
    while let keys @ [_, ..] = &keys_of(object)[..] {
        keys.iter().rev().try_for_each(|&keyval| delete(object, keyval))?;
    }
    NOTES.borrow_mut().remove(&object);
    Ok(())
}

/// Gives a duplicate those attributes that their keys' functions choose to copy. If one fails, the duplicate has none.
pub(crate) fn copy_all(original: int, duplicate: int) -> Result<()> {
    let copied = keys_of(original).into_iter().try_for_each(|keyval| copy(original, duplicate, keyval));
    if copied.is_err() {
        for keyval in keys_of(duplicate).into_iter().rev() {
            delete(duplicate, keyval).unwrap_or_else(|_| forget(duplicate, keyval));
        }
        NOTES.borrow_mut().remove(&duplicate);
    }
    copied
}

fn copy(original: int, duplicate: int, keyval: int) -> Result<()> {
    let Some(value) = value_of(original, keyval) else { return Ok(()) };
    let Key { copy: Some(copy), state, .. } = key(keyval) else { return Ok(()) };
    holding(keyval, || {
        let (mut copied, mut keep): (*mut void, int) = (null_mut(), 0);
        // SAFETY: the program gave this function for this purpose.
        succeeded(unsafe { copy(original, keyval, state, value, (&raw mut copied).cast(), &raw mut keep) }, "copy")?;
        if keep != 0 {
            add(duplicate, keyval, copied);
        }
        Ok(())
    })
}

/// What the ABI calls `MPI_COMM_DUP_FN` and its like.
#[unsafe(export_name = "MPIR_Dup_fn")]
unsafe extern "C" fn copy_value(
    _: int,
    _: int,
    _: *mut void,
    old: *mut void,
    new: *mut *mut void,
    keep: *mut int,
) -> int {
    // SAFETY: a copy function is given places for both.
    unsafe { (*new, *keep) = (old, 1) };
    MPI_SUCCESS
}

/// The same functions for each kind of object.
macro_rules! attribute_functions {
    ($($kind:ident($object:ident: $type:ty, $copy:ty, $delete:ty):
        $create_key:ident $free_key:ident $set:ident $get:ident $remove:ident
        $(, $set_name:ident $get_name:ident)?;)*) => {
        functions! {$(
            fn $create_key(copy_fn: Option<$copy>, delete_fn: Option<$delete>, keyval: *mut int, state: *mut void) {
                Kind::$kind.create_key(copy_fn, delete_fn, keyval, state)
            }
            fn $free_key(keyval: *mut int) {
                Kind::$kind.free_key(keyval)
            }
            fn $set($object: $type, keyval: int, attribute_val: *mut void) {
                Kind::$kind.set($object, keyval, attribute_val)
            }
            fn $get($object: $type, keyval: int, attribute_val: *mut void, flag: *mut int) {
                Kind::$kind.get($object, keyval, attribute_val, flag)
            }
            fn $remove($object: $type, keyval: int) {
                Kind::$kind.delete($object, keyval)
            }
            $(fn $set_name($object: $type, name: *const c_char) {
                Kind::$kind.set_name($object, name)
            }
            fn $get_name($object: $type, name: *mut c_char, resultlen: *mut int) {
                Kind::$kind.get_name($object, name, resultlen)
            })?
        )*}
    };
}

attribute_functions! {
    Comm(comm: MPI_Comm, MPI_Comm_copy_attr_function, MPI_Comm_delete_attr_function):
        MPI_Comm_create_keyval MPI_Comm_free_keyval MPI_Comm_set_attr MPI_Comm_get_attr MPI_Comm_delete_attr,
        MPI_Comm_set_name MPI_Comm_get_name;
    Comm(comm: MPI_Comm, MPI_Copy_function, MPI_Delete_function):
        MPI_Keyval_create MPI_Keyval_free MPI_Attr_put MPI_Attr_get MPI_Attr_delete;
    Datatype(datatype: MPI_Datatype, MPI_Type_copy_attr_function, MPI_Type_delete_attr_function):
        MPI_Type_create_keyval MPI_Type_free_keyval MPI_Type_set_attr MPI_Type_get_attr MPI_Type_delete_attr,
        MPI_Type_set_name MPI_Type_get_name;
    Window(win: MPI_Win, MPI_Win_copy_attr_function, MPI_Win_delete_attr_function):
        MPI_Win_create_keyval MPI_Win_free_keyval MPI_Win_set_attr MPI_Win_get_attr MPI_Win_delete_attr,
        MPI_Win_set_name MPI_Win_get_name;
}
