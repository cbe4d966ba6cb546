//! Windows, as nemra's segments.

mod access;
mod direct;
mod epochs;
mod hints;
mod parts;
mod state;

pub(crate) use self::access::{Call, Target, Verb};
pub(crate) use self::hints::Hints;
pub(crate) use self::parts::{Memory, shares_memory};
pub(crate) use self::state::Window;
