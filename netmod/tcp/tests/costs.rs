//! What decides TCP's speed, counted: system calls, copies and allocations.

#[path = "../../socket/testing/rig.rs"]
mod rig;

use nemra_netmod::Outcome;
use nemra_netmod::conformance::Counting;
use nemra_netmod_tcp::FACTORY;
use nix::poll::{PollFd, PollFlags, poll};
use rig::{Member, job, pair, transfer, until};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The sends, the receives and the reactor's calls.
fn syscalls(member: &Member) -> [u64; 3] {
    ["send_syscalls", "receive_syscalls", "reactor_syscalls"].map(|name| member.counter(name))
}

/// Sends a burst of small frames and spins until they have arrived. Returns how many polls that took.
fn burst(from: &mut Member, to: &mut Member, frames: usize) -> u64 {
    (0..frames).for_each(|_| assert_ne!(from.send(to.rank, 1, 8), Outcome::Refused));
    // Or the bursts would make a run, in which the receiver pauses.
    from.poll();
    let mut polls = 0;
    while to.words.len() < frames {
        to.poll();
        polls += 1;
    }
    to.words.clear();
    polls
}

#[test]
fn a_busy_connection_costs_one_call_a_frame_on_each_side_and_an_idle_one_none() {
    let (mut a, mut b) = pair(&job(2, &[]));
    (0..20).for_each(|_| _ = burst(&mut a, &mut b, 1));
    let ([sends, ..], [_, receives, enters]) = (syscalls(&a), syscalls(&b));
    let polls: u64 = (0..100).map(|_| burst(&mut a, &mut b, 1)).sum();
    assert_eq!(syscalls(&a)[0], sends + 100);
    assert_eq!(syscalls(&b)[1..], [receives + polls, enters]);

    (0..2000).for_each(|_| _ = b.poll());
    let cooled = syscalls(&b);
    assert!((0..2000).all(|_| !b.poll()));
    assert_eq!(syscalls(&b), cooled);
    burst(&mut a, &mut b, 1);
}

#[test]
fn with_no_link_only_a_tick_makes_a_poll_enter_the_kernel_even_without_a_ring() {
    let mut alone = Member::new(&job(2, &[("tcp_uring", "false")]), 0);
    let before = alone.counter("reactor_syscalls");
    for _ in 0..3 {
        alone.netmod.tick(std::time::Instant::now());
        assert!((0..1000).all(|_| !alone.poll()));
    }
    assert_eq!(alone.counter("reactor_syscalls") - before, 3);
}

#[test]
fn the_first_frame_leaves_at_once_and_the_next_thousand_share_a_call() {
    let (mut a, mut b) = pair(&job(2, &[]));
    let before = a.counter("send_syscalls");
    assert_eq!(a.send(b.rank, 0, 8), Outcome::Sent);
    assert!((1..=1000).all(|word| a.send(b.rank, word, 8) == Outcome::Queued));
    until([&mut a, &mut b], |[_, b]| b.words.len() == 1001);
    assert_eq!(a.counter("send_syscalls"), before + 2);
}

#[test]
fn a_sleeper_is_woken_by_the_send_itself() {
    let (mut a, mut b) = pair(&job(2, &[]));
    let mut is_woken = || {
        while b.netmod.arm().is_none() {
            b.poll();
        }
        let descriptor = b.netmod.arm().unwrap();
        assert_eq!(a.send(b.rank, 1, 8), Outcome::Sent);
        let woken = poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], 0u8) == Ok(1);
        until([&mut a, &mut b], |[_, b]| !b.words.is_empty());
        b.words.clear();
        woken
    };
    // Loopback delivers within the send, unless the kernel happens to hand the packet to a thread.
    assert!((0..50).filter(|_| is_woken()).count() > 25);
}

#[test]
fn fetched_data_lands_in_place() {
    for uring in ["true", "false"] {
        let (mut a, mut b) = pair(&job(2, &[("tcp_uring", uring)]));
        for len in [256 << 10, 16 << 20] {
            let (from, mut into, before) = (vec![7; len], vec![0; len], b.counter("bytes_landed"));
            transfer(&mut a, &from, &mut b, &mut into);
            assert!(from == into);
            assert!(b.counter("bytes_landed") - before >= len as u64 * 99 / 100);
        }
    }
}

#[test]
fn small_frames_allocate_nothing_once_warm() {
    for uring in ["true", "false"] {
        let (mut a, mut b) = pair(&job(2, &[("tcp_uring", uring)]));
        let mut allocations = || {
            let before = Counting::allocations();
            for frames in [1, 1, 1, 1, 1, 1, 500, 1, 3000] {
                burst(&mut a, &mut b, frames);
                burst(&mut b, &mut a, frames);
            }
            let _ = (a.netmod.arm(), b.netmod.arm());
            Counting::allocations() - before
        };
        assert!(allocations() + allocations() > 0, "warming up should count");
        assert_eq!(allocations(), 0);
    }
}
