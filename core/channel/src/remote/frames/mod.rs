//! Remote memory over any netmod: accesses travel in frames, and the owner does them.
//!
//! Long data is cut into pieces that each stand alone, with their position in the frame's word. A target with gaps is
//! described once, ahead of them. Frames keep their order, so replies come in the order of their requests, and any reply
//! shows that all before it has landed.

mod asking;
mod fields;
mod serving;

pub(super) use self::asking::Asking;
pub(super) use self::fields::{Piece, Side};
pub(super) use self::serving::Serving;
