//! The loops that combine two arrays.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use nemra_base::{Copier, RawBuf, prefetch_for_write};

use super::long_double::LongDouble;
use super::quadruple::Quadruple;
use super::{Op, Scalar};

/// The code for one operation on one type. It leaves alone the bytes after the last whole element.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(unsafe fn(*mut u8, *const u8, *const u8, usize));

impl Kernel {
    /// `into[i] = into[i] op operand[i]`, as far as both reach.
    #[inline]
    pub fn fold(self, into: &mut [u8], operand: &[u8]) {
        let (out, len) = (into.as_mut_ptr(), into.len().min(operand.len()));
        // SAFETY: both slices hold `len` bytes, and cannot overlap.
        unsafe { self.combine(out, out, operand.as_ptr(), len) }
    }

    /// `out[i] = left[i] op right[i]`, over `len` bytes.
    ///
    /// # Safety
    /// For that length, `out` must be writable and the operands readable. Each operand is either `out` itself or
    /// does not overlap it.
    #[inline(always)]
    pub unsafe fn combine(self, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        // SAFETY: the caller vouches for the memory, and `choose` for the instructions.
        unsafe { self.0(out, left, right, len) }
    }

    /// Like `combine`, where one operand is `arriving`: memory that another CPU has just written, which is read as
    /// `copier` would. With `answer`, the result also replaces that operand.
    ///
    /// # Safety
    /// As for `combine`, over the length of `arriving`. That lies apart from `out`, and is writable if it is to `answer`.
    /// The size of an element must be a power of two.
    #[inline(always)]
    pub unsafe fn combine_arriving(
        self,
        out: *mut u8,
        left: *const u8,
        right: *const u8,
        arriving: RawBuf,
        copier: Copier,
        answer: bool,
    ) {
        const STEP: usize = 512;
        let (start, len) = (arriving.as_ptr(), arriving.len());
        if len <= STEP && !answer {
            // SAFETY: the caller vouches for the memory.
            return unsafe { self.combine(out, left, right, len) };
        }
        let strand = if copier.interleaves(len) { len.div_ceil(3 * STEP) * STEP } else { len };
        let steps = (0..strand).step_by(STEP).flat_map(|first| [first, first + strand, first + 2 * strand]);
        for at in steps.filter(|&at| at < len) {
            let ahead = (at + 2 * STEP..len.min(at + 3 * STEP)).step_by(BLOCK);
            ahead.for_each(|line| prefetch_for_write(start.wrapping_add(line)));
            let part = STEP.min(len - at);
            // SAFETY: the caller vouches for the memory, of which this is a part.
            unsafe {
                self.combine(out.add(at), left.add(at), right.add(at), part);
                if answer {
                    out.add(at).copy_to_nonoverlapping(start.add(at), part);
                }
            }
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Indexed<V, I>(V, I);

/// The kernel for `op` on `scalar`, if the type has that operation.
#[inline]
pub fn kernel(op: Op, scalar: Scalar) -> Option<Kernel> {
    macro_rules! with {
        ($type:ty, |$left:ident, $right:ident| $result:expr) => {{
            struct This;
            impl Operator<$type> for This {
                #[inline(always)]
                fn apply($left: $type, $right: $type) -> $type {
                    $result
                }
            }
            Some(choose::<$type, This, { BLOCK / size_of::<$type>() }>())
        }};
    }
    macro_rules! integer {
        ($type:ty) => {
            match op {
                Op::Sum => with!($type, |a, b| a.wrapping_add(b)),
                Op::Product => with!($type, |a, b| a.wrapping_mul(b)),
                Op::Min => with!($type, |a, b| a.min(b)),
                Op::Max => with!($type, |a, b| a.max(b)),
                Op::BitAnd => with!($type, |a, b| a & b),
                Op::BitOr => with!($type, |a, b| a | b),
                Op::BitXor => with!($type, |a, b| a ^ b),
                Op::LogicalAnd => with!($type, |a, b| ((a != 0) & (b != 0)).into()),
                Op::LogicalOr => with!($type, |a, b| ((a != 0) | (b != 0)).into()),
                Op::LogicalXor => with!($type, |a, b| ((a != 0) ^ (b != 0)).into()),
            }
        };
    }
    macro_rules! float {
        ($type:ty) => {
            match op {
                Op::Sum => with!($type, |a, b| a + b),
                Op::Product => with!($type, |a, b| a * b),
                // Spelled out, since the standard `min` and `max` may return either of two zeros.
                Op::Min => with!($type, |a, b| if (b < a) | is_nan(a) { b } else { a }),
                Op::Max => with!($type, |a, b| if (b > a) | is_nan(a) { b } else { a }),
                _ => None,
            }
        };
    }
    macro_rules! complex {
        ($type:ty) => {
            match op {
                Op::Sum => with!([$type; 2], |a, b| [a[0] + b[0], a[1] + b[1]]),
                Op::Product => with!([$type; 2], |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]),
                _ => None,
            }
        };
    }
    macro_rules! indexed {
        ($value:ty, $index:ty) => {
            match op {
                Op::Min => with!(Indexed<$value, $index>, |a, b| a.or(b, Ordering::Less)),
                Op::Max => with!(Indexed<$value, $index>, |a, b| a.or(b, Ordering::Greater)),
                _ => None,
            }
        };
    }
    match scalar {
        Scalar::I8 => integer!(i8),
        Scalar::U8 => integer!(u8),
        Scalar::I16 => integer!(i16),
        Scalar::U16 => integer!(u16),
        Scalar::I32 => integer!(i32),
        Scalar::U32 => integer!(u32),
        Scalar::I64 => integer!(i64),
        Scalar::U64 => integer!(u64),
        Scalar::I128 => integer!(i128),
        Scalar::F32 => float!(f32),
        Scalar::F64 => float!(f64),
        Scalar::ComplexF32 => complex!(f32),
        Scalar::ComplexF64 => complex!(f64),
        Scalar::IndexedI16 => indexed!(i16, i32),
        Scalar::IndexedI32 => indexed!(i32, i32),
        Scalar::IndexedI64 => indexed!(i64, i32),
        Scalar::IndexedF32 => indexed!(f32, i32),
        Scalar::IndexedF64 => indexed!(f64, i32),
        Scalar::F32IndexedByF32 => indexed!(f32, f32),
        Scalar::F64IndexedByF64 => indexed!(f64, f64),
        _ if !cfg!(target_arch = "x86_64") => None,
        Scalar::LongDouble => float!(LongDouble),
        Scalar::ComplexLongDouble => complex!(LongDouble),
        Scalar::IndexedLongDouble => indexed!(LongDouble, i32),
        Scalar::F128 => float!(Quadruple),
        Scalar::ComplexF128 => complex!(Quadruple),
    }
}

#[inline(always)]
fn is_nan<T: PartialOrd>(number: T) -> bool {
    number.partial_cmp(&number).is_none()
}

impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Indexed<V, I> {
    /// The one whose value is `better`, and among equals the one with the lower index.
    #[inline(always)]
    fn or(self, other: Self, better: Ordering) -> Self {
        let (Self(a, i), Self(b, j)) = (self, other);
        let wins = match a.partial_cmp(&b) {
            Some(Ordering::Equal) => i < j,
            Some(order) => order == better,
            None => !is_nan(a),
        };
        if wins { self } else { other }
    }
}

/// The bytes that are loaded before any is stored, which lets the compiler use vectors though operands may alias.
const BLOCK: usize = 64;

trait Operator<T> {
    fn apply(left: T, right: T) -> T;
}

#[inline]
fn choose<T: Pod, O: Operator<T>, const LANES: usize>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    // Older processors with AVX-512, which lack this part of it, slow down when they use it.
    if std::arch::is_x86_feature_detected!("avx512vbmi2") {
        return Kernel(run_avx512::<T, O, LANES>);
    } else if std::arch::is_x86_feature_detected!("avx2") {
        return Kernel(run_avx2::<T, O, LANES>);
    }
    Kernel(run::<T, O, LANES>)
}

/// # Safety
/// As for [`Kernel::combine`], on a processor with AVX-512's VBMI2.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vbmi2")]
unsafe fn run_avx512<T: Pod, O: Operator<T>, const LANES: usize>(out: *mut u8, a: *const u8, b: *const u8, len: usize) {
    // SAFETY: the caller vouches for the memory.
    unsafe { run::<T, O, LANES>(out, a, b, len) }
}

/// # Safety
/// As for [`Kernel::combine`], on a processor with AVX2.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn run_avx2<T: Pod, O: Operator<T>, const LANES: usize>(out: *mut u8, a: *const u8, b: *const u8, len: usize) {
    // SAFETY: the caller vouches for the memory.
    unsafe { run::<T, O, LANES>(out, a, b, len) }
}

/// # Safety
/// As for [`Kernel::combine`].
#[inline(always)]
unsafe fn run<T: Pod, O: Operator<T>, const LANES: usize>(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
    let mut at = 0;
    // SAFETY: every access lies within `len` bytes and is unaligned, and any bits are a valid `T`.
    unsafe {
        while len - at >= size_of::<[T; LANES]>() {
            let mut block = left.add(at).cast::<[T; LANES]>().read_unaligned();
            let other = right.add(at).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                block[lane] = O::apply(block[lane], other[lane]);
            }
            out.add(at).cast::<[T; LANES]>().write_unaligned(block);
            at += size_of::<[T; LANES]>();
        }
        while len - at >= size_of::<T>() {
            let (a, b) = (left.add(at).cast::<T>().read_unaligned(), right.add(at).cast::<T>().read_unaligned());
            out.add(at).cast::<T>().write_unaligned(O::apply(a, b));
            at += size_of::<T>();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Coded, WHOLE_ELEMENTS};

    fn folded<T: Pod>(op: Op, scalar: Scalar, left: &[T], right: &[T]) -> Vec<T> {
        let mut odd = [&[0], bytemuck::cast_slice::<T, u8>(left)].concat();
        kernel(op, scalar).unwrap().fold(&mut odd[1..], bytemuck::cast_slice(right));
        bytemuck::pod_collect_to_vec(&odd[1..])
    }

    #[test]
    fn integer_kernels_agree_with_wide_arithmetic_at_any_length_and_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        macro_rules! check {
            ($($type:ident $scalar:ident),*) => {$(
                for (op, len) in (0..).map_while(Op::from_code).flat_map(|op| [(op, 3), (op, 150)]) {
                    let mut values = || (0..len).map(|_| random.$type(..) * random.$type(0..2)).collect::<Vec<_>>();
                    let (left, right) = (values(), values());
                    let wide = left.iter().zip(&right).map(|(&a, &b)| (i128::from(a), i128::from(b)));
                    let expected = wide.map(|(a, b)| match op {
                        Op::Sum => a + b,
                        Op::Product => a.wrapping_mul(b),
                        Op::Min => a.min(b),
                        Op::Max => a.max(b),
                        Op::BitAnd => a & b,
                        Op::BitOr => a | b,
                        Op::BitXor => a ^ b,
                        Op::LogicalAnd => (a != 0 && b != 0).into(),
                        Op::LogicalOr => (a != 0 || b != 0).into(),
                        Op::LogicalXor => ((a == 0) != (b == 0)).into(),
                    } as $type);
                    assert_eq!(folded(op, Scalar::$scalar, &left, &right), expected.collect::<Vec<_>>(), "{op:?}");
                    assert_eq!(Scalar::$scalar.size(), size_of::<$type>());
                }
            )*};
        }
        check!(i8 I8, u8 U8, i16 I16, u16 U16, i32 I32, u32 U32, i64 I64, u64 U64);
    }

    #[test]
    fn indexed_values_keep_the_best_with_the_lowest_index_at_any_length() {
        let left = [Indexed(5i64, 3i32), Indexed(1, 9), Indexed(7, 2), Indexed(4, 0)].repeat(5);
        let right = [Indexed(5i64, 1i32), Indexed(2, 0), Indexed(7, 6), Indexed(3, 8)].repeat(5);
        let best = |op| Vec::from_iter(folded(op, Scalar::IndexedI64, &left, &right).iter().map(|it| (it.0, it.1)));
        assert_eq!(best(Op::Min), [(5, 1), (1, 9), (7, 2), (3, 8)].repeat(5));
        assert_eq!(best(Op::Max), [(5, 1), (2, 0), (7, 2), (4, 0)].repeat(5));
        assert!((0..).map_while(Scalar::from_code).all(|scalar| WHOLE_ELEMENTS.is_multiple_of(scalar.size())));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn quadruples_keep_bits_that_a_double_would_lose() {
        const ONE: u128 = 0x3fff << 112;
        let (tiny, two, minus_one) = ((0x3fff - 100) << 112, 0x4000u128 << 112, ONE | 1 << 127);
        assert_eq!(folded(Op::Sum, Scalar::F128, &[ONE; 5], &[tiny; 5]), [ONE | 1 << 12; 5]);
        assert_eq!(folded(Op::Product, Scalar::F128, &[two], &[minus_one]), [two | 1 << 127]);
        assert_eq!(folded(Op::Min, Scalar::F128, &[tiny, two], &[minus_one, ONE]), [minus_one, ONE]);
        assert_eq!(folded(Op::Product, Scalar::ComplexF128, &[[0, ONE]], &[[0, ONE]]), [[minus_one, 0]]);
    }

    #[test]
    fn complex_numbers_multiply_and_have_no_order() {
        assert_eq!(folded(Op::Product, Scalar::ComplexF64, &[[1.0, 2.0]; 9], &[[3.0, 4.0]; 9]), [[-5.0, 10.0]; 9]);
        assert!(kernel(Op::Min, Scalar::ComplexF64).is_none());
    }

    #[test]
    fn floats_prefer_a_number_to_nan_and_have_no_bitwise_kernels() {
        let (left, right) = ([f32::NAN, 2.0, 3.0].repeat(7), [1.0, f32::NAN, -4.0].repeat(7));
        assert_eq!(folded(Op::Min, Scalar::F32, &left, &right), [1.0, 2.0, -4.0].repeat(7));
        assert_eq!(folded(Op::Max, Scalar::F32, &left, &right), [1.0, 2.0, 3.0].repeat(7));
        assert_eq!(folded(Op::Sum, Scalar::F64, &[1.5; 9], &[4.0; 9]), [5.5; 9]);
        assert_eq!(folded(Op::Product, Scalar::F64, &[1.5; 9], &[4.0; 9]), [6.0; 9]);
        assert!(kernel(Op::BitOr, Scalar::F64).is_none());
        assert_eq!(Scalar::from_code(Scalar::F64.code()), Some(Scalar::F64));
    }
}
