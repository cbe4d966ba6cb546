//! IEEE numbers of 128 bits, which stable Rust lacks. The compiler's runtime has their arithmetic.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Quadruple(u128);

macro_rules! arithmetic {
    ($($trait:ident $method:ident $routine:ident;)*) => {$(
        impl $trait for Quadruple {
            type Output = Self;

            #[cfg(target_arch = "x86_64")]
            fn $method(self, other: Self) -> Self {
                unsafe extern "C" {
                    fn $routine();
                }
                let [mut left, right]: [std::arch::x86_64::__m128i; 2] = bytemuck::cast([self, other]);
                // SAFETY: the routine takes two such numbers in these registers, and gives the result in the first.
                unsafe {
                    std::arch::asm!(
                        "call {}", in(reg) $routine as unsafe extern "C" fn(),
                        inout("xmm0") left, in("xmm1") right, clobber_abi("C"),
                    );
                }
                bytemuck::cast(left)
            }

            #[cfg(not(target_arch = "x86_64"))]
            fn $method(self, _: Self) -> Self {
                unreachable!("no kernel for quadruple precision is offered on this processor")
            }
        }
    )*};
}

arithmetic! {
    Add add __addtf3;
    Sub sub __subtf3;
    Mul mul __multf3;
}

impl Quadruple {
    /// An integer that sorts as the number does, unless that is NaN.
    fn order(self) -> Option<i128> {
        let magnitude = self.0 as i128 & i128::MAX;
        (magnitude <= 0x7fff << 112).then_some(if self.0 >> 127 == 0 { magnitude } else { -magnitude })
    }
}

impl PartialEq for Quadruple {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Quadruple {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.order()?.cmp(&other.order()?))
    }
}
