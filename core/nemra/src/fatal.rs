//! Ending the rank where going on would be unsound.

use std::io::Write;

/// Runs a user's callback from inside the library, where unwinding would leave transfers to run on in freed memory.
pub(crate) fn without_unwinding<R>(what: &str, callback: impl FnOnce() -> R) -> R {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(callback)).unwrap_or_else(|_| end_rank(what, "panicked"))
}

/// Ends the process at once: exit handlers could reuse memory that a peer is still writing.
pub(crate) fn end_rank(what: &str, how: &str) -> ! {
    let _ = std::io::stderr().write_all(format!("nemra: {what} {how}, so this rank ends\n").as_bytes());
    std::process::abort()
}
