//! The channel's parameters.

use nemra_base::params::Size;

nemra_base::params! {
    /// The limits on what a rank holds for its peers.
    pub struct Params {
        unexpected_bytes: Size = "64 MiB",
            "Memory for messages that arrive before their receive. Past it, the data stays with the senders.";
        unexpected_messages: u32 = "4000000",
            "The most messages that may wait for their receive. Past it, a peer that exceeds an equal share is cut off.";
        reply_bytes: Size = "256 MiB",
            "Memory for what handlers have sent and no netmod has taken yet. Past it, a handler's send is an error.";
    }
}
