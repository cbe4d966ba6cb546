//! Jobs whose TCP links are reset, go down, fall silent and return.

mod common;

use std::thread::{self, sleep};
use std::time::Duration;

use common::wiring::{at_home, at_switches};
use common::{compute, die, exchange, exchange_until, exchange_until_on, let_peer_return, rail_counter, ranks};
use nemra::{ErrorKind, Job, Sum};

const LONG: usize = 2 << 20;
const RESET: &str = "ss -KHtn state established not dst 10.99.0.0/24 >/dev/null";

/// Has rank 0 run `disturb` while the two swap messages of `len` bytes.
fn amid_traffic(job: &Job, len: usize, disturb: fn()) {
    exchange(job, len);
    let thread = (job.rank() == 0).then(|| thread::spawn(disturb));
    exchange_until(job, len, || thread.as_ref().is_none_or(|thread| thread.is_finished()));
    thread.into_iter().for_each(|thread| thread.join().unwrap());
}

fn states(job: &Job) -> Vec<(String, bool)> {
    job.rails(1 - job.rank()).unwrap().iter().map(|rail| (rail.label().to_owned(), rail.is_up())).collect()
}

#[test]
fn resets_of_the_only_link_lose_nothing() {
    for uring in ["true", "false"] {
        ranks(2).wired(1).set("tcp_uring", uring).run(|job| {
            for len in [8, 100_000, LONG] {
                amid_traffic(job, len, || (0..5).for_each(|_| at_home(RESET)));
            }
            assert!(rail_counter(job, job.rails(1 - job.rank()).unwrap()[0].label(), "rail_breaks") >= 3);
            assert_eq!(job.failed_ranks(), []);
        });
    }
}

#[test]
fn an_outage_of_the_only_link_is_waited_out() {
    ranks(2).wired(1).run(|job| {
        amid_traffic(job, LONG, || {
            at_switches("ip link set link0-1 nomaster; sleep 7; ip link set link0-1 master link0")
        });
        assert!(rail_counter(job, job.rails(1 - job.rank()).unwrap()[0].label(), "rail_breaks") >= 1);
    });
}

#[test]
fn a_job_shuts_down_though_its_connection_has_just_been_reset() {
    ranks(2).wired(1).run(|job| {
        exchange(job, 8);
        if job.rank() == 0 {
            job.world().send(1, 1, &[7u8]).unwrap();
            at_home(RESET);
        } else {
            assert_eq!(job.world().recv_vec::<u8>(0, 1).unwrap().0, [7]);
        }
    });
}

#[test]
fn a_second_link_costs_no_connection_until_long_messages_are_striped_over_it() {
    ranks(2).wired(2).run(|job| {
        (0..10).for_each(|_| exchange(job, 1000));
        let expected = [("tcp link0", true), ("tcp link1", false), ("tcp any", false)];
        assert_eq!(states(job), expected.map(|(label, is_up)| (label.to_owned(), is_up)));
        job.world().barrier().unwrap();
        ["tcp link1", "tcp link0"].into_iter().for_each(|rail| exchange_until_on(job, LONG, rail));
        assert_eq!(rail_counter(job, "tcp any", "rail_bytes_received"), 0);
    });
}

#[test]
fn with_one_rail_allowed_a_peer_has_one() {
    ranks(2).wired(2).set("tcp_rails", "1").run(|job| {
        exchange(job, LONG);
        assert_eq!(states(job), [("tcp any".to_owned(), true)]);
    });
}

fn leaves_a_link_and_returns(lose: fn(), mend: fn()) {
    let printed = ranks(2).wired(2).run(|job| {
        let is_down = || job.rails(1 - job.rank()).unwrap()[0].is_down();
        exchange(job, 8);
        amid_traffic(job, 1000, lose);
        exchange_until_on(job, 1000, "tcp link1");
        assert!(rail_counter(job, "tcp link0", "rail_failovers") >= 1 && is_down());
        // Until a further dial has failed too, which is when the user is told.
        amid_traffic(job, LONG, || sleep(Duration::from_secs(6)));
        amid_traffic(job, 1000, mend);
        exchange_until_on(job, LONG, "tcp link0");
    });
    for words in ["rank 0: the rail tcp link0 is lost", "rank 0: the rail tcp link0 is back"] {
        assert_eq!(printed.matches(words).count(), 1, "{printed}");
    }
}

#[test]
fn traffic_leaves_a_link_that_goes_down_and_returns_to_it() {
    leaves_a_link_and_returns(|| at_home("ip link set link0 down"), || at_home("ip link set link0 up"));
}

#[test]
fn traffic_leaves_a_link_that_falls_silent_and_returns_to_it() {
    let mend = || at_switches("ip link set link0-1 master link0");
    leaves_a_link_and_returns(|| at_switches("ip link set link0-1 nomaster"), mend);
}

#[test]
fn a_job_starts_though_its_first_link_leads_nowhere() {
    ranks(2).wired(2).prepare(|_| at_switches("ip link set link0-1 nomaster")).run(|job| {
        exchange(job, LONG);
        assert_eq!(rail_counter(job, "tcp link0", "rail_bytes_received"), 0);
    });
}

#[test]
fn a_link_that_passes_only_small_packets_is_left() {
    let narrow =
        |rank| at_switches(&format!("tc qdisc add dev link0-{rank} root tbf rate 100mbit burst 600 limit 100k"));
    ranks(2).wired(2).prepare(narrow).run(|job| {
        [8, 100_000, LONG].into_iter().for_each(|len| exchange(job, len));
        assert!(rail_counter(job, "tcp link1", "rail_bytes_received") > LONG as u64);
    });
}

#[test]
fn a_peer_that_computes_through_a_reset_is_waited_for_beyond_the_time_out() {
    ranks(2).wired(2).set("peer_timeout", "1s").set("background_progress", "false").run(|job| {
        exchange(job, 8);
        if job.rank() == 0 {
            at_home(RESET)
        } else {
            sleep(Duration::from_secs(5))
        }
        exchange(job, LONG);
    });
}

#[test]
fn a_killed_peer_is_noticed_without_the_time_out_though_a_link_is_silent() {
    ranks(2).wired(2).set("peer_timeout", "1h").doomed(1).run(|job| {
        exchange_until_on(job, LONG, "tcp link1");
        if job.rank() == 1 {
            job.world().recv::<u8>(0, 1, &mut []).unwrap();
            at_switches("ip link set link0-1 nomaster");
            die();
        }
        job.world().send::<u8>(1, 1, &[]).unwrap();
        let error = job.world().recv::<u8>(1, 1, &mut []).unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(1)), "{error}");
    });
}

#[test]
fn a_broken_path_ends_only_what_needs_it_and_no_rank_is_expelled() {
    ranks(3).wired(1).set("peer_timeout", "2s").run(|job| {
        let (world, rank) = (job.world(), job.rank());
        let swap = |peer| world.send_recv(peer, 0, &[rank], peer, 0, &mut [0usize]);
        (0..3).filter(|&peer| peer != rank).for_each(|peer| _ = swap(peer).unwrap());
        if rank == 2 {
            (0..2).for_each(|peer| _ = world.recv::<u8>(peer, 1, &mut []).unwrap());
            assert_eq!(job.failed_ranks(), []);
        } else {
            let peer = 1 - rank;
            at_home(&format!("ip neighbour replace 10.0.0.{} lladdr 02:00:00:00:00:01 dev link0", peer + 1));
            let error = std::iter::repeat_with(|| swap(peer)).find_map(Result::err).unwrap();
            assert!(error.kind() == ErrorKind::PeerFailed && error.to_string().contains("path"), "{error}");
            world.send::<u8>(2, 1, &[]).unwrap();
        }
        let error = world.allreduce(&mut [1], Sum).unwrap_err();
        assert!(error.to_string().contains("path"), "{error}");
        if rank == 2 { (0..2).for_each(|peer| _ = swap(peer).unwrap()) } else { _ = swap(2).unwrap() }
    });
}

#[test]
fn a_rank_that_slept_through_an_outage_does_not_report_the_peer_that_gave_it_up_as_dead() {
    ranks(3).wired(1).set("peer_timeout", "1s").set("background_progress", "false").run(|job| {
        let (world, rank) = (job.world(), job.rank());
        let swap = |peer| world.send_recv(peer, 0, &[rank], peer, 0, &mut [0usize]);
        (0..3).filter(|&peer| peer != rank).for_each(|peer| _ = swap(peer).unwrap());
        match rank {
            0 => {
                at_home("ip route add unreachable 10.0.0.2");
                world.ssend::<u8>(1, 1, &[]).unwrap_err();
                at_home("ip route delete unreachable 10.0.0.2");
                let_peer_return();
            }
            1 => {
                compute();
                let error = world.ssend::<u8>(0, 1, &[]).unwrap_err();
                assert!(error.to_string().contains("its own error says why"), "{error}");
            }
            // Mostly, rank 1 then hears it from rank 0 itself.
            _ => sleep(Duration::from_secs(4)),
        }
        if rank == 2 {
            (0..2).for_each(|peer| _ = swap(peer).unwrap())
        } else {
            _ = swap(2).unwrap()
        }
        assert!(rank != 2 || job.failed_ranks().is_empty());
    });
}

#[test]
fn a_node_that_falls_silent_is_given_up_by_all_others() {
    ranks(3).wired(2).set("peer_timeout", "2s").doomed(2).run(|job| {
        job.world().barrier().unwrap();
        if job.rank() == 2 {
            (0..2).for_each(|peer| _ = job.world().recv::<u8>(peer, 1, &mut []).unwrap());
            at_switches("ip link set link0-2 nomaster; ip link set link1-2 nomaster");
            die();
        }
        job.world().send::<u8>(2, 1, &[]).unwrap();
        let error = job.world().barrier().unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(2)), "{error}");
        assert_eq!(job.world().shrink().unwrap().size(), 2);
    });
}
