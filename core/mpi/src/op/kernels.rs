//! The predefined operations on types that nemra does not know: complex numbers, `long double`, and pairs.

use std::ops::{Add, Mul, Sub};

use nemra::bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::extended::LongDouble;
use crate::abi::*;
use crate::datatype::predefined::{self, *};

/// Sets each packed element of the second slice to `first op second`.
pub(super) type Kernel = fn(&[u8], &mut [u8]);

fn each<T: Pod>(left: &[u8], right: &mut [u8], op: impl Fn(T, T) -> T) {
    for (left, right) in left.chunks_exact(size_of::<T>()).zip(right.chunks_exact_mut(size_of::<T>())) {
        let result = op(pod_read_unaligned(left), pod_read_unaligned(right));
        right.copy_from_slice(bytes_of(&result));
    }
}

fn complex<T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(op: MPI_Op) -> Option<Kernel> {
    match op {
        MPI_SUM => Some(|left, right| each(left, right, T::add)),
        MPI_PROD => Some(|left, right| each(left, right, |[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c])),
        _ => None,
    }
}

fn long_double(op: MPI_Op) -> Option<Kernel> {
    match op {
        MPI_SUM => Some(|left, right| each(left, right, LongDouble::add)),
        MPI_PROD => Some(|left, right| each(left, right, LongDouble::mul)),
        MPI_MIN => Some(|left, right| each(left, right, |a: LongDouble, b| if a < b { a } else { b })),
        MPI_MAX => Some(|left, right| each(left, right, |a: LongDouble, b| if a > b { a } else { b })),
        _ => None,
    }
}

/// Keeps the pair with the greater or the lesser value, and among equals the one with the lower index.
fn locate<V: Pod + PartialOrd, I: Pod + PartialOrd, const GREATEST: bool>(left: &[u8], right: &mut [u8]) {
    let size = size_of::<V>() + size_of::<I>();
    let read = |pair: &[u8]| -> (V, I) {
        let (value, index) = pair.split_at(size_of::<V>());
        (pod_read_unaligned(value), pod_read_unaligned(index))
    };
    for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
        let ((a, i), (b, j)) = (read(left), read(right));
        if (if GREATEST { a > b } else { a < b }) || (a == b && i < j) {
            right.copy_from_slice(left);
        }
    }
}

fn pair<V: Pod + PartialOrd, I: Pod + PartialOrd>(op: MPI_Op) -> Option<Kernel> {
    match op {
        MPI_MINLOC => Some(locate::<V, I, false>),
        MPI_MAXLOC => Some(locate::<V, I, true>),
        _ => None,
    }
}

pub(super) fn find(op: MPI_Op, datatype: MPI_Datatype) -> Option<Kernel> {
    match (datatype, predefined::class(datatype)?, plain_size(datatype)) {
        (MPI_2INT | MPI_2INTEGER, ..) => pair::<i32, i32>(op),
        (MPI_2REAL, ..) => pair::<f32, f32>(op),
        (MPI_2DOUBLE_PRECISION, ..) => pair::<f64, f64>(op),
        (MPI_SHORT_INT, ..) => pair::<i16, i32>(op),
        (MPI_LONG_INT, ..) => pair::<i64, i32>(op),
        (MPI_FLOAT_INT, ..) => pair::<f32, i32>(op),
        (MPI_DOUBLE_INT, ..) => pair::<f64, i32>(op),
        (_, Class::Complex, Some(8)) => complex::<f32>(op),
        (_, Class::Complex, Some(16)) => complex::<f64>(op),
        _ if !cfg!(target_arch = "x86_64") => None,
        (_, Class::Complex, _) => complex::<LongDouble>(op),
        (MPI_LONG_DOUBLE, ..) => long_double(op),
        (MPI_LONG_DOUBLE_INT, ..) => pair::<LongDouble, i32>(op),
        _ => None,
    }
}
