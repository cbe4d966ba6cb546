//! What the public API makes of dead peers, bad links and missing transports, between two hosts.
//!
//! The tests in `as_root` change the network interface `$LINK`, which must carry the netmod and not the meeting.

#[path = "../../core/nemra/tests/common/mod.rs"]
mod common;

use std::thread::sleep;
use std::time::Duration;

use common::{Layout, Ranks, die, exchange, network, ranks};
use nemra::{Atomics, Error, ErrorKind, Job};
use nemra_hw_tests::{Place, SideLink};

const TIMEOUT: Duration = Duration::from_secs(5);

/// One rank on each host.
fn pair() -> Ranks {
    Place::of_test();
    ranks(2).only(Layout::Network)
}

fn impatient_pair() -> Ranks {
    pair().set("peer_timeout", &format!("{TIMEOUT:?}"))
}

fn assert_blames_peer(job: &Job, error: &Error) {
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(1 - job.rank())), "{error}");
}

#[test]
#[ignore = "needs two hosts"]
fn a_killed_peer_fails_a_receive_and_a_long_send() {
    impatient_pair().doomed(1).run(|job| {
        exchange(job, 8);
        assert_eq!(job.route(1 - job.rank()).unwrap(), network());
        let world = job.world();
        if job.rank() == 1 {
            world.probe(0, 1).unwrap();
            die();
        }
        let send = world.isend(1, 1, vec![0u8; 1 << 20]).unwrap();
        assert_blames_peer(job, &world.recv::<u8>(1, 1, &mut []).unwrap_err());
        assert_blames_peer(job, send.wait().unwrap_err().error());
    });
}

#[test]
#[ignore = "needs two hosts"]
fn a_busy_peer_is_waited_for_at_first_contact_and_later() {
    impatient_pair().run(|job| {
        for len in [8, 200_000] {
            if job.rank() == 1 {
                sleep(TIMEOUT * 3 / 2);
            }
            exchange(job, len);
        }
    });
}

#[test]
#[ignore = "needs two hosts"]
fn the_netmod_is_preferred_to_tcp_unasked() {
    let netmods = if network() == "verbs" { "auto" } else { "^verbs" };
    pair().set("netmods", netmods).run(|job| {
        assert_eq!(job.route(1 - job.rank()).unwrap(), network());
        exchange(job, 8);
    });
}

#[test]
#[ignore = "needs two hosts"]
fn atomics_between_nodes_are_the_adapters_on_verbs_and_the_owners_elsewhere() {
    Place::of_test();
    ranks(4).only(Layout::Mixed).run(|job| {
        let segment = job.world().segment(8).unwrap();
        assert_eq!(segment.atomics(), if network() == "verbs" { Atomics::Adapter } else { Atomics::Owner });
        (0..10).for_each(|_| _ = segment.fetch_add(0, 0, 1).unwrap());
        if network() == "verbs" {
            // Also on the owner and its local peer, whose CPUs could reach the word.
            assert_eq!(common::counter(job, "verbs", "atomics"), 10);
        }
        job.world().barrier().unwrap();
        assert_eq!(segment.fetch_add(0, 0, 0).unwrap(), 40);
        job.world().barrier().unwrap();
    });
}

mod as_root {
    use nemra_hw_tests::{Finally, shell};

    use super::*;

    const DOWN: &str = r#"ip link set "$LINK" down"#;
    const UP: &str = r#"ip link set "$LINK" up; await_links"#;
    const CLEAR: &str = r#"tc qdisc del dev "$LINK" root"#;

    #[test]
    #[ignore = "needs two hosts, and root"]
    fn lost_packets_harm_no_message() {
        let _clear = Finally(CLEAR);
        let lossy = |_| shell(r#"tc qdisc add dev "$LINK" root netem loss 3%"#);
        impatient_pair().prepare(lossy).run(|job| {
            (0..72).for_each(|round| exchange(job, [8, 3000, 12_000, 70_000, 100, 150_000][round % 6] + round));
            shell(r#"[[ $(tc -s qdisc show dev "$LINK") == *"dropped "[1-9]* ]]"#);
        });
    }

    #[test]
    #[ignore = "needs two hosts, and root"]
    fn a_downed_link_is_an_error_at_both_ends() {
        let _up = Finally(UP);
        impatient_pair().run(|job| {
            exchange(job, 8);
            let mut side = SideLink::of_test();
            side.barrier();
            if job.rank() == 1 {
                shell(DOWN);
            }
            assert_blames_peer(job, &job.world().recv::<u8>(1 - job.rank(), 0, &mut []).unwrap_err());
            // Neither may learn it from the other's end.
            side.barrier();
        });
    }

    #[test]
    #[ignore = "needs two hosts, and root"]
    fn a_dial_survives_a_short_loss_of_the_link() {
        let _up = Finally(UP);
        pair().set("peer_timeout", "60s").run(|job| {
            let (world, mut side) = (job.world(), SideLink::of_test());
            if job.rank() == 1 {
                side.barrier();
                return assert_eq!(world.recv_vec::<u8>(0, 0).unwrap().0, [7]);
            }
            let send = world.issend(1, 0, vec![7u8]).unwrap();
            for (script, millis) in [("", 300), (DOWN, 1200)] {
                shell(script);
                assert!(!send.wait_for(Duration::from_millis(millis)), "{:?}", send.wait().err());
            }
            shell(UP);
            side.barrier();
            send.wait().unwrap();
        });
    }

    #[test]
    #[ignore = "needs two hosts, and root"]
    fn a_netmod_that_cannot_connect_gives_way_to_the_next() {
        let _clear = Finally(r#"tc qdisc del dev "$LINK" root; await_links"#);
        let silence = |_| shell(r#"tc qdisc add dev "$LINK" root netem loss 100%"#);
        let printed = impatient_pair().set("netmods", &format!("{},tcp", network())).prepare(silence).run(|job| {
            // Only a rank whose own dial has failed knows the cause, so rank 1 leaves the dialling to rank 0.
            if job.rank() == 1 {
                sleep(TIMEOUT * 3);
            }
            exchange(job, 8);
            assert_eq!(job.route(1 - job.rank()).unwrap(), "tcp");
        });
        let notices = printed.matches(&format!("reaches rank 1 over tcp instead of {}: ", network())).count();
        assert_eq!(notices, usize::from(Place::of_test().host == 0), "{printed}");
    }
}

/// Host 1 must have no RDMA device, and no TIPC module loaded.
mod bare_host {
    use super::*;

    #[test]
    #[ignore = "needs two hosts, of which the second lacks verbs and TIPC"]
    fn the_job_falls_back_to_tcp() {
        pair().set("netmods", "auto").run(|job| {
            assert_eq!(job.route(1 - job.rank()).unwrap(), "tcp");
            exchange(job, 100_000);
        });
    }

    #[test]
    #[ignore = "needs two hosts, of which the second lacks verbs and TIPC"]
    fn a_netmod_that_is_asked_for_by_name_says_how_to_get_it() {
        pair().run_from_start(|| {
            let error = nemra::init().expect_err("host 1 cannot join").to_string();
            let remedy = if network() == "verbs" { "rdma link add" } else { "modprobe tipc" };
            assert!(error.contains(if Place::of_test().host == 1 { remedy } else { "rank 1" }), "{error}");
        });
    }
}
