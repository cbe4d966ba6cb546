//! Many threads on one job, blocking. `TEST_SEED` picks another seed for the stress test.

mod common;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use common::{Layout, cpu_time, die, pattern, ranks, scaled};
use nemra::shared::{self, Custom, Group, Job, Segment};
use nemra::{ANY_SOURCE, ANY_TAG, ErrorKind, Sum};

fn in_threads<T: Send>(inputs: impl IntoIterator<Item = T>, body: impl Fn(usize, T) + Sync) {
    thread::scope(|scope| {
        let body = &body;
        inputs.into_iter().enumerate().for_each(|(index, input)| _ = scope.spawn(move || body(index, input)));
    });
}

fn duplicates(job: &Job, count: usize) -> Vec<Group> {
    (0..count).map(|_| job.world().duplicate().unwrap()).collect()
}

#[test]
fn handles_can_go_anywhere() {
    fn fits<T: Send + Sync + Unpin + 'static>() {}
    fn clones<T: Clone>() {}
    fits::<(Job, Group, Segment, shared::SegmentLock, shared::Message, Custom<u8>)>();
    fits::<(shared::Request<Vec<u8>>, shared::Receive<Vec<u8>>, shared::Persistent<Vec<u8>>)>();
    clones::<(Job, Group, Segment)>();
    ranks(1).run_from_start(|| {
        let world = shared::init().unwrap().world();
        assert_eq!(thread::spawn(move || world.duplicate().unwrap().size()).join().unwrap(), 1);
    });
}

/// One thread's part. Its twins at the other ranks draw the same steps.
struct Worker<'a> {
    group: Group,
    board: &'a Segment,
    index: usize,
    random: fastrand::Rng,
    additions: u64,
}

impl Worker<'_> {
    fn step(&mut self, job: &Job, concatenate: &Custom<[u64; 2]>) {
        let (group, random) = (&self.group, &mut self.random);
        let (rank, size) = (group.rank(), group.size());
        let (next, previous, seed) = ((rank + 1) % size, (rank + size - 1) % size, random.usize(..1 << 30));
        let longest = 1 << random.usize(..scaled(20, 16));
        let len = random.usize(..=longest);
        let (data, expected) = (pattern(seed + rank, len), pattern(seed + previous, len));
        match random.u8(..10) {
            kind @ 0..5 => {
                let sent = group.isend(next, 3, data).unwrap();
                let heard = match kind {
                    0 => group.recv_vec(ANY_SOURCE, ANY_TAG).unwrap().0,
                    1 => group.mprobe(previous, ANY_TAG).unwrap().recv_vec().unwrap(),
                    2 => group.irecv(previous, 3, vec![0; len]).unwrap().wait().unwrap().0,
                    3 => runtime().block_on(group.irecv_vec(previous, 3)).unwrap().0,
                    _ => {
                        let receive = group.irecv(ANY_SOURCE, 3, vec![0; len]).unwrap();
                        while !receive.test() {
                            thread::yield_now();
                        }
                        receive.wait().unwrap().0
                    }
                };
                assert!(heard == expected, "a message of {len} bytes is wrong");
                sent.wait().unwrap();
            }
            5 => {
                let mut digits = vec![[rank as u64 + 1, 10]; len / 64 + 1];
                group.allreduce(&mut digits, concatenate).unwrap();
                let number = (1..=size as u64).fold(0, |number, digit| number * 10 + digit);
                assert!(digits.iter().all(|&[found, _]| found == number));
            }
            6 => {
                let fresh = if random.bool() { group.duplicate() } else { group.split(Some(0), 0).map(Option::unwrap) };
                self.group = fresh.unwrap();
                let mut index = self.index;
                self.group.allreduce(&mut index, Sum).unwrap();
                assert_eq!(index, self.index * size, "two threads have made one group");
            }
            7 => {
                let _lock = self.board.lock_exclusive(0).unwrap();
                let mut count = [0u64];
                self.board.get(0, 0, &mut count).unwrap();
                self.board.put(0, 0, &[count[0] + 1]).unwrap();
                self.board.fetch_add(next, 8, 1).unwrap();
                job.send_active(next, 0, &[1u64]).unwrap();
                self.additions += 1;
            }
            8 => {
                let request = group.ibroadcast(seed % size, data).unwrap();
                sleep(Duration::from_micros(random.u64(..3000)));
                assert!(request.wait().unwrap() == pattern(seed + seed % size, len));
            }
            // Only one rank pauses, so that the others' threads park.
            _ if seed % size == rank => sleep(Duration::from_micros((seed % 2000) as u64)),
            _ => {}
        }
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

#[test]
fn many_threads_do_everything_at_once() {
    let seed: u64 = std::env::var("TEST_SEED").map_or(1, |text| text.parse().unwrap());
    for (size, threads) in [(2, scaled(8, 4)), (4, 3)] {
        ranks(size).run_shared(|job| {
            let (handled, additions) = (Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
            let counter = handled.clone();
            job.add_handler(0, move |_| _ = counter.fetch_add(1, Relaxed)).unwrap();
            let board = job.world().segment(16).unwrap();
            let concatenate = Custom::new(|[high, a]: [u64; 2], [low, b]| [high * b + low, a * b]);
            in_threads(duplicates(job, threads), |index, group| {
                let random = fastrand::Rng::with_seed(seed * 100 + index as u64);
                let mut worker = Worker { group, board: &board, index, random, additions: 0 };
                (0..scaled(300, 25)).for_each(|_| worker.step(job, &concatenate));
                additions.fetch_add(worker.additions, Relaxed);
            });
            board.fence().unwrap();
            let additions = additions.into_inner();
            job.wait_until(None, || handled.load(Relaxed) == additions).unwrap();
            assert_eq!(board.fetch_add(job.rank(), 8, 0).unwrap(), additions);
            assert_eq!(board.fetch_add(0, 0, 0).unwrap(), additions * size as u64);
            board.free().unwrap();
        });
    }
}

#[test]
fn groups_that_threads_make_at_once_never_mix() {
    ranks(3).run_shared(|job| {
        in_threads(duplicates(job, 4), |index, parent| {
            for round in 0..scaled(60, 5) {
                let made =
                    if round % 2 == 0 { parent.duplicate() } else { job.world().subgroup(&[2, 0, 1], index as u32) };
                let (group, mark) = (made.unwrap(), [index, round]);
                let mut heard = [0; 2];
                group.send_recv((group.rank() + 1) % 3, 0, &mark, ANY_SOURCE, ANY_TAG, &mut heard).unwrap();
                assert_eq!(heard, mark);
            }
        });
    });
}

#[test]
fn each_message_goes_to_exactly_one_of_the_threads_that_probe() {
    ranks(2).run_shared(|job| {
        let (world, count, sum) = (job.world(), scaled(2000, 100), AtomicUsize::new(0));
        if job.rank() == 0 {
            (1..=count).for_each(|len| world.send(1, 0, &vec![len; len % 50 + 1]).unwrap());
            return (0..4).for_each(|_| world.send::<usize>(1, 0, &[]).unwrap());
        }
        in_threads(0..4, |_, _| {
            while let [first, rest @ ..] = &world.mprobe(0, 0).unwrap().recv_vec::<usize>().unwrap()[..] {
                assert_eq!(rest.len(), first % 50);
                sum.fetch_add(*first, Relaxed);
            }
        });
        assert_eq!(sum.into_inner(), count * (count + 1) / 2);
    });
}

#[test]
fn a_matched_message_is_not_received_until_it_is_asked_for_and_a_dropped_one_frees_its_sender() {
    ranks(2).run_shared(|job| {
        let world = job.world();
        if job.rank() == 0 {
            let sends = [1u8, 2].map(|value| world.issend(1, 0, vec![value]).unwrap());
            world.barrier().unwrap();
            assert!(!sends[0].wait_for(Duration::from_millis(50)) && !sends[1].test());
            world.barrier().unwrap();
            return sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
        let [first, second] = [(); 2].map(|()| world.mprobe(0, 0).unwrap());
        assert!(world.try_mprobe(0, 0, Duration::ZERO).unwrap().is_none());
        (0..2).for_each(|_| world.barrier().unwrap());
        assert_eq!(second.irecv(vec![0u8]).wait().unwrap().0, [2]);
        drop(first);
    });
}

#[test]
fn a_thread_may_wait_for_its_own_rank_also_when_all_others_have_left() {
    ranks(2).run_shared(|job| {
        let world = job.world();
        if job.rank() == 0 {
            in_threads(0..3, |index, _| match index {
                0 => assert_eq!(world.recv_one::<u8>(ANY_SOURCE, 0).unwrap().0, 5),
                1 => world.ssend(0, 1, &[6u8]).unwrap(),
                _ => {
                    sleep(Duration::from_millis(500));
                    world.send_one(0, 0, 5u8).unwrap();
                    assert_eq!(world.recv_one::<u8>(0, 1).unwrap().0, 6);
                }
            });
        }
    });
}

#[test]
fn a_cancellation_or_a_shutdown_ends_another_threads_wait() {
    ranks(2).run_from_start(|| {
        let job = shared::init().unwrap();
        let (world, peer) = (job.world(), 1 - job.rank());
        let (receive, board) = (world.irecv(peer, 0, vec![0u8]).unwrap(), world.segment(8).unwrap());
        let lock = board.lock_shared(0).unwrap();
        in_threads(0..2, |index, _| {
            sleep(Duration::from_millis(200) * index as u32);
            assert!(if index == 0 { receive.wait_for(Duration::from_secs(90)) } else { receive.cancel() });
        });
        world.barrier().unwrap();
        in_threads(0..3, |index, _| match index {
            0 => assert_eq!(world.recv_one::<u8>(ANY_SOURCE, 0).unwrap_err().kind(), ErrorKind::Cancelled),
            1 => assert_eq!(job.wait_until(None, || false).unwrap_err().kind(), ErrorKind::Cancelled),
            _ => (sleep(Duration::from_millis(200)), job.clone().shutdown().unwrap()).1,
        });
        assert!(world.send_one(peer, 0, 1u8).is_err() && world.barrier().is_err() && world.duplicate().is_err());
        // The shutdown has released it.
        assert_eq!(lock.unlock().unwrap_err().kind(), ErrorKind::Cancelled);
    });
}

#[test]
fn a_death_ends_the_wait_of_every_thread() {
    ranks(2).set("peer_timeout", "3s").doomed(1).run_shared(|job| {
        let groups = duplicates(job, 4);
        if job.rank() == 1 {
            sleep(Duration::from_millis(300));
            die();
        }
        in_threads(groups, |index, group| {
            let error = match index {
                0 => group.barrier().unwrap_err(),
                1 => group.mprobe(ANY_SOURCE, ANY_TAG).unwrap_err(),
                2 => runtime().block_on(group.improbe(1, 0)).unwrap_err(),
                _ => group.recv_vec::<u8>(1, 0).unwrap_err(),
            };
            assert_eq!(error.peer(), Some(1), "{error}");
        });
    });
}

#[test]
fn a_reduction_may_wait_for_a_thread_that_is_calling() {
    ranks(2).run_shared(|job| {
        let (lock, groups) = (Arc::new(Mutex::new(())), duplicates(job, 2));
        let locked = lock.clone();
        let sum = Custom::commutative(move |left: u32, right| (locked.lock().unwrap(), left + right).1);
        in_threads(groups, |index, group| {
            for _ in 0..scaled(200, 10) {
                let mut value = 1u32;
                if index == 0 {
                    group.allreduce(&mut value, &sum).unwrap();
                    assert_eq!(value, 2);
                } else {
                    let _held = lock.lock().unwrap();
                    assert!(job.failed_ranks().is_empty());
                }
            }
        });
    });
}

#[test]
fn a_flush_ends_while_another_thread_keeps_accesses_in_flight() {
    ranks(2).only(Layout::Network).run_shared(|job| {
        let (board, peer, flushes) = (job.world().segment(64).unwrap(), 1 - job.rank(), AtomicUsize::new(0));
        in_threads(0..2, |index, _| {
            let mut gets = std::collections::VecDeque::new();
            while flushes.load(Relaxed) < 20 {
                if index == 0 {
                    board.put(peer, 0, &[1u8]).and(board.flush(peer)).unwrap();
                    flushes.fetch_add(1, Relaxed);
                } else {
                    gets.extend((gets.len()..8).map(|_| board.iget(peer, 8, vec![0u8; 8]).unwrap()));
                    gets.pop_front().unwrap().wait().unwrap();
                }
            }
        });
        board.free().unwrap();
    });
}

#[test]
fn threads_that_wait_do_not_spin_against_each_other() {
    ranks(2).only(Layout::Shm).set("sleep_after", "1ms").run_shared(|job| {
        let (world, before, began) = (job.world(), cpu_time(), Instant::now());
        if job.rank() == 0 {
            sleep(Duration::from_secs(2));
            return (0..32).for_each(|tag| world.send_one(1, tag, tag).unwrap());
        }
        in_threads(0..32, |_, tag| assert_eq!(world.recv_one::<u32>(0, tag).unwrap().0, tag));
        assert!(cpu_time() - before < began.elapsed() / 10, "{:?}", cpu_time() - before);
    });
}

#[test]
fn the_last_handle_shuts_the_job_down_on_whichever_thread_drops_it() {
    let printed = ranks(2).run_from_start(|| {
        let job = shared::init().unwrap();
        job.on_failure(|error| eprintln!("saw {error}"));
        let (peer, world) = (1 - job.rank(), job.world());
        let request = world.isend(peer, 0, pattern(0, 1 << 20)).unwrap();
        drop(job);
        let finish = move || (world.recv_vec::<u8>(peer, 0).unwrap(), request.wait().unwrap());
        let ((heard, _), sent) = thread::spawn(finish).join().unwrap();
        assert!(heard == sent);
    });
    assert_eq!(printed, "");
}
