//! TCP between network namespaces that the tests make. They need `ip`, and root or `unshare --map-root-user`.

#[path = "../../socket/testing/rig.rs"]
mod rig;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::time::Duration;

use nemra_netmod::{Outcome, Setup};
use nemra_netmod_tcp::{Card, FACTORY};
use nix::sched::{CloneFlags, setns, unshare};
use rig::{Hoard, Member, connect, expect_connection, job, open_files, pass, until};

struct Host(File);

impl Host {
    fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).expect("run this test as root, or under `unshare --map-root-user`");
        let host = Self(File::open("/proc/thread-self/ns/net").unwrap());
        host.ip("link set lo up");
        host
    }

    /// Runs `ip` commands, separated by semicolons. The thread stays on this host.
    fn ip(&self, commands: &str) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
        for command in commands.split(';') {
            assert!(Command::new("ip").args(command.split_whitespace()).status().unwrap().success(), "ip {command}");
        }
    }

    fn member(&self, job: &Setup, rank: u32) -> Member {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
        Member::new(job, rank)
    }
}

/// Two hosts, joined by `wire`, each with an interface `stub` that leads nowhere. The commands give them addresses.
fn hosts(near_commands: &str, far_commands: &str) -> (Host, Host) {
    let (near, far) = (Host::new(), Host::new());
    near.ip(&format!("link add wire type veth peer name wire netns /proc/{}/fd/{}", process::id(), far.0.as_raw_fd()));
    for (host, commands) in [(&near, near_commands), (&far, far_commands)] {
        host.ip("link set wire up; link add stub type veth peer name void; link set stub up; link set void up");
        host.ip(commands);
    }
    (near, far)
}

fn one_link() -> (Host, Host) {
    hosts("address add 10.1.0.1/24 dev wire", "address add 10.1.0.2/24 dev wire")
}

/// Rank 0 on the near host and rank 1 on the far one. The thread stays with rank 0, which dials.
fn members((near, far): &(Host, Host), settings: &[(&str, &str)]) -> (Member, Member) {
    let job = job(2, settings);
    let b = far.member(&job, 1);
    (near.member(&job, 0), b)
}

/// A subnet in which the near host's packets vanish.
const NEAR_DEAD: &str = "address add 10.0.0.1/24 dev stub; neighbour add 10.0.0.2 lladdr 02:00:00:00:00:01 dev stub";
const FAR_DEAD: &str = "address add 10.0.0.2/24 dev stub";

#[test]
fn both_ends_take_the_chosen_congestion_control_and_by_default_never_bbr() {
    let words_of_ss = |settings: &[(&str, &str)]| {
        let _host = Host::new();
        let _pair = rig::pair(&job(2, settings));
        String::from_utf8(Command::new("ss").args(["-Hti"]).output().unwrap().stdout).unwrap()
    };
    assert_eq!(words_of_ss(&[("tcp_congestion", "reno")]).matches("reno").count(), 2);
    let by_default = words_of_ss(&[]);
    assert!(by_default.matches("ESTAB").count() == 2 && !by_default.contains("bbr"), "{by_default}");
}

#[test]
fn hosts_with_only_ipv6_connect() {
    let hosts = hosts("address add fd01::1/64 dev wire nodad", "address add fd01::2/64 dev wire nodad");
    let (mut a, mut b) = members(&hosts, &[]);
    connect(&mut a, &mut b);
}

#[test]
fn the_good_link_is_found_beside_a_shared_bridge_address_a_dead_subnet_and_an_unroutable_one() {
    let bridge = "address add 172.17.0.1/16 dev stub";
    let hosts = hosts(
        &format!("{bridge}; {NEAR_DEAD}; address add 10.1.0.1/24 dev wire"),
        &format!("{bridge}; {FAR_DEAD}; address add fd02::2/64 dev stub nodad; address add 10.1.0.2/24 dev wire"),
    );
    let (mut a, mut b) = members(&hosts, &[("peer_timeout", "1h")]);
    assert_eq!(Card::parse(&b.netmod.card()).unwrap().addresses.len(), 4);
    connect(&mut a, &mut b);
}

#[test]
fn two_addresses_in_one_subnet_give_one_connection() {
    let hosts = hosts(
        "address add 10.1.0.1/24 dev wire; address add 10.1.0.3/24 dev wire",
        "address add 10.1.0.2/24 dev wire; address add 10.1.0.4/24 dev wire",
    );
    let (mut a, mut b) = members(&hosts, &[]);
    connect(&mut a, &mut b);
    until([&mut a, &mut b], |[_, b]| b.counter("connections_dropped") == 1);
    assert!(a.lost.is_empty() && b.lost.is_empty());
}

#[test]
fn an_interface_that_is_left_out_is_not_dialled_and_a_dead_subnet_times_out() {
    let hosts = hosts(
        &format!("{NEAR_DEAD}; address add 10.1.0.1/24 dev wire"),
        &format!("{FAR_DEAD}; address add 10.1.0.2/24 dev wire"),
    );
    let (mut a, mut b) = members(&hosts, &[("tcp_interfaces", "^wire"), ("peer_timeout", "1s")]);
    a.dial(&b);
    until([&mut a, &mut b], |[a, _]| !a.unreachable.is_empty());
    let cause = a.unreachable[0].to_string();
    assert!(cause.contains("10.0.0.2:") && cause.contains("timed out") && !cause.contains("10.1.0.2"), "{cause}");
}

#[test]
fn a_peer_elsewhere_is_never_dialled_at_an_address_of_this_host() {
    let bridge = "address add 172.17.0.1/16 dev stub";
    let (mut a, b) = members(&hosts(bridge, bridge), &[]);
    let mut card = Card::parse(&b.netmod.card()).unwrap();
    card.addresses.push("127.0.0.2".parse().unwrap());
    let cause = a.netmod.connect(b.rank, &card.to_bytes()).unwrap_err().to_string();
    assert!(cause.contains("no tcp address that leads off this node"), "{cause}");
}

#[test]
fn a_peer_in_the_same_namespace_is_dialled_over_loopback_alone() {
    let (host, job) = (one_link().0, job(2, &[]));
    let (mut a, mut b) = (host.member(&job, 0), host.member(&job, 1));
    a.dial(&b);
    let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let (loopback, wire) = (u32::from_ne_bytes([127, 0, 0, 1]), u32::from_ne_bytes([10, 1, 0, 1]));
    assert!(table.contains(&format!("{loopback:08X}:")) && !table.contains(&format!("{wire:08X}:")), "{table}");
    connect(&mut a, &mut b);
}

/// Connects, runs `before`, lets the far host fall silent, runs `after`, and waits for the verdict.
fn silence_is_noticed(before: fn(&mut Member, &Member), after: fn(&mut Member, &Member)) {
    let hosts = one_link();
    let (mut a, mut b) = members(&hosts, &[("peer_timeout", "2s")]);
    connect(&mut a, &mut b);
    before(&mut a, &b);
    hosts.1.ip("address flush dev wire");
    after(&mut a, &b);
    until([&mut a], |[a]| !a.lost.is_empty());
    assert!(a.lost[0].to_string().contains("rank 1 has stopped answering"), "{}", a.lost[0]);
}

#[test]
fn a_silent_link_is_noticed_while_idle() {
    silence_is_noticed(|_, _| {}, |_, _| {});
}

#[test]
fn a_silent_link_is_noticed_with_data_in_flight() {
    silence_is_noticed(|_, _| {}, |a, b| assert_eq!(a.send(b.rank, 0, 8), Outcome::Sent));
}

#[test]
fn a_silent_link_is_noticed_behind_a_shut_window() {
    let shut_window = |a: &mut Member, b: &Member| {
        a.flood(b.rank);
        pass([a], Duration::from_secs(3));
        assert!(a.lost.is_empty(), "{}", a.lost[0]);
    };
    silence_is_noticed(shut_window, |_, _| {});
}

/// Rank 0 on the near host, and `count` peers on a far one with as many `addresses`, which all work.
fn crowd(count: u32, addresses: u32) -> (Member, Vec<Member>) {
    let far: Vec<_> = (2..2 + addresses).map(|host| format!("address add 10.1.0.{host}/24 dev wire")).collect();
    let (near, far) = hosts("address add 10.1.0.1/24 dev wire", &far.join(";"));
    let job = job(count + 1, &[("peer_timeout", "1h"), ("tcp_uring", "false")]);
    let peers = (1..=count).map(|rank| far.member(&job, rank)).collect();
    (near.member(&job, 0), peers)
}

#[test]
fn races_give_way_until_the_connections_themselves_do_not_fit() {
    let (mut a, mut peers) = crowd(9, 4);
    let mut hoard = Hoard::below(128);
    hoard.release(8);
    peers.iter().for_each(|peer| a.dial(peer));
    a.poll();
    let causes = std::mem::take(&mut a.unreachable);
    assert!(matches!(&causes[..], [cause] if cause.to_string().contains("dial rank 9")), "{causes:?}");
    assert!(causes[0].to_string().ends_with("the limit is 128 open files; raise `ulimit -n`"), "{causes:?}");
    // The peers share this process's limit.
    drop(hoard);
    peers[..8].iter_mut().for_each(|peer| expect_connection(&mut a, peer));
}

#[test]
fn races_to_busy_peers_are_bounded_and_hold_up_no_other_dial() {
    let (mut a, mut peers) = crowd(30, 16);
    let before = open_files();
    peers.iter().for_each(|peer| a.dial(peer));
    assert_eq!(open_files() - before, peers.len() + 256);
    expect_connection(&mut a, peers.last_mut().unwrap());
}

#[test]
fn an_address_that_was_held_back_is_tried_once_there_is_room() {
    let hosts = hosts(
        &format!("{NEAR_DEAD}; address add 10.1.0.1/24 dev wire"),
        &format!("{FAR_DEAD}; address add 10.1.0.2/24 dev wire"),
    );
    let (mut a, mut b) = members(&hosts, &[("peer_timeout", "1h")]);
    let mut card = Card::parse(&b.netmod.card()).unwrap();
    card.addresses.sort();
    let mut hoard = Hoard::below(64);
    hoard.release(1);
    a.netmod.connect(b.rank, &card.to_bytes()).unwrap();
    drop(hoard);
    expect_connection(&mut a, &mut b);
}

#[test]
fn a_dial_that_finds_no_free_port_names_the_sysctl_and_does_not_blame_the_peer() {
    let (mut a, b) = members(&one_link(), &[]);
    let own = Card::parse(&a.netmod.card()).unwrap().port;
    std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", format!("{own} {own}")).unwrap();
    a.dial(&b);
    until([&mut a], |[a]| !a.unreachable.is_empty());
    let cause = &a.unreachable[0];
    assert!(cause.to_string().contains("`net.ipv4.ip_local_port_range`") && cause.peer().is_none(), "{cause}");
}

#[test]
fn frames_that_wait_unread_outlive_the_reset_that_frees_the_port() {
    for uring in ["true", "false"] {
        let (mut a, mut b) = members(&one_link(), &[("tcp_uring", uring)]);
        connect(&mut a, &mut b);
        for word in 0..10 {
            assert_eq!(a.send(b.rank, word, 1000), Outcome::Sent);
            a.netmod.flush();
        }
        drop(a);
        // Until nothing but the heading is left of this host's sockets.
        while std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap().lines().count() > 1 {
            assert!(!Command::new("ss").args(["-Ht", "state", "time-wait"]).output().unwrap().stdout.contains(&b':'));
        }
        until([&mut b], |[b]| !b.lost.is_empty());
        assert_eq!(b.words, Vec::from_iter(0..10));
    }
}
