//! The representation `external32`, which is the same on every machine: big-endian, with the standard's sizes.

use super::predefined::Class;
use crate::constants::ErrorClass::MPI_ERR_CONVERSION;
use crate::constants::PredefinedType::{self, *};
use crate::error::{Error, Result};

/// The size of a basic element.
pub(crate) fn size_of(name: PredefinedType) -> usize {
    match name {
        MPI_LONG | MPI_UNSIGNED_LONG => 4,
        MPI_WCHAR => 2,
        _ => native_size(name),
    }
}

pub(crate) fn native_size(name: PredefinedType) -> usize {
    name.plain_size().expect("a basic element has no gaps")
}

/// How the numbers in a basic element are converted.
#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    name: PredefinedType,
    /// The sizes of one number.
    native: usize,
    external: usize,
}

impl Conversion {
    pub(crate) fn of(name: PredefinedType) -> Self {
        let numbers = if name.class() == Class::Complex { 2 } else { 1 };
        Self { name, native: native_size(name) / numbers, external: size_of(name) / numbers }
    }

    /// The lengths of `count` elements here, and outside.
    pub(crate) fn lengths(self, count: usize) -> (usize, usize) {
        (count * native_size(self.name), count * size_of(self.name))
    }

    pub(crate) fn write(self, native: &[u8], external: &mut [u8]) -> Result<()> {
        for (from, to) in native.chunks_exact(self.native).zip(external.chunks_exact_mut(self.external)) {
            let mut bytes = [0; 16];
            bytes[..self.native].copy_from_slice(from);
            let number = u128::from_le_bytes(bytes);
            if self.widen(number & self.mask(self.external)) != number {
                let text = format!("a value of {:?} does not fit the {} bytes of external32", self.name, self.external);
                return Err(Error::new(MPI_ERR_CONVERSION, text));
            }
            let number = if self.is_extended() { extended_to_quadruple(number) } else { number };
            to.copy_from_slice(&number.to_be_bytes()[16 - self.external..]);
        }
        Ok(())
    }

    pub(crate) fn read(self, external: &[u8], native: &mut [u8]) {
        for (from, to) in external.chunks_exact(self.external).zip(native.chunks_exact_mut(self.native)) {
            let mut bytes = [0; 16];
            bytes[16 - self.external..].copy_from_slice(from);
            let number = self.widen(u128::from_be_bytes(bytes));
            let number = if self.is_extended() { quadruple_to_extended(number) } else { number };
            to.copy_from_slice(&number.to_le_bytes()[..self.native]);
        }
    }

    /// Whether it is x86's `long double`, of 80 bits. Elsewhere, that has the external format's 128.
    fn is_extended(self) -> bool {
        const { assert!(cfg!(target_endian = "little")) };
        cfg!(target_arch = "x86_64")
            && matches!(self.name, MPI_LONG_DOUBLE | MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX)
    }

    fn mask(self, bytes: usize) -> u128 {
        u128::MAX >> (128 - 8 * bytes)
    }

    /// An external number at its native size.
    fn widen(self, number: u128) -> u128 {
        let is_negative = self.name.class() == Class::Signed && number >> (8 * self.external - 1) != 0;
        if is_negative { number | self.mask(self.native) & !self.mask(self.external) } else { number }
    }
}

/// Both formats have a sign and the same 15 bits of exponent. The shorter stores its leading one, and has 49 bits less.
const DROPPED: u32 = 49;
const LEADING_ONE: u128 = 1 << 63;
const EXPONENT: u128 = 0x7fff;

fn extended_to_quadruple(number: u128) -> u128 {
    (number >> 64 & 0xffff) << 112 | (number & (LEADING_ONE - 1)) << DROPPED
}

fn quadruple_to_extended(number: u128) -> u128 {
    let (sign, magnitude) = (number >> 127, number & (u128::MAX >> 1));
    let is_nan = magnitude > EXPONENT << 112;
    // To the nearest, and then to even. A carry goes into the exponent. A NaN must stay one.
    let half = (1 << (DROPPED - 1)) - 1 + (magnitude >> DROPPED & 1);
    let short = if is_nan { magnitude >> DROPPED | LEADING_ONE >> 1 } else { (magnitude + half) >> DROPPED };
    let (exponent, fraction) = (short >> 63, short & (LEADING_ONE - 1));
    sign << 79 | exponent << 64 | if exponent == 0 { 0 } else { LEADING_ONE } | fraction
}
