//! Every constant and field in the driver's `abi.rs` must be as `rdma-sys` has it.
#![cfg(test)]
#![allow(dead_code, non_camel_case_types)]

use std::mem::offset_of;

/// `rdma-sys` has a C enum as a number, a wrapper of one, or a Rust enum.
fn number<T>(constant: T) -> u32 {
    // SAFETY: each of those is an unsigned number of its size.
    unsafe {
        match size_of::<T>() {
            1 => std::mem::transmute_copy::<T, u8>(&constant).into(),
            4 => std::mem::transmute_copy(&constant),
            size => panic!("a constant has {size} bytes"),
        }
    }
}

fn size_of_field<S, F>(_: fn(*const S) -> *const F) -> usize {
    size_of::<F>()
}

macro_rules! constants {
    ($($($group:ident)? { $($name:ident = $value:expr,)* })*) => {
        #[test]
        fn constants_are_the_same() {
            $({
                use rdma_sys$(::$group)? as theirs;
                $(assert_eq!($value, number(theirs::$name), stringify!($name));)*
            })*
        }
    };
}

macro_rules! structs {
    ($($kind:tt $name:ident $(@$part:ident)? { $($field:ident $(($($theirs:tt)*))?: $type:ty,)* })*) => {
        $(#[derive(Clone, Copy)] #[repr(C)] pub(crate) $kind $name { $($field: $type,)* })*

        #[test]
        #[allow(unused_unsafe)]
        fn layouts_are_the_same() {
            $(
                let start = start_within_theirs!($name $($part)?);
                $(compare_field!(start, $name, $field: $type $(, [$($theirs)*])?);)*
            )*
        }
    };
}

/// Where our struct begins within theirs. One that is whole must have their size and alignment.
macro_rules! start_within_theirs {
    ($name:ident) => {{
        assert_eq!(std::alloc::Layout::new::<$name>(), std::alloc::Layout::new::<rdma_sys::$name>(), stringify!($name));
        0
    }};
    ($name:ident start) => {
        0
    };
    ($name:ident end) => {
        offset_of!(rdma_sys::$name, context) - size_of::<$name>()
    };
}

macro_rules! compare_field {
    ($start:expr, $name:ident, $field:ident: $type:ty, []) => {};
    ($start:expr, $name:ident, $field:ident: $type:ty) => {
        compare_field!($start, $name, $field: $type, [$field])
    };
    ($start:expr, $name:ident, $field:ident: $type:ty, [$($theirs:tt)*]) => {
        // SAFETY: the closure is never called.
        let size = size_of_field(|it: *const rdma_sys::$name| unsafe { &raw const (*it).$($theirs)* });
        assert_eq!(
            ($start + offset_of!($name, $field), size_of::<$type>()),
            (offset_of!(rdma_sys::$name, $($theirs)*), size),
            concat!("the offset and size of ", stringify!($name), ".", stringify!($field))
        );
    };
}

include!("../../../drivers/verbs/src/sys/abi.rs");
