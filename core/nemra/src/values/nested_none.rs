//! Finds what CBOR would silently change. It writes `Some(x)` as `x`, and both `None` and `()` as null, so that
//! `Some(None)` and `Some(())` would arrive as `None`.

use serde::de::value::Error;
use serde::ser::{self, Error as _, Serialize};

/// Says why `value` cannot be sent, if so.
pub(super) fn check<T: Serialize + ?Sized>(value: &T) -> Result<(), String> {
    value.serialize(Walk::TOP).map_err(|why| why.to_string())
}

/// A serialiser that writes nothing.
#[derive(Clone, Copy)]
struct Walk {
    is_within_some: bool,
}

impl Walk {
    const TOP: Self = Self { is_within_some: false };

    fn null(self) -> Result<(), Error> {
        let why = "it holds `Some(None)` or `Some(())`, which would arrive as `None`; use an enum";
        if self.is_within_some { Err(Error::custom(why)) } else { Ok(()) }
    }
}

macro_rules! methods {
    ($($($name:ident($($argument:ty),*))* -> $output:ty = |$walk:ident| $body:expr;)*) => {$($(
        fn $name(self, $(_: $argument),*) -> Result<$output, Error> {
            let $walk = self;
            $body
        }
    )*)*};
}

type Name = &'static str;

impl ser::Serializer for Walk {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_str(&str) serialize_bytes(&[u8]) serialize_unit_variant(Name, u32, Name) -> () = |_walk| Ok(());

        serialize_none() serialize_unit() serialize_unit_struct(Name) -> () = |walk| walk.null();

        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(Name, usize) serialize_tuple_struct(Name, usize)
        serialize_struct_variant(Name, u32, Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
            -> Self = |_walk| Ok(Self::TOP);
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(Self { is_within_some: true })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(Self::TOP)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compounds {
    ($($kind:ident: $($part:ident($($name:ty)?))*;)*) => {$(
        impl ser::$kind for Walk {
            type Ok = ();
            type Error = Error;

            $(fn $part<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error> {
                value.serialize(*self)
            })*

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}
