//! Limits on memory. They belong to the process, so this file has one test.

#[path = "../../socket/testing/rig.rs"]
mod rig;

use std::fs;

use nemra_base::ErrorKind;
use nemra_netmod::Outcome;
use nemra_netmod_tcp::FACTORY;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use rig::{Member, job, until};

/// A limit that is a little above the address space in use.
fn tight_limit() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
    (kibibytes.parse::<u64>().unwrap() << 10) + (4 << 20)
}

#[test]
fn a_soft_limit_is_raised_and_a_hard_one_is_named() {
    setrlimit(Resource::RLIMIT_AS, tight_limit(), RLIM_INFINITY).unwrap();
    drop(Member::new(&job(20_000_000, &[]), 0));
    assert_eq!(getrlimit(Resource::RLIMIT_AS).unwrap().0, RLIM_INFINITY);

    let pair = job(2, &[("tcp_uring", "false")]);
    let (mut a, mut b) = (Member::new(&pair, 0), Member::new(&pair, 1));
    a.dial(&b);
    until([&mut a, &mut b], |both| both.iter().all(|member| !member.connected.is_empty()));
    let limit = tight_limit();
    setrlimit(Resource::RLIMIT_AS, limit, limit).unwrap();
    let error = (FACTORY.open)(&job(u32::MAX, &[])).err().unwrap();
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().ends_with("raise `ulimit -v`"), "{error}");

    // The gaps between these blocks are too small for a connection's queue, but serve for an error's text.
    let mut hoard = Vec::with_capacity(1 << 12);
    hoard.extend(std::iter::from_fn(|| bytemuck::try_zeroed_vec::<u8>(100 << 10).ok()));
    drop(hoard.swap_remove(hoard.len() / 2));
    assert_eq!(a.send(b.rank, 0, 8), Outcome::Refused);
    until([&mut a], |[a]| !a.lost.is_empty());
    drop(hoard);
    assert!(a.lost[0].to_string().ends_with("raise `ulimit -v`"), "{}", a.lost[0]);
}
