//! TIPC on one node. Run with `--ignored`, as root, on a kernel with TIPC and a bearer, such as `ci/testbed` boots.

#[path = "../../socket/testing/rig.rs"]
mod rig;
#[path = "../../socket/testing/scenarios.rs"]
mod scenarios;

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nemra_base::{ErrorKind, JobKey, Rank, nonce};
use nemra_netmod::conformance::Scale;
use nemra_netmod::{Netmod, Outcome, Setup, conformance_tests};
use nemra_netmod_socket::handshake::{CHALLENGE, ConnectionId, Transcript};
use nemra_netmod_tipc::FACTORY;
use nemra_tipc::{Port, Service, Subscription, Topology};
use nix::sched::{CloneFlags, setns, unshare};
use rig::{Member, connect, expect_connection, expect_traffic, job, open_files, pair, pass, until};
use socket2::Socket;

fn open_with(setup: &Setup, uring: bool) -> Box<dyn Netmod> {
    let mut setup = Setup { settings: setup.settings.clone().with(FACTORY.params), ..setup.clone() };
    setup.settings.set("tipc_uring", &uring.to_string()).unwrap();
    let netmod = (FACTORY.open)(&setup).unwrap().pop().unwrap();
    assert_eq!(netmod.describe().last().unwrap() == "io_uring", uring);
    netmod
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
fn a_serialized_netmod_survives_the_threads_that_called_it() {
    scenarios::threads_come_and_go(&Setup { serialized: true, ..job(2, &[]) });
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_helper_may_take_over_at_any_moment() {
    scenarios::a_helper_takes_over_at_any_moment(&job(2, &[]), 1);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn no_system_call_of_the_program_is_interrupted() {
    for serialized in [false, true] {
        scenarios::the_program_is_never_interrupted(&Setup { serialized, ..job(2, &[]) });
    }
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

fn port_of(member: &Member) -> Port {
    let bits = u64::from_le_bytes(member.netmod.card().try_into().unwrap());
    Port { number: bits as u32, node: (bits >> 32) as u32 }
}

/// Connects to a member's listener, and sends it `messages`.
fn knock(member: &mut Member, messages: &[&[u8]]) -> Socket {
    let socket = nemra_tipc::connect(port_of(member)).unwrap();
    while socket.peer_addr().is_err() {
        member.poll();
    }
    socket.set_nonblocking(false).unwrap();
    messages.iter().for_each(|message| assert_eq!(socket.send(message).unwrap(), message.len()));
    socket
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn strangers_are_dropped_and_their_descriptors_return() {
    in_both_modes(3, |job| {
        let (mut a, mut b) = pair(job);
        let before = open_files();
        let (transcript, hello) = Transcript::hello(Rank(2), a.rank, ConnectionId::NONE, nonce());
        let (silent_halfway, mut challenge) = (knock(&mut a, &[&hello]), [0; CHALLENGE]);
        silent_halfway.set_nonblocking(true).unwrap();
        until([&mut a], |_| (&silent_halfway).read(&mut challenge).is_ok());
        let response = transcript.respond(&job.key, &challenge).unwrap();
        let foreign = JobKey::generate().prove("socket dial", &[]);
        let talkers = [&[&b"GET / HTTP/1.1"[..]][..], &[&[7; 60_000]], &[&hello, &response], &[&hello, &foreign]];
        let talkers = talkers.map(|messages| knock(&mut a, messages));
        let silent = knock(&mut a, &[]);
        until([&mut a], |[a]| a.counter("connections_dropped") >= 4);
        a.netmod.tick(Instant::now() + job.peer_timeout());
        assert_eq!(a.counter("connections_dropped"), 6);
        drop((talkers, silent, silent_halfway));
        assert_eq!((open_files(), &a.connected[..]), (before, &[b.rank][..]));
        expect_traffic(&mut a, &mut b);
    });
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_crowd_of_silent_strangers_is_bounded_and_keeps_no_member_out() {
    let job = job(2, &[("peer_timeout", "1h")]);
    let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
    let (before, port) = (open_files(), port_of(&b));
    let crowd: Vec<_> = (0..200).map(|_| nemra_tipc::connect(port).unwrap()).collect();
    a.dial(&b);
    until([&mut a, &mut b], |[a, _]| {
        assert!(open_files() <= before + crowd.len() + 128 + 2);
        !a.connected.is_empty()
    });
    expect_connection(&mut a, &mut b);
    assert!(b.counter("connections_dropped") as usize >= crowd.len() - 128);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn dials_to_busy_peers_take_few_subscriptions_and_hold_up_no_other() {
    let job = job(111, &[("tipc_uring", "false")]);
    let mut a = Member::new(&job, 0);
    let mut peers: Vec<_> = (1..job.size).map(|rank| Member::new(&job, rank)).collect();
    // This leaves the node room for 100.
    let others: Vec<_> = (0..65_535 - 100).collect();
    let _others: Vec<_> = others.chunks(500).map(subscribe_to_all).collect();
    peers.iter().for_each(|peer| a.dial(peer));
    peers.iter_mut().rev().for_each(|peer| expect_connection(&mut a, peer));
}

/// Holds a subscription for each instance, and returns once the kernel has taken them.
fn subscribe_to_all(instances: &[u32]) -> Topology {
    let topology = Topology::connect().unwrap();
    let subscribe = |instance, lifetime| {
        let service = Service { kind: Service::FIRST_KIND + instance, instance };
        topology.subscribe(Subscription::new(service, lifetime, [0; 2])).unwrap();
    };
    instances.iter().for_each(|instance| subscribe(*instance, None));
    subscribe(0, Some(Duration::ZERO));
    while topology.next_change().unwrap().is_none() {
        std::thread::yield_now();
    }
    topology
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_peer_whose_node_is_lost_before_it_accepts_is_unreachable() {
    let shell =
        |script: &str| assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
    let enable = "ip link set wire up; tipc bearer enable media eth device wire";
    let job = job(3, &[("peer_timeout", "1h")]);
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let far = File::open("/proc/thread-self/ns/net").unwrap();
    let far_path = format!("/proc/{}/fd/{}", std::process::id(), far.as_raw_fd());
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    shell(&format!(
        "ip link add wire type veth peer name wire netns {far_path}; tipc node set address 1.1.1; {enable}"
    ));
    let mut a = Member::new(&job, 0);
    let near = File::open("/proc/thread-self/ns/net").unwrap();
    setns(&far, CloneFlags::CLONE_NEWNET).unwrap();
    shell(&format!("tipc node set address 1.1.2; {enable}"));
    let (busy, mut idle) = (Member::new(&job, 1), Member::new(&job, 2));
    setns(&near, CloneFlags::CLONE_NEWNET).unwrap();
    a.dial(&busy);
    // Names arrive in order, so the busy peer has been found by the end of this.
    connect(&mut a, &mut idle);
    shell("ip link set wire down");
    until([&mut a], |[a]| !a.unreachable.is_empty());
    assert!(a.unreachable[0].to_string().contains("rank 1 has left the TIPC cluster"), "{}", a.unreachable[0]);
}

#[test]
#[ignore = "needs a kernel with TIPC"]
fn a_node_without_an_identity_or_a_bearer_is_told_the_command() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let expect_missing = |what: &str| {
        let error = (FACTORY.open)(&job(2, &[])).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains(what) && error.to_string().contains("tipc bearer enable"), "{error}");
    };
    expect_missing("no TIPC identity");
    assert!(Command::new("tipc").args(["node", "set", "address", "1.1.1"]).status().unwrap().success());
    expect_missing("no TIPC bearer");
}

#[test]
fn a_missing_module_is_named_exactly_when_it_is_missing() {
    let error = (FACTORY.open)(&job(2, &[])).err().filter(|error| error.kind() == ErrorKind::Unavailable);
    let named = error.is_some_and(|error| error.to_string().contains("modprobe tipc"));
    assert_eq!(named, !std::path::Path::new("/sys/module/tipc").exists());
}
