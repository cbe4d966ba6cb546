//! Takes over the descriptor that `PMI_FD` names.

use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::getpid;

use crate::choose::number;

/// The launcher's socket, at most once. From then on, child processes do not inherit it.
///
/// They do inherit the variable, and may have opened something of their own under that number. So the descriptor
/// counts only if it looks as a launcher leaves it: kept across `exec`, and half of a pair that another process made.
pub(crate) fn inherited_socket() -> Option<UnixStream> {
    static TAKEN: AtomicBool = AtomicBool::new(false);

    let fd = RawFd::try_from(number("PMI_FD")?).ok()?;
    // SAFETY: F_GETFD takes no pointer and changes nothing. It gives -1 for a number that is not open.
    if TAKEN.swap(true, Ordering::Relaxed) || unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
        return None;
    }
    // SAFETY: the descriptor is open. It is only queried, and never closed, unless the checks below show it to be
    // the launcher's, which belongs to whoever speaks PMI. `TAKEN` lets that be one caller.
    let socket = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) });
    let is_pair = socket.peer_addr().ok()?.is_unnamed() && socket.local_addr().ok()?.is_unnamed();
    if !is_pair || getsockopt(&*socket, sockopt::PeerCredentials).ok()?.pid() == getpid().as_raw() {
        return None;
    }
    fcntl(&*socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
    Some(ManuallyDrop::into_inner(socket))
}
