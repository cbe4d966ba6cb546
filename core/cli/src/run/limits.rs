//! The system's limits on the launcher, which needs descriptors, memory and a process for each rank.

use std::io;

use memmap2::MmapMut;
use nemra_base::limits::raise;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, rlim_t, setrlimit};
use nix::unistd::getuid;

use super::LaunchError;
use super::output::STACK_BYTES;

const LIFTED: [Resource; 4] =
    [Resource::RLIMIT_NOFILE, Resource::RLIMIT_NPROC, Resource::RLIMIT_AS, Resource::RLIMIT_DATA];

/// The soft and hard limits that the launcher was started with, and that the ranks get.
#[derive(Clone, Copy)]
pub(super) struct Limits([(rlim_t, rlim_t); LIFTED.len()]);

impl Limits {
    /// Raises the launcher's soft limits to the hard ones, and gives the former ones.
    pub(super) fn lift() -> nix::Result<Self> {
        let mut former = Self(Default::default());
        for (resource, limits) in LIFTED.into_iter().zip(&mut former.0) {
            *limits = getrlimit(resource)?;
            raise(resource);
        }
        Ok(former)
    }

    /// It only makes system calls, so it may run between `fork` and `exec`.
    pub(super) fn restore(&self) -> nix::Result<()> {
        LIFTED.into_iter().zip(self.0).try_for_each(|(resource, (soft, hard))| setrlimit(resource, soft, hard))
    }
}

/// Explains why a process could not be made.
pub(super) fn no_process(action: &str, cause: io::Error) -> LaunchError {
    if cause.kind() != io::ErrorKind::WouldBlock {
        return LaunchError::system(action, cause);
    }
    const OTHERS: &str = "the cgroup's `pids.max` or the `kernel.threads-max` sysctl";
    let remedy = match getrlimit(Resource::RLIMIT_NPROC) {
        // Root is exempt from this limit.
        Ok((most, _)) if most != RLIM_INFINITY && !getuid().is_root() => {
            format!("this user's limit is {most}; raise `ulimit -u`, or if that is not reached, {OTHERS}")
        }
        _ => format!("raise {OTHERS}"),
    };
    LaunchError { status: 1, message: format!("cannot {action}: there are too many processes and threads; {remedy}") }
}

/// Explains why a thread could not be made. glibc gives one error for too many processes and for no room for a stack.
pub(super) fn no_thread(action: &str, cause: io::Error) -> LaunchError {
    match MmapMut::map_anon(2 * STACK_BYTES) {
        Ok(_) => no_process(action, cause),
        Err(no_room) => LaunchError::system(action, no_room),
    }
}
