//! Keeping a panic from unwinding past transfers that are under way.

/// Runs code that drives netmods, and aborts the process if it panics, as a program's `tracing` subscriber may.
///
/// Blocking calls lend their caller's memory, which unwinding would free while a netmod or a peer still uses it.
#[inline(always)]
pub fn abort_on_panic<R>(body: impl FnOnce() -> R) -> R {
    struct Abort;

    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }

    let abort = Abort;
    let result = body();
    std::mem::forget(abort);
    result
}
