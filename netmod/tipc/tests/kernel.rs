//! TIPC on one node. Run with `--ignored`, as root, on a kernel with TIPC and a bearer, such as `ci/testbed` boots.

#[path = "../../socket/testing/rig.rs"]
mod rig;
#[path = "../../socket/testing/scenarios.rs"]
mod scenarios;

use std::process::Command;
use std::time::{Duration, Instant};

use nemra_netmod::conformance::Scale;
use nemra_netmod::{ErrorKind, Netmod, Outcome, Rank, Setup, conformance_tests};
use nemra_netmod_tipc::open;
use nemra_tipc::Service;
use nix::sched::{CloneFlags, unshare};
use rig::{Member, connect, expect_connection, expect_traffic, job, pair, pass, until};

fn open_with(setup: &Setup, uring: bool) -> Box<dyn Netmod> {
    let mut setup = setup.clone();
    setup.params.tipc_uring = uring;
    let netmod = open(&setup).unwrap();
    assert_eq!(netmod.describe().last().unwrap() == "io_uring", uring);
    Box::new(netmod)
}

mod uring {
    use super::*;
    conformance_tests!(
        #[ignore = "needs a kernel with TIPC"]
        Scale::Small,
        |setup: &Setup| open_with(setup, true)
    );
}

mod plain {
    use super::*;
    conformance_tests!(
        #[ignore = "needs a kernel with TIPC"]
        Scale::Small,
        |setup: &Setup| open_with(setup, false)
    );
}

fn in_both_modes(size: u32, test: impl Fn(&Setup)) {
    ["true", "false"].iter().for_each(|uring| test(&job(size, &[("tipc_uring", uring)])));
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn crossing_dials_give_one_connection_each_and_lose_no_frame() {
    in_both_modes(2, |job| scenarios::dials_cross(job, 50));
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn the_last_frames_outlive_a_reset() {
    in_both_modes(2, scenarios::last_frames_outlive_a_reset);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn frames_keep_their_order_when_the_busy_peer_changes() {
    in_both_modes(3, scenarios::the_busy_peer_changes);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_peer_that_does_not_read_is_not_dead_and_loses_nothing() {
    scenarios::a_reader_pauses(&job(2, &[("peer_timeout", "1s")]), Duration::from_secs(2));
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_roaming_netmod_survives_the_threads_that_called_it() {
    scenarios::threads_come_and_go(&Setup { roaming: true, ..job(2, &[]) });
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_dial_outlasts_the_kernels_eight_seconds() {
    let job = job(2, &[("peer_timeout", "1s")]);
    let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
    a.dial(&b);
    pass([&mut a], Duration::from_secs(9));
    expect_connection(&mut a, &mut b);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_peer_that_ends_before_it_accepts_is_unreachable() {
    let job = job(2, &[("peer_timeout", "1h")]);
    let (mut a, b) = (Member::new(&job, 0), Member::new(&job, 1));
    a.dial(&b);
    pass([&mut a], Duration::from_millis(300));
    assert!(a.unreachable.is_empty());
    drop(b);
    until([&mut a], |[a]| !a.unreachable.is_empty());
    assert_eq!(a.unreachable[0].peer(), Some(Rank(1)));
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn closing_a_congested_connection_neither_waits_for_the_peer_nor_loses_what_was_sent() {
    in_both_modes(2, |job| {
        let (mut a, mut b) = pair(job);
        let sent = (0..).find(|word| a.send(b.rank, *word, 50_000) != Outcome::Sent).unwrap();
        let start = Instant::now();
        drop(a);
        assert!(start.elapsed() < Duration::from_secs(8), "it sat out the kernel's time-out");
        until([&mut b], |[b]| !b.lost.is_empty());
        assert_eq!(b.words, Vec::from_iter(0..sent));
    });
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn jobs_with_one_key_and_a_second_publisher_of_a_name_do_not_mix() {
    let job = job(2, &[]);
    let [mut a, mut b, mut other_a, mut other_b] = [0, 1, 0, 1].map(|rank| Member::new(&job, rank));
    let name_of = |member: &Member| {
        let lines = member.netmod.describe();
        let name = lines.iter().find_map(|line| line.strip_prefix("service ")?.split(' ').next()?.split_once(':'));
        name.map(|(kind, instance)| Service { kind: kind.parse().unwrap(), instance: instance.parse().unwrap() })
    };
    assert_ne!(name_of(&b), name_of(&other_b));
    let squatter = nemra_tipc::listen().unwrap();
    nemra_tipc::publish(&squatter, name_of(&b).unwrap()).unwrap();
    connect(&mut a, &mut b);
    connect(&mut other_a, &mut other_b);
    assert!(squatter.accept().is_err());
    drop(squatter);
    expect_traffic(&mut a, &mut b);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_node_without_an_identity_or_a_bearer_is_told_the_command() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let expect_missing = |what: &str| {
        let error = open(&job(2, &[])).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains(what) && error.to_string().contains("tipc bearer enable"), "{error}");
    };
    expect_missing("no TIPC identity");
    assert!(Command::new("tipc").args(["node", "set", "address", "1.1.1"]).status().unwrap().success());
    expect_missing("no TIPC bearer");
}

#[test]
fn a_missing_module_is_named_exactly_when_it_is_missing() {
    let error = open(&job(2, &[])).err().filter(|error| error.kind() == ErrorKind::Unavailable);
    let named = error.is_some_and(|error| error.to_string().contains("modprobe tipc"));
    assert_eq!(named, !std::path::Path::new("/sys/module/tipc").exists());
}
