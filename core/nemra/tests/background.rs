//! What goes on while a rank computes. Such a rank waits for a file that its peer makes, and calls nothing meanwhile.

mod common;

use std::cell::RefCell;
use std::fs;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use common::{Layout, compute, compute_until, die, let_peer_return, pattern, ranks, signal_file};
use nemra::{Custom, Sum, shared};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

const LONG: usize = 4 << 20;

fn drop_and_exit<T>(handle: T) -> ! {
    drop(handle);
    // SAFETY: it ends the process.
    unsafe { nix::libc::_exit(0) }
}

/// A field of the helper's `/proc` status, if that thread runs.
fn helper_status(field: &str) -> Option<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let mut all = tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap());
    let status = all.find(|status| status.contains("Name:\tnemra-progress"))?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
}

#[test]
fn sends_receives_collectives_and_segments_go_on_for_a_shared_job() {
    ranks(2).run_shared(|job| {
        let (world, rank) = (job.world(), job.rank());
        // On no connection yet.
        if rank == 0 {
            let requests = (world.isend(1, 0, pattern(0, LONG)).unwrap(), world.irecv(1, 0, vec![0; LONG]).unwrap());
            compute();
            assert!(requests.1.wait().unwrap().0 == pattern(1, LONG));
        } else {
            assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == pattern(0, LONG));
            world.ssend(0, 0, &pattern(1, LONG)).unwrap();
            let_peer_return();
        }

        let (board, add) = (world.segment(8).unwrap(), shared::Custom::new(|left: u8, right| left + right));
        job.add_handler(0, |message| message.reply(1, message.payload()).unwrap()).unwrap();
        let sums = [world.iallreduce(vec![1u8; LONG], Sum).unwrap(), world.iallreduce(vec![1; LONG], &add).unwrap()];
        if rank == 0 {
            compute();
        }
        sums.into_iter().for_each(|sum| assert!(sum.wait().unwrap() == vec![2; LONG]));
        if rank == 1 {
            static ANSWERED: AtomicBool = AtomicBool::new(false);
            job.add_handler(1, |_| ANSWERED.store(true, Relaxed)).unwrap();
            // Long enough for the helper to stop its timers.
            sleep(Duration::from_millis(400));
            (0..100).for_each(|count| assert_eq!(board.fetch_add(0, 0, 1).unwrap(), count));
            job.send_active(0, 0, b"ping").unwrap();
            job.wait_until(None, || ANSWERED.load(Relaxed)).unwrap();
            let_peer_return();
        }
        board.free().unwrap();
    });
}

#[test]
fn a_plain_jobs_small_sends_leave_on_a_fresh_and_on_a_used_connection() {
    ranks(2).run(|job| {
        let world = job.world();
        for count in [4, 4, 20_000] {
            if job.rank() == 0 {
                let sends = Vec::from_iter((0..count).map(|index| world.isend(1, 0, vec![index]).unwrap()));
                compute();
                assert!(job.wait_all(&sends, None));
            } else {
                (0..count).for_each(|index| assert_eq!(world.recv_one::<i32>(0, 0).unwrap().0, index));
                let_peer_return();
            }
            world.barrier().unwrap();
        }
    });
}

#[test]
fn a_plain_jobs_handlers_reductions_and_drops_wait_for_its_own_thread() {
    ranks(2).set("background_progress", "true").run(|job| {
        let (world, home, seen) = (job.world(), thread::current().id(), Rc::new(RefCell::new(Vec::new())));
        let log = seen.clone();
        job.add_handler(0, move |message| log.borrow_mut().push((thread::current().id(), message.payload()[0])))
            .unwrap();
        let add = Custom::new(move |left: u8, right| (assert_eq!(thread::current().id(), home), left + right).1);
        let sum = world.iallreduce(vec![1; 1000], &add).unwrap();
        if job.rank() == 1 {
            world.recv_vec::<u8>(0, 0).unwrap();
            (0..100u8).for_each(|index| job.send_active(0, 0, &[index]).unwrap());
            world.ssend(0, 1, &[7u8]).unwrap();
            let_peer_return();
        } else {
            let data = Rc::<[u8]>::from(pattern(0, LONG));
            let receive = world.irecv(1, 1, vec![0u8]).unwrap();
            drop(world.isend(1, 0, data.clone()).unwrap());
            let (owners, handled) = (Rc::strong_count(&data), seen.borrow().len());
            compute();
            assert_eq!((Rc::strong_count(&data), seen.borrow().len()), (owners, handled));
            // They were sent before the message that this gives.
            receive.wait().unwrap();
            assert!(seen.take().into_iter().eq((0..100).map(|index| (home, index))));
            assert_eq!(Rc::strong_count(&data), 1);
        }
        assert_eq!(sum.wait().unwrap(), [2; 1000]);
    });
}

#[test]
fn a_flood_of_active_messages_waits_for_a_plain_job_that_computes() {
    ranks(2).set("background_progress", "true").set("unexpected_bytes", "64KiB").run(|job| {
        let (world, count) = (job.world(), Rc::new(std::cell::Cell::new(0)));
        let counter = count.clone();
        job.add_handler(0, move |_| counter.set(counter.get() + 1)).unwrap();
        world.barrier().unwrap();
        if job.rank() == 0 {
            let _keeps_the_helper = world.irecv(1, 0, vec![0u8]).unwrap();
            sleep(Duration::from_secs(1));
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
            assert!(kibibytes.trim_end_matches("kB").trim().parse::<usize>().unwrap() < 64 << 10, "{kibibytes}");
            job.wait_until(None, || count.get() == 20_000).unwrap();
        } else {
            (0..20_000).for_each(|_| job.send_active(0, 0, &[0u8; 10_000]).unwrap());
        }
        world.barrier().unwrap();
    });
}

#[test]
fn the_helper_goes_on_once_a_flood_has_been_handled() {
    ranks(2).only(Layout::Network).set("background_progress", "true").run(|job| {
        let (world, count) = (job.world(), Rc::new(std::cell::Cell::new(0)));
        let counter = count.clone();
        job.add_handler(0, move |_| counter.set(counter.get() + 1)).unwrap();
        if job.rank() == 0 {
            let receive = world.irecv(1, 0, vec![0u8]).unwrap();
            sleep(Duration::from_millis(500));
            while count.get() < 200 {
                job.progress();
            }
            compute();
            receive.wait().unwrap();
        } else {
            (0..200).for_each(|_| job.send_active(0, 0, &[0u8; 10_000]).unwrap());
            sleep(Duration::from_secs(1));
            world.ssend(0, 0, &[1u8]).unwrap();
            let_peer_return();
        }
    });
}

#[test]
fn a_shared_job_hears_of_a_death_while_it_computes() {
    ranks(2).doomed(1).run_shared(|job| {
        static HAS_HEARD: AtomicBool = AtomicBool::new(false);
        job.on_failure(|_| HAS_HEARD.store(true, Relaxed));
        job.world().barrier().unwrap();
        if job.rank() == 1 {
            sleep(Duration::from_millis(500));
            die();
        }
        compute_until(|| HAS_HEARD.load(Relaxed));
    });
}

#[test]
fn a_serialized_job_may_be_called_by_another_thread() {
    struct Roaming<T>(T);
    // SAFETY: one thread at a time has the job.
    unsafe impl<T> Send for Roaming<T> {}
    ranks(2).run_from_start(|| {
        let join = || Roaming(nemra::raw::init_serialized(nemra::Builder::new()).unwrap());
        let (Roaming(job), mut count) = (thread::spawn(join).join().unwrap(), 1);
        job.world().allreduce(&mut count, Sum).unwrap();
        assert_eq!(count, 2);
        job.shutdown().unwrap();
    });
}

#[test]
fn the_helper_starts_when_needed_takes_no_signal_and_sleeps_while_nothing_is_pending() {
    ranks(2).set("sleep_after", "100s").run_shared(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        world.barrier().unwrap();
        assert_eq!(helper_status("SigBlk:"), None);
        let receive = world.irecv(peer, 0, vec![0u8]).unwrap();
        world.send_one(peer, 0, 1u8).unwrap();
        receive.wait().unwrap();
        let wake_ups = || (sleep(Duration::from_millis(500)), helper_status("voluntary_ctxt_switches:").unwrap()).1;
        compute_until(|| helper_status("Name:").is_some() && wake_ups() == wake_ups());
        // All but SIGKILL, SIGSTOP and two of the C library's.
        assert_eq!(helper_status("SigBlk:").unwrap(), "fffffffe7ffbfeff");
    });
}

#[test]
fn with_the_parameter_off_no_thread_starts() {
    ranks(2).set("background_progress", "false").run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        let sends = [8, 8, LONG].map(|len| world.isend(peer, 0, pattern(0, len)).unwrap());
        sleep(Duration::from_millis(50));
        assert_eq!(helper_status("Name:"), None);
        (0..3).for_each(|_| drop(world.recv_vec::<u8>(peer, 0).unwrap()));
        assert!(job.wait_all(&sends, None));
    });
}

#[test]
fn it_interrupts_no_system_call_and_outlives_forks() {
    ranks(2).set("background_progress", "true").run(|job| {
        let world = job.world();
        for round in 0..10 {
            if job.rank() == 1 {
                world.ssend(0, 0, &pattern(round, LONG)).unwrap();
                let_peer_return();
                world.barrier().unwrap();
                continue;
            }
            let receive = world.irecv(1, 0, vec![0; LONG]).unwrap();
            sleep(Duration::from_micros(1300 + 200 * round as u64));
            // SAFETY: the child only drops a handle, and ends.
            match unsafe { fork() }.unwrap() {
                ForkResult::Child => drop_and_exit(world),
                ForkResult::Parent { child } => assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0))),
            }
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
            while fs::remove_file(signal_file()).is_err() {
                assert_eq!(epoll.wait(&mut [EpollEvent::empty()], 5u16), Ok(0));
            }
            assert!(receive.wait().unwrap().0 == pattern(round, LONG));
            world.barrier().unwrap();
        }
    });
}

#[test]
fn a_forked_child_may_drop_its_handles_while_its_parents_threads_call() {
    ranks(1).only(Layout::Shm).run_shared(|job| {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    job.progress();
                }
            });
            for _ in 0..20 {
                let world = job.world();
                // SAFETY: the child only drops a handle, and ends.
                match unsafe { fork() }.unwrap() {
                    ForkResult::Child => drop_and_exit(world),
                    ForkResult::Parent { child } => assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0))),
                }
            }
            is_over.store(true, Relaxed);
        });
    });
}

/// The helper and the program take turns at moments that differ from round to round.
#[test]
fn streams_stay_whole_and_in_order_through_many_hand_overs() {
    for uring in ["true", "false"] {
        ranks(3).set("background_progress", "true").set("tcp_uring", uring).run(|job| {
            let (world, rank) = (job.world(), job.rank());
            let (mut all, mut own) = (fastrand::Rng::with_seed(3), fastrand::Rng::with_seed(rank as u64));
            for round in 0..150 {
                let lengths = Vec::from_iter(
                    (0..all.usize(1..12))
                        .map(|_| (all.usize(..20), all.usize(..)))
                        .map(|(bits, len)| len % (2 << bits)),
                );
                let (mut sends, mut receives) = (Vec::new(), Vec::new());
                for (&len, peer) in lengths.iter().flat_map(|len| [1, 2].map(|step| (len, (rank + step) % 3))) {
                    receives.push((world.irecv(peer, 0, vec![0; len]).unwrap(), peer));
                    sends.push(world.isend(peer, 0, pattern(round + rank, len)).unwrap());
                    if own.u8(..8) == 0 {
                        sleep(Duration::from_micros(own.u64(1200..2500)));
                    }
                }
                for (receive, peer) in receives {
                    let (heard, status) = receive.wait().unwrap();
                    assert!(heard == pattern(round + peer, status.bytes()) && heard.len() == status.bytes());
                }
                assert!(job.wait_all(&sends, None));
            }
        });
    }
}
