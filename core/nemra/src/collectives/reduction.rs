//! The operations that reduce: built-in ones, which are checked against the element type, and closures.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use nemra_collective::{Combine, Reducer};
use nemra_reduce::{Op, Scalar};

use super::Bare;
use crate::fatal::without_unwinding;
use crate::raw::Keep;

pub(super) mod sealed {
    pub trait Reduces<T> {
        #[doc(hidden)]
        fn reducer(&self) -> super::Reducer<'_>;

        /// What keeps the reducer's callback alive.
        #[doc(hidden)]
        fn keep(&self) -> super::Keep {
            None
        }
    }

    pub trait Number {
        #[doc(hidden)]
        const SCALAR: super::Scalar;
    }

    pub trait Integer: Number {}
}

/// An operation that combines elements of type `T`.
///
/// | Operation | Elements |
/// |---|---|
/// | [`Sum`], [`Product`], [`Min`], [`Max`] | integers of up to 64 bits, `f32`, `f64` |
/// | [`BitAnd`], [`BitOr`], [`BitXor`], [`LogicalAnd`], [`LogicalOr`], [`LogicalXor`] | those integers |
/// | the logical ones | `bool`, in blocking calls |
/// | a reference to a [`Custom`] | any `Pod` type |
///
/// ```compile_fail,E0277
/// # let job = nemra::init().unwrap();
/// job.world().allreduce(&mut [1.0f64], nemra::BitOr);
/// ```
pub trait Reduction<T>: sealed::Reduces<T> {}

impl<T, R: sealed::Reduces<T>> Reduction<T> for R {}

macro_rules! numbers {
    ($($type:ty: $scalar:expr $(, $integer:ident)?;)*) => {$(
        impl sealed::Number for $type {
            const SCALAR: Scalar = $scalar;
        }
        $(impl sealed::$integer for $type {})?
    )*};
}

numbers! {
    i8: Scalar::I8, Integer;
    u8: Scalar::U8, Integer;
    i16: Scalar::I16, Integer;
    u16: Scalar::U16, Integer;
    i32: Scalar::I32, Integer;
    u32: Scalar::U32, Integer;
    i64: Scalar::I64, Integer;
    u64: Scalar::U64, Integer;
    isize: if isize::BITS == 64 { Scalar::I64 } else { Scalar::I32 }, Integer;
    usize: if usize::BITS == 64 { Scalar::U64 } else { Scalar::U32 }, Integer;
    f32: Scalar::F32;
    f64: Scalar::F64;
}

macro_rules! builtins {
    ($($name:ident for $class:ident: $doc:literal;)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: sealed::$class> sealed::Reduces<T> for $name {
            #[inline(always)]
            fn reducer(&self) -> Reducer<'_> {
                Reducer::builtin(Op::$name, T::SCALAR).expect("the type has this operation")
            }
        }
    )*};
}

builtins! {
    Sum for Number: "Reduces to the sum. Integers wrap.";
    Product for Number: "Reduces to the product. Integers wrap.";
    Min for Number: "Reduces to the least. A number is preferred to NaN.";
    Max for Number: "Reduces to the greatest. A number is preferred to NaN.";
    BitAnd for Integer: "Reduces to the bits that are set in all.";
    BitOr for Integer: "Reduces to the bits that are set in any.";
    BitXor for Integer: "Reduces to the bits that are set in an odd number.";
    LogicalAnd for Integer: "Combines two integers to 1 if both are not zero, and else to 0.";
    LogicalOr for Integer: "Combines two integers to 1 if either is not zero, and else to 0.";
    LogicalXor for Integer: "Combines two integers to 1 if exactly one is not zero, and else to 0.";
}

impl<T: sealed::Number, const FORM: u8> sealed::Number for Bare<T, FORM> {
    const SCALAR: Scalar = T::SCALAR;
}

impl<T: sealed::Integer, const FORM: u8> sealed::Integer for Bare<T, FORM> {}

macro_rules! logical {
    ($($name:ident)*) => {$(
        impl sealed::Reduces<bool> for $name {
            fn reducer(&self) -> Reducer<'_> {
                sealed::Reduces::<u8>::reducer(self)
            }
        }

        impl<const FORM: u8> sealed::Reduces<Bare<bool, FORM>> for $name {
            fn reducer(&self) -> Reducer<'_> {
                sealed::Reduces::<u8>::reducer(self)
            }
        }
    )*};
}

logical!(LogicalAnd LogicalOr LogicalXor);

/// A reduction by a closure, which must be associative and must not call into nemra.
///
/// If the closure panics, the collective fails here and at the members that need its result.
///
/// ```
/// # let job = nemra::init()?;
/// let first_nonzero = nemra::Custom::new(|left: u32, right| if left != 0 { left } else { right });
/// let mut found = [job.rank() as u32 + 7];
/// job.world().allreduce(&mut found, &first_nonzero)?;
/// assert_eq!(found, [7]);
/// # Ok::<(), nemra::Error>(())
/// ```
#[derive(Clone)]
pub struct Custom<T> {
    combine: Rc<Combine<'static>>,
    commutative: bool,
    elements: PhantomData<fn(T) -> T>,
}

/// A user's closure, which the library may be the one to drop.
struct Closure<F>(Option<F>);

impl<F> Drop for Closure<F> {
    fn drop(&mut self) {
        without_unwinding("dropping a reduction", || drop(self.0.take()));
    }
}

/// A closure on elements as one on their bytes, whose panic is an error.
pub(crate) fn on_bytes<T: Pod>(combine: impl Fn(T, T) -> T) -> impl Fn(&[u8], &mut [u8]) -> Result<(), String> {
    let closure = Closure(Some(combine));
    move |left, right| {
        let (closure, size) = (&closure, size_of::<T>());
        let combine = closure.0.as_ref().expect("it has not been dropped");
        let all = AssertUnwindSafe(|| {
            for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
                right.copy_from_slice(bytes_of(&combine(pod_read_unaligned(left), pod_read_unaligned(right))));
            }
        });
        catch_unwind(all).map_err(|payload| {
            without_unwinding("dropping a panic", || drop(payload));
            "the reduction's closure panicked".to_owned()
        })
    }
}

impl<T: Pod> Custom<T> {
    /// A reduction whose left operand always comes from lower ranks than its right.
    pub fn new(combine: impl Fn(T, T) -> T + 'static) -> Self {
        Self { combine: Rc::new(on_bytes(combine)), commutative: false, elements: PhantomData }
    }

    /// A reduction whose operands may come in any order, which allows faster algorithms.
    pub fn commutative(combine: impl Fn(T, T) -> T + 'static) -> Self {
        Self { commutative: true, ..Self::new(combine) }
    }
}

impl<T> sealed::Reduces<T> for &Custom<T> {
    fn reducer(&self) -> Reducer<'_> {
        Reducer::custom(size_of::<T>(), self.commutative, &*self.combine)
    }

    fn keep(&self) -> Keep {
        Some(Box::new(self.combine.clone()))
    }
}

impl<T, const FORM: u8> sealed::Reduces<Bare<T, FORM>> for &Custom<T> {
    fn reducer(&self) -> Reducer<'_> {
        sealed::Reduces::<T>::reducer(self)
    }
}

impl<T> fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").field("commutative", &self.commutative).finish_non_exhaustive()
    }
}
