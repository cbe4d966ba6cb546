//! Jobs on a real device that has been given the limits of other adapters. Each runs on verbs, or says why not.

#[path = "../../core/nemra/tests/common/mod.rs"]
mod common;

use std::time::Duration;

use common::{Layout, Ranks, counter, pattern, ranks};
use nemra::Job;
use nemra_hw_tests::Place;
use nemra_hw_tests::soak::{Soak, Usage};

fn imitate(limits: &str) {
    // SAFETY: the only other thread is the harness's, which waits.
    unsafe { std::env::set_var("TEST_ADAPTER", limits) };
}

fn apart(size: usize) -> Ranks {
    Place::of_test();
    ranks(size).only(Layout::Network)
}

/// Swaps messages of several lengths with every peer, over `route`.
fn swap_with_all(job: &Job, route: &str) {
    let (rank, size) = (job.rank(), job.size());
    for step in 1..size {
        let (to, from) = ((rank + step) % size, (rank + size - step) % size);
        for len in [8, 90, 170, 40_000] {
            let mut heard = vec![0u8; len];
            job.world().send_recv(to, 0, &pattern(len + rank, len), from, 0, &mut heard).unwrap();
            assert!(heard == pattern(len + from, len));
        }
        assert_eq!(job.route(to).unwrap(), route);
    }
}

#[test]
#[ignore = "needs two hosts"]
fn with_96_bytes_inline_and_no_errno_small_sends_are_still_inline() {
    apart(2).prepare(|_| imitate("inline=96")).run(|job| {
        swap_with_all(job, "verbs");
        assert!(counter(job, "verbs", "inline_sends") > 0 && counter(job, "verbs", "bytes_copied") >= 260);
    });
}

/// The driver has no call to resize one.
#[test]
#[ignore = "needs two hosts"]
fn a_small_completion_queue_that_cannot_grow_bounds_the_connections() {
    apart(6).prepare(|_| imitate("completions=800")).run(|job| {
        swap_with_all(job, "verbs");
        assert!(counter(job, "verbs", "queue_pairs") <= 3 && counter(job, "verbs", "connections_closed") > 0);
    });
}

#[test]
#[ignore = "needs two hosts"]
fn sixteen_queue_pairs_serve_four_ranks_on_a_node() {
    Place::of_test();
    ranks(8).only(Layout::Mixed).set("netmods", "verbs").prepare(|_| imitate("queue_pairs=16")).run(|job| {
        swap_with_all(job, "verbs");
        assert!(counter(job, "verbs", "queue_pairs") <= 2);
    });
}

#[test]
#[ignore = "needs two hosts"]
fn sixteen_queue_pairs_are_too_few_for_five_ranks_on_a_node_which_say_so() {
    Place::of_test();
    let job = ranks(10).only(Layout::Mixed).set("netmods", "^shm,tipc").prepare(|_| imitate("queue_pairs=16"));
    let printed = job.run(|job| assert_eq!(job.route((job.rank() + 5) % 10).unwrap(), "tcp"));
    assert!(
        printed.contains("not using verbs") && printed.contains("16 queue pairs, too few for 5 ranks"),
        "{printed}"
    );
}

#[test]
#[ignore = "needs two hosts"]
fn a_rank_makes_do_with_the_queue_pairs_that_other_jobs_leave() {
    let printed = apart(6).prepare(|_| imitate("free_queue_pairs=4")).run(|job| swap_with_all(job, "verbs"));
    assert!(printed.contains("keeps at most 3 verbs connections"), "{printed}");
}

#[test]
#[ignore = "needs two hosts"]
fn a_failing_port_is_passed_over() {
    apart(2).prepare(|_| imitate("failing_port=9")).run(|job| swap_with_all(job, "verbs"));
}

#[test]
#[ignore = "needs two hosts"]
fn if_the_only_port_fails_the_job_says_so() {
    let job = apart(2).set("netmods", "^tipc").set("verbs_port", "1");
    let printed = job.prepare(|_| imitate("failing_port=1")).run(|job| swap_with_all(job, "tcp"));
    assert!(printed.contains("not using verbs: cannot query port 1 of "), "{printed}");
}

#[test]
#[ignore = "needs two hosts"]
fn twelve_ranks_with_four_connections_each_pass_the_soak() {
    apart(12).set("verbs_connections", "4").run(|job| {
        Soak { time: Duration::from_secs(20), longest: 1 << 15, seed: 0, victim: None, slack: Usage::default() }
            .run(job);
        assert!(counter(job, "verbs", "queue_pairs") <= 4 && counter(job, "verbs", "connections_closed") > 7);
    });
}

#[test]
#[ignore = "needs two hosts"]
fn a_flush_after_puts_reads_from_the_target_once() {
    apart(2).run(|job| {
        let (segment, peer) = (job.world().segment(64).unwrap(), 1 - job.rank());
        (0..8).for_each(|index| segment.put(peer, index * 8, &[index as u64]).unwrap());
        assert_eq!(counter(job, "verbs", "flushes"), 0);
        (0..2).for_each(|_| segment.flush(peer).unwrap());
        assert_eq!(counter(job, "verbs", "flushes"), 1);
        job.world().barrier().unwrap();
    });
}
