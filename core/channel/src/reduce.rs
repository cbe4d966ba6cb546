//! Element-wise reductions.
