//! Sends and receives that never block or raise SIGPIPE, each by the cheapest call that can do it.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;

use nemra_base::RawBuf;
use socket2::Socket;

/// Sends the start of `parts`, joined.
#[inline]
pub(crate) fn send(socket: &Socket, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    const FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    match parts {
        [only] => socket.send_with_flags(only, FLAGS),
        _ => socket.send_vectored_with_flags(parts, FLAGS),
    }
}

/// Receives into `first`, and what does not fit there into `second`.
///
/// # Safety
/// `first` must be writable. It need not be initialised, which is why it is no slice.
#[inline]
pub(crate) unsafe fn receive(socket: &Socket, first: RawBuf, second: &mut [u8]) -> io::Result<usize> {
    let fd = socket.as_raw_fd();
    let mut parts =
        [first, RawBuf::of_mut(second)].map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
    // SAFETY: both parts are writable, and all zeroes are a valid message header.
    let count = unsafe {
        if first.is_empty() {
            libc::recv(fd, parts[1].iov_base, parts[1].iov_len, libc::MSG_DONTWAIT)
        } else {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
            libc::recvmsg(fd, &mut message, libc::MSG_DONTWAIT)
        }
    };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// Whether a call failed only because it would have had to wait.
#[inline]
pub(crate) fn must_wait(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR))
}
