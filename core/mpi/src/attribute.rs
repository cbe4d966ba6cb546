//! What a program hangs on communicators, datatypes and windows: attributes and names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr::{from_ref, null_mut};

use crate::abi::*;
use crate::datatype::predefined;
use crate::error::{Error, LAST_USED_CODE, Result};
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
}

#[derive(Default)]
struct Notes {
    /// Keys and values, oldest first.
    attributes: Vec<(int, *mut void)>,
    name: Option<Vec<u8>>,
}

/// A key outlives its handle for as long as attributes use it, so none is ever removed.
static KEYS: Serial<RefCell<Vec<Key>>> = Serial(RefCell::new(Vec::new()));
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
        let known =
            KEYS.borrow().get(keyval.raw().wrapping_sub(FIRST_KEY) as usize).is_some_and(|key| key.kind == self);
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
        let mut keys = KEYS.borrow_mut();
        keyval.set(FIRST_KEY + keys.len() as int)?;
        keys.push(Key { kind: self, copy: copy.raw(), delete: delete.raw(), state: state.raw() });
        Ok(())
    }

    fn free_key(self, keyval: Arg<*mut int>) -> Result<()> {
        self.key(keyval.get()?)?;
        keyval.set(MPI_KEYVAL_INVALID)
    }

    fn set(self, object: Arg<int>, keyval: Arg<int>, value: Arg<*mut void>) -> Result<()> {
        self.delete(object, keyval)?;
        with_notes(object.raw(), |notes| notes.attributes.push((keyval.raw(), value.raw())));
        Ok(())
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
    with_notes(object, |notes| notes.attributes.iter().find(|(key, _)| *key == keyval).map(|(_, value)| *value))
}

fn key(keyval: int) -> Key {
    KEYS.borrow()[(keyval - FIRST_KEY) as usize]
}

fn succeeded(code: int, what: &str) -> Result<()> {
    let failure = || Error::new(MPI_ERR_OTHER, format!("an attribute's {what} function returned {code}"));
    if code == MPI_SUCCESS { Ok(()) } else { Err(failure()) }
}

fn delete(object: int, keyval: int) -> Result<()> {
    if let (Some(value), Key { delete: Some(delete), state, .. }) = (value_of(object, keyval), key(keyval)) {
        // SAFETY: the program gave this function for this purpose.
        succeeded(unsafe { delete(object, keyval, value, state) }, "delete")?;
    }
    with_notes(object, |notes| notes.attributes.retain(|(key, _)| *key != keyval));
    Ok(())
}

/// Deletes an object's attributes, newest first, and its name.
pub(crate) fn delete_all(object: int) -> Result<()> {
    while let Some((keyval, _)) = with_notes(object, |notes| notes.attributes.last().copied()) {
        delete(object, keyval)?;
    }
    NOTES.borrow_mut().remove(&object);
    Ok(())
}

/// Gives a duplicate those attributes that their keys' functions choose to copy.
pub(crate) fn copy_all(original: int, duplicate: int) -> Result<()> {
    for (keyval, value) in with_notes(original, |notes| notes.attributes.clone()) {
        let Key { copy: Some(copy), state, .. } = key(keyval) else { continue };
        let (mut copied, mut keep): (*mut void, int) = (null_mut(), 0);
        // SAFETY: the program gave this function for this purpose.
        succeeded(unsafe { copy(original, keyval, state, value, (&raw mut copied).cast(), &raw mut keep) }, "copy")?;
        if keep != 0 {
            with_notes(duplicate, |notes| notes.attributes.push((keyval, copied)));
        }
    }
    Ok(())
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
