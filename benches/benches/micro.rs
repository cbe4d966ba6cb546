//! The cost of the queue, of matching, and of a whole send, each on one CPU: `cargo bench`.
#![allow(missing_docs, reason = "criterion's macros make public items")]

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use nemra_base::{Error, JobKey, OpId, Rank, Result};
use nemra_channel::matching::{Posted, Unexpected};
use nemra_channel::{Context, Key};
use nemra_netmod::{Frame, Header, Local, Setup, Sink};
use nemra_shm::{Meeting, Shm};

const LENGTHS: [usize; 3] = [8, 1024, 8192];

/// Counts frames.
struct Tally(usize);

impl Sink for Tally {
    fn frame(&mut self, _: Rank, _: Header, body: &[u8]) {
        black_box(body);
        self.0 += 1;
    }

    fn connected(&mut self, _: Rank) {}
    fn unreachable(&mut self, _: Rank, _: Error) {}
    fn completed(&mut self, _: OpId, _: Result<()>) {}
    fn lost(&mut self, _: Rank, _: Error) {}
}

fn queue(criterion: &mut Criterion) {
    let setup = Setup::new(Rank(0), 1, JobKey::generate());
    let mut shm = Shm::open(Meeting::begin(&setup, true).unwrap().finish().unwrap(), &Default::default());
    for len in LENGTHS {
        let payload = vec![1; len];
        criterion.bench_function(&format!("queue/push and poll/{len}"), |bencher| {
            bencher.iter(|| {
                let mut tally = Tally(0);
                assert!(shm.push(Rank(0), Frame::new(Header { handler: 0, word: 0 }, black_box(&payload))));
                shm.poll_into(&mut tally);
                assert_eq!(tally.0, 1);
            });
        });
    }
}

fn matching(criterion: &mut Criterion) {
    let key = |source, tag| Key::new(Context(0), source, tag);
    let mut group = criterion.benchmark_group("matching");
    for depth in [64, 4096, 100_000] {
        group.throughput(Throughput::Elements(depth.into()));
        for (order, tags) in [("in order", (0..depth).collect::<Vec<_>>()), ("reversed", (0..depth).rev().collect())] {
            let mut posted = Posted::default();
            group.bench_function(BenchmarkId::new(format!("posted, {order}"), depth), |bencher| {
                bencher.iter(|| {
                    (0..depth).for_each(|tag| posted.push(key(Rank(1), tag), OpId(tag)));
                    tags.iter().for_each(|&tag| assert_eq!(posted.take(key(Rank(1), tag)), Some(OpId(tag))));
                });
            });
            let mut unexpected = Unexpected::default();
            group.bench_function(BenchmarkId::new(format!("unexpected, any source, {order}"), depth), |bencher| {
                bencher.iter(|| {
                    (0..depth).for_each(|tag| _ = unexpected.push(key(Rank(1), tag), tag));
                    tags.iter().for_each(|&tag| assert_eq!(unexpected.take(key(Key::ANY_SOURCE, tag)).unwrap().1, tag));
                });
            });
        }
    }
}

fn send_to_self(criterion: &mut Criterion) {
    let job = nemra::init().unwrap();
    let world = job.world();
    for len in LENGTHS {
        let (data, mut into) = (vec![1u8; len], vec![0u8; len]);
        criterion.bench_function(&format!("send to self/{len}"), |bencher| {
            bencher.iter(|| world.send(0, 0, black_box(&data)).and_then(|()| world.recv(0, 0, &mut into)).unwrap());
        });
        assert_eq!(into, data);
    }
}

criterion_group!(benches, queue, matching, send_to_self);
criterion_main!(benches);
