//! The sending side: each peer's credit for the fast path, its backlog, and how an entry of that becomes frames.

mod credit;
mod framing;
mod outbox;

pub(crate) use framing::{Form, Outgoing};
pub(crate) use outbox::Outbox;
