//! Many peers, slow peers and strangers.

use std::time::Duration;

use nemra_base::{JobKey, Rank, RawBuf};
use nemra_netmod::Setup;

use crate::job::{Job, Member, pattern, setup};

const SMALL: &[(&str, &str)] = &[("verbs_receive_memory", "66k"), ("verbs_send_memory", "66k")];

#[test]
#[ignore = "needs an RDMA device"]
fn receive_memory_does_not_grow_with_peers() {
    let alone = Job::new(1, SMALL).0[0].count("receive_memory");
    let mut job = Job::star(40, SMALL);
    (1..40).for_each(|peer| job.deliver(peer, &pattern(peer as u8, 3000)));
    assert_eq!((job.0[0].count("connections"), job.0[0].count("receive_memory")), (39, alone));
}

#[test]
#[ignore = "needs an RDMA device"]
fn stalled_peers_starve_no_other_and_lose_nothing() {
    const STALLED: u32 = 7;
    let mut job = Job::star(STALLED + 2, SMALL);
    let send_memory = job.0[0].count("send_memory");
    let mut sent = [0; STALLED as usize + 1];
    for peer in 1..=STALLED {
        job.0[peer as usize].busy = true;
        // More than its receive queue holds, so that all later frames keep their slots.
        for len in [8; 12].into_iter().chain([8000]) {
            job.wait("room", |job| job.try_send(peer, &vec![0; len]));
            sent[peer as usize] += 1;
        }
        while job.try_send(peer, &[0; 8000]) {
            sent[peer as usize] += 1;
        }
    }
    (0..20).for_each(|seed| job.deliver(STALLED + 1, &pattern(seed, 8000)));
    assert!(job.0[0].count("send_memory") > send_memory, "the test did not use up the send memory");
    job.0.iter_mut().for_each(|member| member.busy = false);
    job.wait("the stalled frames", |job| sent.iter().zip(&job.0).all(|(&sent, it)| it.log.frames.len() == sent));
}

#[test]
#[ignore = "needs an RDMA device"]
fn remote_memory_works_while_the_target_has_no_room_for_frames() {
    let mut target = vec![0; 100];
    let mut job = Job::star(2, SMALL);
    let (_, to) = job.register(1, RawBuf::of_mut(&mut target), true);
    job.0[1].busy = true;
    let sent = (0..).take_while(|_| job.try_send(1, b"fills the queues")).count();
    job.put(1, &[5; 100], to).unwrap();
    job.0[1].busy = false;
    job.wait("the frames", |job| job.0[1].log.frames.len() == sent);
    assert_eq!(target, [5; 100]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn all_ranks_dial_each_other_at_once() {
    const SIZE: usize = 6;
    let mut job = Job::new(SIZE as u32, SMALL);
    (0..SIZE * SIZE).for_each(|pair| job.dial(pair / SIZE, pair % SIZE));
    job.wait("the connections", |job| job.0.iter().all(|member| member.log.connected.len() >= SIZE));
    (0..SIZE as u32).for_each(|peer| job.deliver(peer, b"hello"));
    assert!(job.0.iter().all(|member| member.log.connected.len() == SIZE));
}

#[test]
#[ignore = "needs an RDMA device"]
fn another_jobs_rank_is_ignored_and_a_hello_lost_in_its_flood_is_sent_again() {
    const STRANGERS: u32 = 140;
    let mut job = Job::new(2, SMALL);
    job.0.push(Member::open(&Setup { key: JobKey::generate(), ..setup(0, STRANGERS + 1, SMALL) }));
    let card = job.0[1].netmod.card();
    job.0[1].busy = true;
    (1..=STRANGERS).for_each(|rank| job.0[2].netmod.connect(Rank(rank), &card).unwrap());
    job.idle(Duration::from_millis(300));
    job.0[2].busy = true;
    job.dial(0, 1);
    job.idle(Duration::from_millis(100));
    job.0[1].busy = false;
    job.wait("the connection", |job| !job.0[1].log.connected.is_empty());
    job.deliver(1, b"from the job");
    assert!(job.0[1].count("rejected_greetings") > 0 && job.0[0].count("greetings") > 1);
    assert!(job.0[1].count("connections") == 1 && job.0[2].log.connected.is_empty());
}
