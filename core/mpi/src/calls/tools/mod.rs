//! The tool interface. Its calls return their error's class, and call no handler.

mod catalogue;
mod controls;
mod counters;

use super::life::level_of;
use crate::argument::{Arg, Choice, InOut, Out};
use crate::constants::ErrorClass::{MPI_T_ERR_INVALID, MPI_T_ERR_MEMORY, MPI_T_ERR_NOT_INITIALIZED};
use crate::constants::ThreadLevel;
use crate::error::{Error, Result, Source};
use crate::library::Library;

/// Writes a text as this interface does. The program may give no buffer to learn the length, or not even ask for that.
fn describe(buffer: Out<u8>, len: InOut<isize>, text: &str) {
    let room = len.get().map_or(0, |room| room.value().max(0) as usize);
    let written = (room > 0).then(|| buffer.set_text(text, room).ok()).flatten();
    len.output().set_if_wanted(written.unwrap_or(text.len()) as isize + 1);
}

impl Library {
    pub fn t_init_thread(&self, required: Arg<Choice<ThreadLevel>>, provided: Out<ThreadLevel>) -> Result<()> {
        self.tools.users.update(|users| users + 1);
        self.tools.promise(level_of(required));
        self.as_tool(|| {
            provided.set(self.thread_level().map_or(level_of(required), |level| level.min(level_of(required))))
        })
    }

    pub fn t_finalize(&self) -> Result<()> {
        self.as_tool(|| Ok(()))?;
        self.tools.users.update(|users| users - 1);
        Ok(())
    }

    fn as_tool(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let result = if self.tools.users.get() == 0 { Err(Error::new(MPI_T_ERR_NOT_INITIALIZED, "")) } else { call() };
        // The interface's own classes come last.
        result.map_err(|error| {
            let class = if error.0.class >= MPI_T_ERR_MEMORY { error.0.class } else { MPI_T_ERR_INVALID };
            Error::new(class, "").coming_from(Source::Tool)
        })
    }
}
