//! The procedures, by the standard's chapters. Each is a method of [`Library`](crate::Library).
#![allow(missing_docs, reason = "the standard says what each does")]
#![allow(clippy::too_many_arguments, reason = "the standard sets them")]

mod attributes;
mod collectives;
mod comms;
mod datatypes;
mod environment;
mod errors;
mod groups;
mod infos;
mod messages;
mod ops;
mod plain;
mod probe;
mod statuses;
mod topology;
mod waits;
mod windows;
