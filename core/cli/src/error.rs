//! How `bench` and `info` fail, and how all commands print.

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use nemra::ErrorKind;

use crate::identity::launcher_rank;

/// How long the other ranks leave it to rank 0 to report a mistake that all of them probably see.
const WAIT_FOR_RANK_0: Duration = Duration::from_secs(1);

pub(crate) type Result<T, E = CommandError> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum CommandError {
    /// The user asked for something that cannot be done.
    Usage(String),
    Failure(String),
    /// Nothing is left to say.
    Exit(ExitCode),
}

impl CommandError {
    pub(crate) fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Usage(message) => {
                // If rank 0 fails too, the launcher ends this rank before it repeats the line.
                if launcher_rank().is_some_and(|rank| rank > 0) {
                    thread::sleep(WAIT_FOR_RANK_0);
                }
                (2, message)
            }
            Self::Failure(message) => (1, message),
            Self::Exit(status) => return status,
        };
        say(&message);
        status.into()
    }
}

impl From<nemra::Error> for CommandError {
    #[cold]
    fn from(error: nemra::Error) -> Self {
        match error.kind() {
            ErrorKind::Config | ErrorKind::Unavailable => Self::Usage(error.to_string()),
            _ => Self::Failure(error.to_string()),
        }
    }
}

impl<B> From<nemra::BufferError<B>> for CommandError {
    fn from(failure: nemra::BufferError<B>) -> Self {
        nemra::Error::from(failure).into()
    }
}

/// Prints a line on standard error in one write, so that those of several ranks do not mix.
pub(crate) fn say(message: &str) {
    let _ = io::stderr().write_all(format!("nemra: {message}\n").as_bytes());
}

/// Prints a command's result. A closed pipe ends the command quietly.
pub(crate) fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => CommandError::Exit((128 + libc::SIGPIPE as u8).into()),
        _ => CommandError::Failure(format!("cannot write the result: {cause}")),
    })
}
