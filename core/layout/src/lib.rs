//! Data with gaps: where its bytes lie, and copying any range of them.
//!
//! A *block* is a run of bytes. The *packed* form of data is its blocks one after the other, and a *position* counts
//! bytes in that. No call here recurses, so layouts may nest to any depth.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod copy;
mod cursor;
mod data;
mod encoding;
mod layout;

pub use data::Data;
pub use encoding::{decode, encode, encoded_len};
pub use layout::DataLayout;
