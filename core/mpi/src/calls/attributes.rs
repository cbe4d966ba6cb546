//! Attributes and names. Each kind of object has the same procedures.

use std::ffi::c_void;

use crate::argument::{Arg, InOut, Out, Peer, Text};
use crate::attribute::{AttributeValue, KeyFunctions};
use crate::callback::{CopyFunction, DeleteFunction};
use crate::constants::PredefinedKey::*;
use crate::constants::{PredefinedType, limits};
use crate::error::Result;
use crate::handle::{CommHandle, Handle, KeyHandle, Kind, Object, TypeHandle, WindowHandle};
use crate::library::Library;

macro_rules! procedures {
    ($($kind:ident($handle:ty, $check:ident): $create_key:ident $free_key:ident $set:ident $get:ident $delete:ident
        $set_name:ident $get_name:ident;)*) => {
        impl Library {$(
            pub fn $create_key(
                &self,
                copy_fn: Arg<Option<CopyFunction>>,
                delete_fn: Arg<Option<DeleteFunction>>,
                keyval: Out<KeyHandle>,
                state: Arg<*mut c_void>,
            ) -> Result<()> {
                let functions = KeyFunctions { copy: copy_fn.value(), delete: delete_fn.value(), state: state.value() };
                keyval.set_with(|| Ok(self.attributes.create_key(Kind::$kind, functions)))
            }

            pub fn $free_key(&self, keyval: InOut<KeyHandle>) -> Result<()> {
                self.attributes.free_key(Kind::$kind, keyval.get()?)?;
                keyval.set(Handle::Null)
            }

            pub fn $set(&self, object: Arg<$handle>, keyval: Arg<KeyHandle>, value: Arg<*mut c_void>) -> Result<()> {
                self.attributes.set(self.$check(object)?, keyval, value.value())
            }

            pub fn $get(
                &self,
                object: Arg<$handle>,
                keyval: Arg<KeyHandle>,
                value: Out<AttributeValue>,
                flag: Out<bool>,
            ) -> Result<()> {
                let found = self.attribute(self.$check(object)?, keyval)?;
                flag.set(found.is_some())?;
                found.map_or(Ok(()), |found| value.set(found))
            }

            pub fn $delete(&self, object: Arg<$handle>, keyval: Arg<KeyHandle>) -> Result<()> {
                self.attributes.delete(self.$check(object)?, keyval)
            }

            pub fn $set_name(&self, object: Arg<$handle>, name: Arg<Text>) -> Result<()> {
                let name = name.bytes()?;
                self.$check(object).map(|object| self.attributes.set_name(object, name))
            }

            pub fn $get_name(&self, object: Arg<$handle>, name: Out<u8>, resultlen: Out<usize>) -> Result<()> {
                let object = if object.value() == Handle::Null { Object::$kind(Handle::Null) } else { self.$check(object)? };
                resultlen.set(name.set_text(self.name(object), limits::OBJECT_NAME)?)
            }
        )*}
    };
}

procedures! {
    Comm(CommHandle, comm_object): comm_create_keyval comm_free_keyval comm_set_attr comm_get_attr comm_delete_attr
        comm_set_name comm_get_name;
    Datatype(TypeHandle, type_object): type_create_keyval type_free_keyval type_set_attr type_get_attr type_delete_attr
        type_set_name type_get_name;
    Window(WindowHandle, window_object): win_create_keyval win_free_keyval win_set_attr win_get_attr win_delete_attr
        win_set_name win_get_name;
}

impl Library {
    fn comm_object(&self, comm: Arg<CommHandle>) -> Result<Object> {
        self.comm(&comm).map(|_| Object::Comm(comm.value()))
    }

    fn type_object(&self, datatype: Arg<TypeHandle>) -> Result<Object> {
        self.types.get(datatype).map(|_| Object::Datatype(datatype.value()))
    }

    fn window_object(&self, win: Arg<WindowHandle>) -> Result<Object> {
        self.window(&win).map(|_| Object::Window(win.value()))
    }

    fn attribute(&self, object: Object, keyval: Arg<KeyHandle>) -> Result<Option<AttributeValue>> {
        let predefined = match (object, keyval.value()) {
            (Object::Comm(_), Handle::Predefined(key)) => match key {
                MPI_TAG_UB => Some(AttributeValue::Number(nemra::MAX_TAG as usize)),
                MPI_HOST => Some(AttributeValue::Peer(Peer::Nobody)),
                MPI_IO => Some(AttributeValue::Peer(Peer::Any)),
                MPI_WTIME_IS_GLOBAL => Some(AttributeValue::Number(0)),
                MPI_LASTUSEDCODE => Some(AttributeValue::Code(self.codes.last_used())),
                MPI_APPNUM => {
                    let number = nemra::raw::program_number(self.job()?);
                    return Ok(number.map(|number| AttributeValue::Number(number as usize)));
                }
                MPI_UNIVERSE_SIZE => return Ok(None),
                _ => None,
            },
            (Object::Window(win), Handle::Predefined(key)) => self.windows.find(win).and_then(|it| it.attribute(key)),
            _ => None,
        };
        match predefined {
            Some(value) => Ok(Some(value)),
            None => Ok(self.attributes.get(object, keyval)?.map(AttributeValue::Pointer)),
        }
    }

    fn name(&self, object: Object) -> Vec<u8> {
        self.attributes.name(object).unwrap_or_else(|| match object {
            Object::Comm(CommHandle::WORLD) => "MPI_COMM_WORLD".into(),
            Object::Comm(CommHandle::SELF) => "MPI_COMM_SELF".into(),
            // It has two names, and programs expect this one.
            Object::Datatype(Handle::Predefined(PredefinedType::MPI_C_FLOAT_COMPLEX)) => "MPI_C_COMPLEX".into(),
            Object::Datatype(Handle::Predefined(name)) => format!("{name:?}").into(),
            Object::Comm(Handle::Null) => "MPI_COMM_NULL".into(),
            Object::Datatype(Handle::Null) => "MPI_DATATYPE_NULL".into(),
            Object::Window(Handle::Null) => "MPI_WIN_NULL".into(),
            _ => Vec::new(),
        })
    }
}
