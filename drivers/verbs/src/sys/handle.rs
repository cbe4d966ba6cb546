//! The C library's conventions, in Rust's terms.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// The result of a call that returns an error number, or -1 and sets `errno`.
#[inline]
pub(crate) fn check(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        code => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// An object of the C library, which is destroyed on drop.
pub(crate) struct Handle<T> {
    raw: NonNull<T>,
    destroy: unsafe fn(*mut T),
    process: u32,
}

impl<T> Handle<T> {
    /// Takes the result of a call that returns null and sets `errno` on failure.
    ///
    /// # Safety
    /// `raw` is null or a new object, and `destroy` can be called on it when the handle is dropped.
    pub(crate) unsafe fn new(raw: *mut T, destroy: unsafe fn(*mut T)) -> io::Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(|| match Errno::last_raw() {
            0 => io::Error::other("the provider refused, and gave no reason"),
            code => io::Error::from_raw_os_error(code),
        })?;
        Ok(Self { raw, destroy, process: std::process::id() })
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Whether this process is a forked child of the one that made the object.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // A child shares the parent's descriptor, and would destroy the parent's kernel object through it.
        if !self.is_inherited() {
            // SAFETY: promised to `new`.
            unsafe { (self.destroy)(self.raw()) }
        }
    }
}

/// Makes a [`Handle`] of a C constructor's result. The owner declares it before what the object was made from.
macro_rules! handle {
    ($raw:expr, $destroy:expr) => {{
        // Some providers fail without setting it, and an older value would name the wrong cause.
        nix::errno::Errno::clear();
        $crate::sys::Handle::new($raw, |raw| _ = ($destroy)(raw))
    }};
}
pub(crate) use handle;

/// # Safety
/// `fd` is open.
pub(crate) unsafe fn set_nonblocking(fd: RawFd) -> io::Result<()> {
    // SAFETY: promised by the caller.
    fcntl(unsafe { BorrowedFd::borrow_raw(fd) }, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}
