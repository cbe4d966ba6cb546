//! Collectives as schedules of sends, receives and local steps, and the engine that runs them over the channel.
//!
//! A [`Collective`] describes one call. The algorithms turn its shape into this rank's schedule, which names memory
//! only by offsets, so that it serves any buffers. The [`Engine`] binds a schedule to memory and runs it. Nothing
//! here blocks, does I/O or reads a clock.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod algorithms;
mod boards;
mod collective;
mod engine;
mod layout;
mod neighbours;
mod params;
mod reduction;
mod run;
mod schedule;
mod scratch;
mod signature;
mod team;
mod transfers;

pub use collective::{Collective, Hook};
pub use engine::{Engine, Paused, Prepared, TeamId};
pub use layout::{Block, Layout};
pub use neighbours::Neighbours;
pub use params::Params;
pub use reduction::{Combine, Reducer, reduce_local};
pub use run::Pace;
pub use team::{Call, Placement, Round, Sequence, Team};
