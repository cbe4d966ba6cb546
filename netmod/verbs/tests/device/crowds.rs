//! Many peers, slow peers and strangers.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nemra_base::{JobKey, Rank, RawBuf};
use nemra_netmod::{Frame, Outcome, Setup};

use crate::job::{HEADER, Job, Member, pattern, setup};

const SMALL: &[(&str, &str)] = &[("verbs_receive_memory", "66k"), ("verbs_send_memory", "66k")];

#[test]
#[ignore = "needs an RDMA device"]
fn receive_memory_is_as_set_whatever_the_peers() {
    let alone = Job::new(1, SMALL).0[0].count("receive_memory");
    let mut job = Job::star(40, SMALL);
    (1..40).for_each(|peer| job.deliver(peer, &pattern(peer as u8, 3000)));
    assert_eq!((job.0[0].log.connected.len(), job.0[0].count("receive_memory")), (39, alone));
}

#[test]
#[ignore = "needs an RDMA device"]
fn stalled_peers_hold_no_send_memory_and_lose_nothing() {
    const STALLED: u32 = 7;
    let mut job = Job::star(STALLED + 2, &[("verbs_send_memory", "66k")]);
    let mut sent = [0; STALLED as usize + 1];
    for peer in 1..=STALLED {
        job.0[peer as usize].busy = true;
        sent[peer as usize] = job.fill(0, peer, 8000);
    }
    (0..20).for_each(|seed| job.deliver(STALLED + 1, &pattern(seed, 8000)));
    job.0.iter_mut().for_each(|member| member.busy = false);
    job.wait("the stalled frames", |job| sent.iter().zip(&job.0).all(|(&sent, it)| it.log.frames.len() == sent));
}

/// How often the node's adapters have found no receive for a message, by soft-RoCE's counters or mlx5's.
fn missing_receives() -> u64 {
    let folders = |path: PathBuf| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let ports = folders("/sys/class/infiniband".into()).flat_map(|device| folders(device.join("ports")));
    let files = ports.flat_map(|port| {
        ["send_rnr_err", "rcvd_rnr_err", "out_of_buffer"].map(|name| port.join("hw_counters").join(name))
    });
    let counts = files.filter_map(|file| fs::read_to_string(file).ok()).map(|text| text.trim().parse::<u64>().unwrap());
    counts.reduce(|sum, count| sum + count).expect("the adapter has such a counter")
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_incast_on_a_sleeping_rank_draws_no_retry() {
    const SENDERS: u32 = 12;
    const EACH: usize = 300;
    let mut job = Job::star(SENDERS + 1, &[]);
    let (before, mut sent) = (missing_receives(), [0; SENDERS as usize + 1]);
    // Twice, since the windows grow in the first round.
    for round in 1..=2 {
        job.0[0].busy = true;
        (1..=SENDERS).for_each(|rank| sent[rank as usize] += job.fill(rank as usize, 0, 8));
        job.idle(Duration::from_millis(500));
        job.0[0].busy = false;
        job.wait("all frames", |job| {
            for (member, sent) in job.0.iter_mut().zip(&mut sent).skip(1) {
                while *sent < round * EACH
                    && member.netmod.try_send(Rank(0), Frame::new(HEADER, b"incast"), None) != Outcome::Refused
                {
                    *sent += 1;
                }
            }
            job.0[0].log.frames.len() == round * EACH * SENDERS as usize
        });
    }
    assert_eq!(missing_receives(), before);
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
    job.0.push(Member::open(&Setup { key: JobKey::generate(), ..setup(0, 2 * STRANGERS, &[]) }));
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
