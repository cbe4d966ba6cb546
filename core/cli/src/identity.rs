//! What a process knows of itself before it joins a job.

use std::env;

pub(crate) fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// The rank that a launcher has given this process.
pub(crate) fn launcher_rank() -> Option<u32> {
    ["PMI_RANK", "PMIX_RANK"].into_iter().find_map(|variable| env::var(variable).ok()?.parse().ok())
}
