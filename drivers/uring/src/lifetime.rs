//! Keeps the kernel's half of a ring until its thread ends.
//!
//! Some milliseconds after a ring's last reference has gone, the kernel interrupts the thread that used it, and a
//! system call of the program's fails with EINTR. A ring that is registered with its thread has a reference that
//! takes no descriptor, and that goes only at exit or `exec`.

use std::cell::Cell;
use std::os::fd::AsRawFd;
use std::{io, mem};

use io_uring::IoUring;

const IORING_REGISTER_RING_FDS: libc::c_uint = 20;
/// The kernel has 16 places for each thread. The others are left to the program.
const MOST_RINGS: u32 = 12;

thread_local!(static PLACES_LEFT: Cell<u32> = const { Cell::new(MOST_RINGS) });

/// The kernel's `io_uring_rsrc_update`.
#[repr(C)]
struct Registration {
    place: u32,
    reserved: u32,
    descriptor: u64,
}

/// Makes a ring with `build` and registers it, unless this thread has no place left.
pub(crate) fn tie_to_thread(build: impl FnOnce() -> io::Result<IoUring>) -> io::Result<IoUring> {
    const ANY_PLACE: u32 = u32::MAX;
    let left =
        PLACES_LEFT.get().checked_sub(1).ok_or_else(|| io::Error::other("this thread has had too many rings"))?;
    let ring = build()?;
    let fd = ring.as_raw_fd();
    let mut registration = Registration { place: ANY_PLACE, reserved: 0, descriptor: fd as u64 };
    // SAFETY: the call reads and writes the one registration that it is given.
    if unsafe { libc::syscall(libc::SYS_io_uring_register, fd, IORING_REGISTER_RING_FDS, &raw mut registration, 1) } < 0
    {
        let cause = io::Error::last_os_error();
        // Closing it would interrupt the program. This happens once in a thread at most.
        mem::forget(ring);
        PLACES_LEFT.set(0);
        return Err(cause);
    }
    PLACES_LEFT.set(left);
    Ok(ring)
}
