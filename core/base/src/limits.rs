//! The system's limits on a process. A rank raises a soft limit to the hard one only when it needs to, since the
//! program and its children inherit the change.

use std::os::fd::{AsFd, AsRawFd};
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use crate::{Error, Result};

/// Raises a soft limit to the hard one. Returns whether it was lower.
#[cold]
pub fn raise(resource: Resource) -> bool {
    getrlimit(resource).is_ok_and(|(soft, hard)| soft < hard && setrlimit(resource, hard, hard).is_ok())
}

/// Runs `attempt`, and once more if it has run into a soft limit on open files or on memory.
pub fn retrying<T, E: Into<io::Error>>(mut attempt: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    attempt().map_err(E::into).or_else(|cause| {
        let raised = match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE) => raise(Resource::RLIMIT_NOFILE),
            Some(Errno::ENOMEM) => raise(Resource::RLIMIT_AS) | raise(Resource::RLIMIT_DATA),
            _ => false,
        };
        if raised { attempt().map_err(E::into) } else { Err(cause) }
    })
}

/// Opens a descriptor, as [`retrying`] does. It also raises the soft limit once half of it is in use: the program
/// needs descriptors too, and would not think of that.
pub fn open_file<T: AsFd, E: Into<io::Error>>(attempt: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    retrying(attempt).inspect(|file| leave_files_to_program(file.as_fd().as_raw_fd() as u64))
}

/// Prepares for calls that open up to `count` descriptors out of sight, as libraries do.
pub fn expect_files(count: usize) {
    if getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(soft, hard)| soft < hard) {
        // Nothing tells how many are free but taking them.
        let take = |_| open_file(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC)).ok();
        drop(Vec::from_iter((0..count).map_while(take)));
    }
}

/// The kernel hands out the lowest free number, so all below the `newest` are in use.
fn leave_files_to_program(newest: u64) {
    if getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(soft, _)| newest >= soft / 2) {
        raise(Resource::RLIMIT_NOFILE);
    }
}

/// Makes sure that a file may grow to `len` bytes. Trying it is no way to find out: the kernel sends SIGXFSZ.
pub fn allow_file_size(len: u64) -> io::Result<()> {
    let fits = || getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(soft, _)| len <= soft);
    if fits() || (raise(Resource::RLIMIT_FSIZE) && fits()) { Ok(()) } else { Err(Errno::EFBIG.into()) }
}

/// Makes room for `more` elements, whose number a peer or the user has set. `purpose` follows "cannot allocate N bytes ".
#[inline]
pub fn reserve<T>(elements: &mut Vec<T>, more: usize, purpose: &str) -> Result<()> {
    let bytes = more.saturating_mul(size_of::<T>());
    retrying(|| elements.try_reserve_exact(more).map_err(|_| Errno::ENOMEM))
        .map_err(|cause| Error::system(format_args!("allocate {bytes} bytes {purpose}"), cause))
}

/// `len` zeroed elements, as for [`reserve`]. Their pages are touched only on use.
pub fn zeroed<T: bytemuck::Zeroable>(len: usize, purpose: &str) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    retrying(|| bytemuck::try_zeroed_vec(len).map_err(|()| Errno::ENOMEM))
        .map_err(|cause| Error::system(format_args!("allocate {bytes} bytes {purpose}"), cause))
}

/// A table with an entry for each of a job's `size` ranks.
pub fn per_rank<T>(size: u32, entry: impl FnMut() -> T) -> Result<Vec<T>> {
    let mut table = Vec::new();
    reserve(&mut table, size as usize, &format!("for a table of {size} ranks"))?;
    table.resize_with(size as usize, entry);
    Ok(table)
}

/// An error's text, with the remedy if it stands for a limit.
pub fn explain(cause: &io::Error) -> String {
    let remedy = cause.raw_os_error().map(Errno::from_raw).and_then(remedy);
    remedy.map_or_else(|| cause.to_string(), |remedy| format!("{cause}; {remedy}"))
}

/// Which limit an error stands for and how to lift it, if it stands for one.
pub(crate) fn remedy(errno: Errno) -> Option<String> {
    let soft = |resource| getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY);
    Some(match errno {
        Errno::EMFILE => format!("the limit is {} open files; raise `ulimit -n`", soft(Resource::RLIMIT_NOFILE)?),
        Errno::ENFILE => "raise the `fs.file-max` sysctl".to_owned(),
        Errno::EFBIG => {
            format!("the limit on a file is {} KiB; raise `ulimit -f`", soft(Resource::RLIMIT_FSIZE)? >> 10)
        }
        Errno::ENOMEM => match (reached_mappings(), soft(Resource::RLIMIT_AS), soft(Resource::RLIMIT_DATA)) {
            (Some(most), ..) => format!("the limit is {most} mappings; raise the `vm.max_map_count` sysctl"),
            (_, Some(most), data) if data.is_none_or(|data| most <= data) => {
                format!("the limit is {} KiB of address space; raise `ulimit -v`", most >> 10)
            }
            (_, _, Some(most)) => format!("the limit is {} KiB of data; raise `ulimit -d`", most >> 10),
            _ => "ask for less, free some memory, or raise the job's memory limit".to_owned(),
        },
        _ => return None,
    })
}

/// The limit on a process's mappings, if this one is at it. The kernel reports that as a lack of memory.
fn reached_mappings() -> Option<usize> {
    use std::io::BufRead;
    // The call that failed may have undone a few, and one call can need several.
    const SLACK: usize = 8;
    let most: usize = fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
    // Line by line, since a buffer for the whole list would need a mapping of its own.
    let mappings = io::BufReader::new(fs::File::open("/proc/self/maps").ok()?).split(b'\n').count();
    (mappings + SLACK >= most).then_some(most)
}
