//! Starting threads of the library's own.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts a thread that takes none of the program's signals.
pub fn spawn_without_signals(builder: Builder, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // It inherits the mask, so no signal can reach it before it has run.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = builder.spawn(body);
    mask.thread_set_mask()?;
    started
}
