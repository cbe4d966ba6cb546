//! Background progress: a helper thread that steps in when the program stays away while something is under way.
//!
//! The start of a nonblocking operation sets an alarm, and a rank that polls keeps putting that off. So the helper sleeps
//! while the program communicates, and has no timer while nothing is pending.

mod alarm;
mod helper;

pub(crate) use alarm::{Alarm, Duty, Started};
pub(crate) use helper::Helper;
