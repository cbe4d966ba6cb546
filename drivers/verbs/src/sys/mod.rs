//! libibverbs and librdmacm as C sees them: their types, their functions, and their ways of failing.

mod calls;
mod handle;
mod library;

pub(crate) use abi::*;
pub(crate) use calls::*;
pub(crate) use handle::{Handle, check, handle, set_nonblocking};
pub(crate) use library::{load_manager, load_verbs, manager, verbs};

macro_rules! constants {
    ($($($group:ident)? { $($name:ident = $value:expr,)* })*) => {
        $($(pub(crate) const $name: u32 = $value;)*)*
    };
}

macro_rules! structs {
    ($($kind:tt $name:ident $(@$part:ident)? { $($field:ident $(($($theirs:tt)*))?: $type:ty,)* })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub(crate) $kind $name {
            $(pub(crate) $field: $type,)*
        }
    )*};
}

#[allow(non_camel_case_types)]
mod abi {
    include!("abi.rs");
}
