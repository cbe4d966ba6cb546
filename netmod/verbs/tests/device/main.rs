//! What the contract leaves open, on a real device. All ranks of a test share it, and most share one thread.

mod budget;
mod cache;
mod costs;
mod crowds;
mod faults;
mod job;
