//! The procedures, by the standard's chapters. Each is a method of [`Library`](crate::Library).
#![allow(missing_docs, reason = "the standard says what each does")]
#![allow(clippy::too_many_arguments, reason = "the standard sets them")]

mod attributes;
mod buffers;
mod collectives;
mod comms;
mod datatypes;
mod environment;
mod errors;
mod files;
mod graphs;
mod groups;
mod infos;
mod intercomms;
mod life;
mod messages;
mod ops;
mod partitions;
mod plain;
mod probe;
mod recovery;
mod sessions;
mod splitting;
mod statuses;
mod tools;
mod topology;
mod unsupported;
mod waits;
mod windows;
