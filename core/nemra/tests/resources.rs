//! What a rank uses, and how it gets on when the system denies it something.

#[path = "common/allocations.rs"]
mod allocations;
mod common;
#[path = "resources/limits.rs"]
mod limits;
#[path = "resources/linearity.rs"]
mod linearity;
#[path = "common/seccomp.rs"]
mod seccomp;

use std::time::Duration;

use common::{Layout, counter, pattern, ranks};
use nemra::{ANY_SOURCE, Job};
use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use seccomp::deny;

/// Longer than any message that is streamed by choice.
const LARGE: usize = 9 << 20;

fn swap_large_messages(job: &Job) {
    let (peer, mut heard) = (1 - job.rank(), vec![0u8; LARGE]);
    for round in 0..3 {
        job.world().send_recv(peer, 0, &pattern(job.rank() + round, LARGE), peer, 0, &mut heard).unwrap();
        assert!(heard == pattern(peer + round, LARGE));
    }
}

fn cpu_micros() -> u64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as u64
}

fn peak_memory() -> usize {
    getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss() as usize * 1024
}

#[test]
fn small_messages_allocate_nothing_once_warm() {
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        job.add_handler(0, |message| message.reply(1, message.payload()).unwrap()).unwrap();
        job.add_handler(1, |_| ()).unwrap();
        let mut owned = Some(vec![0u64; 1]);
        // Every form, expected and unexpected.
        let mut round = |depth: usize| {
            let receive = world.irecv(ANY_SOURCE, 1, owned.take().unwrap()).unwrap();
            for _ in 0..depth {
                job.send_active(peer, 0, &[0u64]).unwrap();
                job.scope(|scope| scope.isend(&world, peer, 0, &[0u8; 200])).unwrap();
                world.send(peer, 2, &[0u64]).unwrap();
            }
            world.send(peer, 1, &[0u64]).unwrap();
            owned = Some(receive.wait().unwrap().0);
            (0..depth).for_each(|_| {
                world.recv(peer, 2, &mut [0u64]).and(world.recv(peer, 0, &mut [0u8; 200])).unwrap();
            });
        };
        // Also past the first timers, and a sleep.
        job.wait_until(Some(Duration::from_millis(350)), || false).unwrap();
        (0..20).for_each(|_| round(300));
        assert_eq!(allocations::once_warm(|| (0..300).for_each(|_| round(1))), 0);
        assert_eq!(allocations::once_warm(|| drop(std::hint::black_box(vec![1]))), 1);
        round(1);
    });
}

#[test]
fn a_blocked_receiver_sleeps() {
    ranks(2).run(|job| {
        let world = job.world();
        world.send_recv::<u8, u8>(1 - job.rank(), 0, &[], 1 - job.rank(), 0, &mut []).unwrap();
        if job.rank() == 0 {
            std::thread::sleep(Duration::from_secs(2));
            return world.send::<u8>(1, 0, &[]).unwrap();
        }
        let before = cpu_micros();
        world.recv::<u8>(0, 0, &mut []).unwrap();
        // CPU time, which other work on the machine does not add to: the 100 ms of spinning, and 1% of the two seconds.
        assert!(cpu_micros() - before < 120_000, "it used {} us", cpu_micros() - before);
    });
}

#[test]
fn a_sleep_interrupts_no_neighbour() {
    ranks(2).only(Layout::Shm).set("sleep_after", "0s").set("spin", "0s").run(|job| {
        // A rank that called it now would panic.
        deny(&[libc::SYS_membarrier]);
        let (world, peer) = (job.world(), 1 - job.rank());
        for round in 0..200 {
            if round % 2 == job.rank() {
                std::thread::sleep(Duration::from_millis(1));
                (0..300).for_each(|_| world.send(peer, 0, &[0u8; 1000]).unwrap());
            } else {
                (0..300).for_each(|_| _ = world.recv(peer, 0, &mut [0u8; 1000]).unwrap());
            }
        }
        assert!(counter(job, "shm", "sleeps") > 0);
    });
}

#[test]
fn eight_ranks_on_one_cpu_spend_no_time_slices_on_a_barrier() {
    const BARRIERS: u64 = 100;
    let pin = |_| {
        let (own, mut one) = (Pid::from_raw(0), CpuSet::new());
        let allowed = sched_getaffinity(own).unwrap();
        one.set((0..CpuSet::count()).find(|&cpu| allowed.is_set(cpu).unwrap()).unwrap()).unwrap();
        sched_setaffinity(own, &one).unwrap();
    };
    // With this much patience, a rank that spun at all would do so until the kernel took the CPU away.
    ranks(8).only(Layout::Shm).set("spin", "20ms").prepare(pin).run(|job| {
        let world = job.world();
        world.barrier().unwrap();
        let before = cpu_micros();
        (0..BARRIERS).for_each(|_| world.barrier().unwrap());
        // CPU time, which other work on the machine does not add to. A time slice is 750 us or more.
        let each = (cpu_micros() - before) / BARRIERS;
        assert!(each < 250, "a barrier took {each} us of this rank's CPU time");
    });
}

#[test]
fn a_flood_on_other_tags_stays_with_its_sender() {
    const LEN: usize = 32 << 10;
    const COUNT: usize = (1 << 30) / LEN;
    ranks(2).set("unexpected_bytes", "8M").run(|job| {
        let world = job.world();
        if job.rank() == 0 {
            let data: std::rc::Rc<[u8]> = pattern(0, LEN).into();
            let sends: Vec<_> = (0..COUNT).map(|tag| world.isend(1, tag as u32 + 1, data.clone()).unwrap()).collect();
            world.send::<u8>(1, 0, &[]).unwrap();
            return sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
        world.recv::<u8>(0, 0, &mut []).unwrap();
        let (expected, mut buffer) = (pattern(0, LEN), vec![0u8; LEN]);
        for tag in (0..COUNT).rev() {
            world.recv(0, tag as u32 + 1, &mut buffer).unwrap();
            assert!(buffer == expected);
        }
        assert!(peak_memory() < 80 << 20, "the receiver grew to {} bytes", peak_memory());
    });
}

#[test]
fn a_hundred_thousand_sends_are_received_in_reverse() {
    const COUNT: u32 = 100_000;
    ranks(2).run(|job| {
        let world = job.world();
        if job.rank() == 0 {
            let sends: Vec<_> = (0..COUNT).map(|tag| world.isend(1, tag, vec![tag]).unwrap()).collect();
            return assert!(job.wait_all(&sends, None));
        }
        for tag in (0..COUNT).rev() {
            assert_eq!(world.recv_vec::<u32>(ANY_SOURCE, tag).unwrap().0, [tag]);
        }
    });
}

#[test]
fn too_many_unexpected_messages_are_an_error_that_names_the_limit() {
    ranks(2).set("unexpected_messages", "100").run(|job| {
        let world = job.world();
        (0..200 * job.rank()).for_each(|_| drop(world.send(0, 0, b"x")));
        let error = world.recv::<u8>(1 - job.rank(), 1, &mut []).unwrap_err();
        assert!(job.rank() == 1 || error.to_string().contains("NEMRA_UNEXPECTED_MESSAGES"), "{error}");
    });
}

#[test]
fn tiny_sends_pass_until_the_queue_is_nearly_full_and_empty_ones_even_then() {
    ranks(2).set("unexpected_bytes", "1K").set("unexpected_messages", "800").run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            (1..=2).for_each(|tag| world.recv::<u8>(0, tag, &mut []).and(world.send::<u8>(0, tag, &[])).unwrap());
            return (0..751).for_each(|_| _ = world.recv(0, 0, &mut [0u8]).unwrap());
        }
        // The answer comes after any request to hold messages back.
        let sync = |tag| world.send::<u8>(1, tag, &[]).and(world.recv::<u8>(1, tag, &mut [])).unwrap();
        (0..650).for_each(|_| world.send(1, 0, b"x").unwrap());
        sync(1);
        world.send(1, 0, b"x").unwrap();
        let sends: Vec<_> = (0..100).map(|_| world.isend(1, 0, vec![0u8]).unwrap()).collect();
        world.try_probe(1, 9, std::time::Duration::from_millis(100)).unwrap();
        sync(2);
        assert!(job.wait_all(&sends, None));
    });
}

#[test]
fn the_root_of_tiny_broadcasts_runs_ahead_only_as_far_as_the_others_have_room() {
    ranks(2).set("unexpected_bytes", "1M").run(|job| {
        let (world, is_root) = (job.world(), job.rank() == 0);
        if !is_root {
            let ahead = world.try_probe(0, 0, std::time::Duration::from_secs(1)).unwrap();
            assert!(ahead.is_none(), "the root has finished");
        }
        for round in 0..200_000 {
            let mut value = [if is_root { round } else { 0 }];
            world.broadcast(0, &mut value).unwrap();
            assert_eq!(value, [round]);
        }
        world.send_recv::<u8, u8>(1 - job.rank(), 0, &[], 1 - job.rank(), 0, &mut []).unwrap();
    });
}

#[test]
fn large_messages_are_copied_once_where_that_is_allowed() {
    ranks(2).only(Layout::Shm).run(|job| {
        swap_large_messages(job);
        assert_eq!(counter(job, "shm", "bytes_streamed"), 0);
    });
}

#[test]
fn denied_single_copy_falls_back_with_one_notice() {
    let denied = |rank| {
        if rank == 1 {
            deny(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev])
        }
    };
    let printed = ranks(2).only(Layout::Shm).prepare(denied).run(swap_large_messages);
    assert_eq!(printed.matches("cannot reach the memory of rank 0").count(), 1, "{printed}");
}

#[test]
fn ranks_that_are_denied_membarrier_or_io_uring_still_run() {
    let denied = |rank| {
        if rank == 1 {
            deny(&[libc::SYS_membarrier, libc::SYS_io_uring_setup])
        }
    };
    ranks(2).prepare(denied).run(|job| {
        swap_large_messages(job);
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(4) * job.rank() as u32);
            job.world().send_recv::<u8, u8>(1 - job.rank(), 0, &[], 1 - job.rank(), 0, &mut []).unwrap();
        }
    });
}

#[test]
fn a_long_wait_reports_what_it_waits_for_and_what_it_holds() {
    let printed = ranks(2).only(Layout::Shm).set_for(0, "hang_report", "100ms").run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            return world.send(0, 4, b"abc").and(world.recv::<u8>(0, 0, &mut [])).map(drop).unwrap();
        }
        world.probe(1, 4).unwrap();
        assert!(!world.irecv(1, 3, vec![0u8]).unwrap().wait_for(Duration::from_millis(500)));
        world.send::<u8>(1, 0, &[]).unwrap();
    });
    assert!(printed.contains("waits for a message from rank 1 with tag 3 in the world"), "{printed}");
    assert!(printed.contains("holds 3 unmatched bytes from rank 1 with tag 4 in the world"), "{printed}");
}

#[test]
fn a_long_probe_reports_what_it_looks_for() {
    let printed = ranks(2).only(Layout::Shm).set_for(0, "hang_report", "100ms").run(|job| {
        if job.rank() == 0 {
            assert!(job.world().try_probe(1, 3, Duration::from_millis(500)).unwrap().is_none());
        }
        job.world().barrier().unwrap();
    });
    assert!(printed.contains("a message from rank 1 with tag 3 in the world"), "{printed}");
}
