//! Denied system calls, as in a container.

use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Has the kernel refuse these system calls from here on.
pub(crate) fn deny(calls: &[libc::c_long]) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32), arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
