//! Run-time parameters: how a crate declares its own, and how users set them.
//!
//! Each crate declares a struct with [`params!`](crate::params!). [`Settings`] holds what the user has typed for the
//! tables that it was given, and each crate reads its own struct from that.

mod declare;
mod file;
mod names;
mod settings;
mod value;

pub use declare::{Common, Param};
pub use names::{KEY_VARIABLE, Names, variable};
pub use settings::{Settings, Source};
pub use value::{Size, Value, one_of};
