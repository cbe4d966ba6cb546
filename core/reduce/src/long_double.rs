//! C's `long double` on x86-64, which Rust lacks. On other processors it has no arithmetic here.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// A significand of 64 bits, 15 bits of exponent, the sign, and padding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct LongDouble(u128);

macro_rules! arithmetic {
    ($($trait:ident $method:ident $instruction:literal;)*) => {$(
        impl $trait for LongDouble {
            type Output = Self;

            #[cfg(target_arch = "x86_64")]
            fn $method(self, other: Self) -> Self {
                let mut result = Self(0);
                // SAFETY: it touches only these three values, and leaves the x87 stack empty.
                unsafe {
                    std::arch::asm!(
                        "fld tbyte ptr [{}]", "fld tbyte ptr [{}]", $instruction, "fstp tbyte ptr [{}]",
                        in(reg) &raw const self, in(reg) &raw const other, in(reg) &raw mut result,
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                        options(nostack),
                    );
                }
                result
            }

            #[cfg(not(target_arch = "x86_64"))]
            fn $method(self, _: Self) -> Self {
                unreachable!("no kernel for `long double` is offered on this processor")
            }
        }
    )*};
}

arithmetic! {
    Add add "faddp st(1), st";
    Sub sub "fsubp st(1), st";
    Mul mul "fmulp st(1), st";
}

impl LongDouble {
    /// An integer that sorts as the number does, unless that is NaN.
    fn order(self) -> Option<i128> {
        const SIGN: u128 = 1 << 79;
        const INFINITY: u128 = 0xffff << 63;
        let magnitude = self.0 % SIGN;
        (magnitude <= INFINITY).then_some(magnitude as i128 * if self.0 & SIGN == 0 { 1 } else { -1 })
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.order()?.cmp(&other.order()?))
    }
}
