//! A job leaves the node's ports to the next. These tests need `ip`, and root or `unshare --map-root-user`.

mod common;

use std::net::TcpListener;
use std::process::Command;
use std::{env, fs};

use common::{Layout, die, ranks};
use nemra::{ErrorKind, Job};
use nix::sched::{CloneFlags, unshare};

/// Moves the test, and with it the ranks that it starts, to a network namespace with `count` ephemeral ports.
fn isolate(count: usize) {
    if env::var_os("TEST_JOB").is_none() {
        unshare(CloneFlags::CLONE_NEWNET).expect("run this test as root, or under `unshare --map-root-user`");
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        fs::write("/proc/sys/net/ipv4/ip_local_port_range", format!("40000 {}", 40_000 + count - 1)).unwrap();
    }
}

fn greet_everyone(job: &Job) {
    let peers = || (0..job.size()).filter(|&peer| peer != job.rank());
    peers().for_each(|peer| job.world().send(peer, 0, &[7u8]).unwrap());
    peers().for_each(|peer| assert_eq!(job.world().recv_vec::<u8>(peer, 0).unwrap().0, [7]));
}

#[test]
fn jobs_in_a_row_fit_in_few_ports_at_one_meeting_address() {
    isolate(200);
    for _ in 0..12 {
        ranks(16).only(Layout::Network).set("meet", "127.0.0.1:7700").run(greet_everyone);
    }
}

#[test]
fn jobs_that_crash_leave_their_ports_too() {
    isolate(60);
    for _ in 0..20 {
        let doomed = (0..6).fold(ranks(6), |ranks, rank| ranks.doomed(rank));
        let printed = doomed.only(Layout::Network).set("meet", "127.0.0.1:7700").run(|job| {
            greet_everyone(job);
            eprintln!("all were greeted");
            die();
        });
        // A rank skips the jobs before its own, and sees no output of theirs.
        assert!(env::var_os("TEST_JOB").is_some() || printed.contains("all were greeted"), "{printed}");
    }
}

#[test]
fn running_out_of_ports_names_the_sysctl() {
    const SYSCTL: &str = "`net.ipv4.ip_local_port_range`";
    let take_all = || Vec::from_iter(std::iter::from_fn(|| TcpListener::bind("0.0.0.0:0").ok()));
    let pair = || ranks(2).only(Layout::Network).set("meet", "127.0.0.1:7700").set("meet_timeout", "2s");
    isolate(20);
    // To listen.
    ranks(1).set("netmods", "tcp").set("meet", "127.0.0.1:7700").run_from_start(|| {
        let _taken = take_all();
        let error = nemra::init().unwrap_err();
        assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains(SYSCTL), "{error}");
    });
    // To reach the meeting.
    pair().run_from_start(|| {
        let taken = (env::var("NEMRA_RANK").unwrap() == "1").then(take_all);
        let error = nemra::init().unwrap_err();
        assert!(taken.is_none() || error.to_string().contains(SYSCTL), "{error}");
    });
}
