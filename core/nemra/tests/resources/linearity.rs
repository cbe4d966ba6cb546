//! Ten times the pending operations cost about ten times the CPU time and memory, and not a hundred.

use std::rc::Rc;
use std::time::Duration;

use nemra::{ANY_SOURCE, ANY_TAG, Job, Pending, Sum};
use nemra_netmod::conformance::Counting;

use crate::common::{network, ranks};
use crate::cpu_micros;

const COUNTS: [u32; 2] = [10_000, 100_000];
/// Between linear and quadratic, with room for the larger run to miss the caches.
const MOST_GROWTH: f64 = 40.0;
const EAGER: usize = 128;

/// What both ranks spend on `work` together: the mean CPU time of three runs, and the bytes that the first allocates.
fn cost(job: &Job, work: impl Fn()) -> [f64; 2] {
    let runs = [(); 3].map(|()| {
        job.world().barrier().unwrap();
        let before = [cpu_micros(), Counting::bytes()];
        work();
        job.world().barrier().unwrap();
        let mut spent = [cpu_micros() - before[0], Counting::bytes() - before[1]];
        job.world().allreduce(&mut spent, Sum).unwrap();
        spent
    });
    [runs.iter().map(|run| run[0] as f64 / 3.0).sum(), runs[0][1] as f64]
}

/// Runs `work` with each count, and prints and checks how its cost grows.
fn check(what: &str, work: impl Fn(&Job, u32)) {
    // A rank that waits sleeps at once, so that its CPU time is that of its work.
    let job = ranks(2).set("spin", "0s").set("sleep_after", "0s");
    let job = job.set("shm_eager", &EAGER.to_string()).set(&format!("{}_eager", network()), &EAGER.to_string());
    let printed = job.run(|job| {
        let [few, many] = COUNTS.map(|count| cost(job, || work(job, count)));
        let [time, memory] = [0, 1].map(|index| many[index] / few[index]);
        if job.rank() == 0 {
            let (route, millis, mebibytes) = (job.route(1).unwrap(), many[0] / 1e3, many[1] / f64::from(1 << 20));
            eprintln!("{what}, {route}: time x{time:.1} to {millis:.0} ms, memory x{memory:.1} to {mebibytes:.0} MiB");
            assert!(time < MOST_GROWTH && memory < MOST_GROWTH);
        }
    });
    eprint!("{printed}");
}

/// Rank 1 stays out of nemra for a while, so that what rank 0 starts piles up.
fn fall_behind(job: &Job) {
    std::thread::sleep(Duration::from_millis(300) * job.rank() as u32);
}

fn wait_all(job: &Job, requests: &[impl Pending]) {
    assert!(job.wait_all(requests, None));
}

/// Without blocking, since a system call and a wake-up for each message would hide all other costs.
fn send_tags(job: &Job, tags: impl Iterator<Item = u32>) {
    wait_all(job, &Vec::from_iter(tags.map(|tag| job.world().isend(1, tag, vec![tag]).unwrap())));
}

/// The ways to ask for the message from rank 0 with some tag.
type Filter = fn(u32) -> (Option<usize>, Option<u32>);
const FILTERS: [(&str, Filter); 4] = [
    ("exact", |tag| (Some(0), Some(tag))),
    ("any source", |tag| (ANY_SOURCE, Some(tag))),
    ("any tag", |_| (Some(0), ANY_TAG)),
    ("any source and tag", |_| (ANY_SOURCE, ANY_TAG)),
];

/// Rank 1 posts a receive for each tag in order, and gives them to `finish`. Rank 0 sends the tags in the order given.
fn answer_posted(
    job: &Job,
    tags: impl ExactSizeIterator<Item = u32>,
    filter: Filter,
    finish: impl Fn(&[nemra::Receive<'_, Vec<u32>>]),
) {
    let world = job.world();
    if job.rank() == 0 {
        world.barrier().unwrap();
        return send_tags(job, tags);
    }
    let post = |(from, tag)| world.irecv(from, tag, vec![0]).unwrap();
    let receives: Vec<_> = (0..tags.len() as u32).map(filter).map(post).collect();
    world.barrier().unwrap();
    finish(&receives);
    for (data, status) in receives.into_iter().map(|receive| receive.wait().unwrap()) {
        assert_eq!(data, [status.tag()]);
    }
}

#[test]
#[ignore = "takes a while"]
fn posted_receives_cost_in_proportion() {
    for (name, filter) in FILTERS {
        check(&format!("posted, {name}"), |job, count| {
            answer_posted(job, (0..count).rev(), filter, |receives| wait_all(job, receives));
        });
    }
    check("cancelled", |job, count| {
        let post = |_| job.world().irecv(1 - job.rank(), 0, vec![0u8]).unwrap();
        let receives: Vec<_> = (0..count).map(post).collect();
        // From the middle of one queue outwards.
        let (older, newer) = receives.split_at(receives.len() / 2);
        assert!(older.iter().rev().zip(newer).all(|(older, newer)| older.cancel() && newer.cancel()));
    });
}

#[test]
#[ignore = "takes a while"]
fn unexpected_messages_cost_in_proportion() {
    for (name, filter) in FILTERS {
        check(&format!("unexpected, {name}"), |job, count| {
            let world = job.world();
            send_tags(job, (0..count).filter(|_| job.rank() == 0));
            world.barrier().unwrap();
            for (from, tag) in (0..count).filter(|_| job.rank() == 1).rev().map(filter) {
                let mut data = [0];
                assert_eq!([world.recv(from, tag, &mut data).unwrap().tag()], data);
            }
        });
    }
}

#[test]
#[ignore = "takes a while"]
fn backlogged_sends_cost_in_proportion() {
    for (name, len) in [("small", EAGER), ("rendezvous", 2 * EAGER)] {
        check(&format!("backlog, {name}"), |job, count| {
            let (world, data) = (job.world(), Rc::<[u8]>::from(vec![7; len]));
            fall_behind(job);
            if job.rank() == 0 {
                let sends: Vec<_> = (0..count).map(|tag| world.isend(1, tag, data.clone()).unwrap()).collect();
                return sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            }
            world.probe(0, count - 1).unwrap();
            let receives: Vec<_> = (0..count).rev().map(|tag| world.irecv(0, tag, vec![0u8; len]).unwrap()).collect();
            receives.into_iter().for_each(|receive| assert!(receive.wait().unwrap().0 == *data));
        });
    }
}

#[test]
#[ignore = "takes a while"]
fn remote_accesses_cost_in_proportion() {
    check("puts and gets", |job, count| {
        let segment = job.world().segment(4 * count as usize).unwrap();
        let indices = (0..count).filter(|_| job.rank() == 0);
        fall_behind(job);
        let put = |index| segment.iput(1, 4 * index as usize, vec![index]).unwrap();
        wait_all(job, &indices.clone().map(put).collect::<Vec<_>>());
        segment.fence().unwrap();
        fall_behind(job);
        let gets: Vec<_> = indices.map(|index| segment.iget(1, 4 * index as usize, vec![0u32]).unwrap()).collect();
        (0..).zip(gets).for_each(|(index, get)| assert_eq!(get.wait().unwrap(), [index]));
        segment.fence().unwrap();
    });
}

#[test]
#[ignore = "takes a while"]
fn nonblocking_collectives_cost_in_proportion() {
    check("allreduces", |job, count| {
        fall_behind(job);
        let sums: Vec<_> = (0..count).map(|index| job.world().iallreduce(vec![index], Sum).unwrap()).collect();
        (0..).zip(sums).for_each(|(index, sum)| assert_eq!(sum.wait().unwrap(), [2 * index]));
    });
}

#[test]
#[ignore = "takes a while"]
fn waiting_for_and_testing_all_cost_in_proportion() {
    let exact = FILTERS[0].1;
    check("wait_all", |job, count| answer_posted(job, 0..count, exact, |receives| wait_all(job, receives)));
    check("test of each", |job, count| {
        answer_posted(job, 0..count, exact, |all| all.iter().for_each(|one| test_until(|| one.test())));
    });
    check("test_all", |job, count| answer_posted(job, 0..count, exact, |all| test_until(|| job.test_all(all))));
}

/// It pauses between tests, since spinning would count the peer's delays as work.
fn test_until(succeeded_at_once: impl Fn() -> bool) {
    while !succeeded_at_once() {
        std::thread::sleep(Duration::from_micros(1));
    }
}
