//! Files.

mod access;
mod life;
mod views;
