//! More peers than connections.

use std::time::{Duration, Instant};

use nemra_base::{OpId, Rank, RawBuf};
use nemra_netmod::{Frame, Outcome, Portion};

use crate::job::{HEADER, Job, Member, pattern, setup};

pub(crate) const TWO: &[(&str, &str)] = &[("verbs_connections", "2"), ("verbs_send_memory", "128k")];

#[test]
#[ignore = "needs an RDMA device"]
fn an_all_to_all_keeps_its_order_and_its_budget() {
    const SIZE: usize = 6;
    const EACH: u8 = 150;
    let mut job = Job::new(SIZE as u32, TWO);
    (0..SIZE * SIZE).for_each(|pair| job.dial(pair / SIZE, pair % SIZE));
    let (mut sent, mut heard) = ([[0; SIZE]; SIZE], [[0; SIZE]; SIZE]);
    job.wait("all frames", |job| {
        for (rank, member) in job.0.iter_mut().enumerate() {
            assert!(member.count("queue_pairs") <= 2 && member.log.lost.is_empty(), "{:?}", member.log.lost);
            for peer in member.log.connected.clone() {
                let next = &mut sent[rank][peer.index()];
                for _ in 0..30.min(EACH - *next) {
                    let body = [rank as u8, *next].repeat(if next.is_multiple_of(7) { 500 } else { 1 });
                    *next +=
                        u8::from(member.netmod.try_send(peer, Frame::new(HEADER, &body), None) != Outcome::Refused);
                }
            }
            for body in member.log.frames.drain(..) {
                assert_eq!(body[1], heard[rank][usize::from(body[0])]);
                heard[rank][usize::from(body[0])] += 1;
            }
        }
        heard == [[EACH; SIZE]; SIZE]
    });
    assert!(job.0.iter().all(|member| member.log.connected.len() == SIZE && member.count("connections_closed") > 3));
}

/// Has rank 0 use other peers, until its connection to rank 1 has been closed.
fn displace_rank_1(job: &mut Job) {
    job.deliver(1, b"makes it the oldest");
    job.wait("the connection to close", |job| {
        [2, 3].into_iter().for_each(|peer| job.deliver(peer, b"takes its place"));
        job.0[1].count("queue_pairs") == 0
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn offers_and_remote_keys_outlast_their_connection() {
    let (from, mut into, mut target) = (pattern(1, 100_000), vec![0; 100_000], vec![0; 100]);
    let mut job = Job::star(4, TWO);
    let (_, to) = job.register(1, RawBuf::of_mut(&mut target), true);
    // The shorter is not registered, and needs messages both ways.
    for len in [100_000, 5000] {
        // SAFETY: the memory outlives the job.
        let ticket = unsafe { job.0[0].netmod.offer(Rank(1), RawBuf::of(&from[100_000 - len..]), OpId(1)) };
        displace_rank_1(&mut job);
        // SAFETY: as above.
        unsafe { job.0[1].netmod.fetch(Rank(0), ticket, Portion::LAST, RawBuf::of_mut(&mut into[..len]), OpId(1)) };
        job.result(1, OpId(1)).and(job.result(0, OpId(1))).unwrap();
        assert!(into[..len] == from[100_000 - len..]);
    }
    displace_rank_1(&mut job);
    job.put(1, &[7; 100], to).unwrap();
    drop(job);
    assert_eq!(target, [7; 100]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_computes_holds_up_no_other_connection() {
    let mut job = Job::star(4, TWO);
    job.deliver(1, b"keeps it open");
    job.0[1].busy = true;
    (0..4).for_each(|round| job.deliver(2 + round % 2, b"through the one that is left"));
    job.0[1].busy = false;
    job.deliver(1, b"still in order");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_is_cut_off_while_it_has_no_connection_is_told() {
    let mut job = Job::star(4, TWO);
    displace_rank_1(&mut job);
    job.0[0].netmod.close_peer(Rank(1));
    job.wait("the loss", |job| !job.0[1].log.lost.is_empty());
}

#[test]
#[ignore = "needs an RDMA device"]
fn dials_to_peers_that_compute_hold_up_no_other_dial() {
    for settings in [&[("peer_timeout", "10m")][..], &[("peer_timeout", "3s"), TWO[0]]] {
        let mut job = Job::new(4, settings);
        (job.0[1].busy, job.0[2].busy) = (true, true);
        (1..4).for_each(|peer| job.dial(0, peer));
        job.wait("the one that answers", |job| job.0[0].log.connected == [Rank(3)]);
        (job.0[1].busy, job.0[2].busy) = (false, false);
        job.wait("the others", |job| job.0[0].log.connected.len() == 3);
        (1..4).for_each(|peer| job.deliver(peer, b"late"));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_caller_gets_its_turn_at_a_rank_that_is_busy_with_others() {
    let mut job = Job::new(4, TWO);
    [1, 2].into_iter().for_each(|peer| job.dial(0, peer));
    job.wait("the connections", |job| job.0[0].log.connected.len() == 2);
    job.dial(3, 0);
    job.wait("the caller", |job| {
        [1, 2].into_iter().for_each(|peer| _ = job.try_send(peer, b"without a pause"));
        !job.0[3].log.connected.is_empty()
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn only_so_many_questions_are_open_however_many_dials_are_unanswered() {
    const DIALS: u32 = 70;
    let settings = [("peer_timeout", "8s"), ("verbs_receive_memory", "8M")];
    let mut job = Job([0, 1].map(|rank| Member::open(&setup(rank, 2 * DIALS, &settings))).into());
    job.0[1].busy = true;
    let card = job.0[1].netmod.card();
    (1..=DIALS).for_each(|peer| job.0[0].netmod.connect(Rank(peer), &card).unwrap());
    // All their first questions fall due together.
    std::thread::sleep(Duration::from_secs(1));
    job.0[0].netmod.tick(Instant::now());
    assert!((8..=64).contains(&job.0[0].count("open_questions")), "{}", job.0[0].count("open_questions"));
}
