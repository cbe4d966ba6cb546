//! One-sided communication.

mod access;
mod epochs;
mod life;
