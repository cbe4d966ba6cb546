//! What every layer of nemra uses: errors, ids, the job key, the way to declare parameters, and copying.
//!
//! It knows no netmod, no protocol and no launcher.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod buffer;
mod copy;
mod cpu;
mod error;
mod ids;
mod key;
pub mod limits;
mod lock;
mod notice;
pub mod params;
pub mod ports;
mod thread;
pub mod topology;
mod unwind;

pub use buffer::RawBuf;
pub use copy::Copier;
pub use cpu::{CpuTuning, prefetch_for_read, prefetch_for_write};
pub use error::{Error, ErrorKind, Result};
pub use ids::{OpId, Rank};
pub use key::{JobKey, Nonce, Proof, nonce};
pub use lock::Lock;
pub use notice::notice;
pub use params::Settings;
pub use thread::spawn_without_signals;
pub use unwind::abort_on_panic;
