//! Runs that wait for a thread which may run the program's code.
//!
//! A helper thread may not. Among several threads none may while it holds the engine, since a reduction may wait for a
//! lock whose holder is calling the library.

use nemra_base::{RawBuf, abort_on_panic};
use nemra_channel::Channel;
use nemra_netmod::Local;

use super::Engine;
use crate::reduction::Combine;
use crate::run::Pace;

/// A run that cannot go on by itself. It must be given to [`Engine::go_on`].
#[must_use]
pub struct Paused {
    id: usize,
    /// The reduction that is its next step, and the operands. Without one, it has only to end.
    call: Option<(&'static Combine<'static>, [RawBuf; 2])>,
    outcome: Result<(), String>,
}

impl Paused {
    /// Runs the program's code that the run waits for. The engine may be used meanwhile.
    ///
    /// # Safety
    /// It must be called once, while the engine is alive.
    pub unsafe fn call(&mut self) {
        if let Some((combine, [left, right])) = self.call {
            // SAFETY: the run cannot end before `go_on`, so the callback and the memory are still its own.
            self.outcome = combine(unsafe { left.as_slice() }, unsafe { right.as_mut_slice() });
        }
    }
}

impl Engine {
    /// From now on, every run pauses at a reduction of the program's.
    pub fn pause_at_reductions(&mut self) {
        self.transfers.pauses_at_reductions = true;
    }

    /// Whether `next_paused` has anything.
    #[inline]
    pub fn has_paused(&self) -> bool {
        !self.transfers.paused.is_empty()
    }

    /// Takes the run that has paused for longest.
    pub fn next_paused(&mut self) -> Option<Paused> {
        let id = self.transfers.paused.pop_front()?;
        Some(Paused { id, call: self.entries[id].run.next_callback(), outcome: Ok(()) })
    }

    /// Takes the steps that follow the one which has been called.
    pub fn go_on(&mut self, channel: &mut Channel<impl Local>, paused: Paused) {
        self.entries[paused.id].run.end_pause(paused.call.map(|_| paused.outcome));
        abort_on_panic(|| self.resume(channel, paused.id, Pace::Post));
        channel.flush();
    }
}
