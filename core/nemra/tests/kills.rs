//! Ranks that are killed or stopped at any moment.

mod common;

use std::io::Write;
use std::time::{Duration, SystemTime};

use common::{Layout, die, pattern, ranks};
use nemra::{Sum, raw};
use nix::libc;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{Pid, SysconfVar, sysconf};

/// Rank 2 is killed from another thread, so also in the middle of a write, while all kinds of traffic run.
fn survive_a_kill() {
    let delay = Duration::from_micros(fastrand::u64(0..15_000));
    ranks(3).doomed(2).run(|job| {
        let (world, rank) = (job.world(), job.rank());
        let segment = world.segment(8);
        if rank == 2 {
            std::thread::spawn(move || {
                std::thread::sleep(delay);
                die()
            });
        }
        let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
        let traffic = || -> nemra::Result<()> {
            let segment = segment?;
            for round in 0.. {
                let len = [8, 5000, 40_000, 600_000][round % 4];
                let heard = world.irecv(previous, 0, vec![0u8; len])?;
                let sent = world.isend(next, 0, pattern(round, len))?;
                // It fails at both survivors, so that neither waits for one who has given up.
                world.allreduce(&mut [1u64], Sum)?;
                assert!(heard.wait()?.0 == pattern(round, len));
                sent.wait()?;
                segment.fetch_add(2, 0, 1)?;
            }
            unreachable!()
        };
        let error = traffic().unwrap_err();
        assert_eq!(error.peer(), Some(2), "{error}");

        let (survivors, mut sum) = (world.subgroup(&[0, 1]).unwrap(), vec![rank as u32 + 1; 50_000]);
        survivors.allreduce(&mut sum, Sum).unwrap();
        assert!(sum.iter().all(|&element| element == 3));
    });
}

#[test]
fn survivors_of_a_kill_at_a_random_moment_get_its_error_and_go_on() {
    (0..4).for_each(|_| survive_a_kill());
}

#[test]
fn survivors_of_two_kills_shrink_until_a_sum_succeeds() {
    for _ in 0..3 {
        let delays = [(); 2].map(|()| Duration::from_micros(fastrand::u64(0..10_000)));
        ranks(5).doomed(0).doomed(3).run(|job| {
            let mut group = job.world().shrink().unwrap();
            if let Some(&delay) = [0, 3].iter().position(|&rank| rank == job.rank()).map(|which| &delays[which]) {
                std::thread::spawn(move || {
                    std::thread::sleep(delay);
                    die()
                });
            }
            loop {
                let mut sum = vec![job.rank() as u64; 20_000];
                let outcome = group.allreduce(&mut sum, Sum);
                if outcome.is_err() {
                    group.revoke();
                }
                if group.agree(outcome.is_ok().into()).unwrap().flags() == 0 {
                    group = group.shrink().unwrap();
                } else if group.size() == 3 {
                    return assert!(sum.iter().all(|&element| element == 1 + 2 + 4));
                }
            }
        });
    }
}

#[test]
fn a_revocation_ends_a_receive_from_a_live_member_and_spares_other_groups() {
    ranks(3).run(|job| {
        let (world, group) = (job.world(), job.world().duplicate().unwrap());
        if job.rank() == 1 {
            group.revoke();
        }
        assert_eq!(group.recv::<u8>(1, 0, &mut []).unwrap_err().kind(), nemra::ErrorKind::Revoked);
        assert!(group.is_revoked() && !world.is_revoked());
        assert_eq!(group.barrier().unwrap_err().kind(), nemra::ErrorKind::Revoked);
        let agreement = group.agree(!(1 << job.rank())).unwrap();
        assert_eq!((agreement.flags(), agreement.failed()), (!0b111, &[][..]));
        world.barrier().unwrap();
        group.shrink().unwrap().barrier().unwrap();
    });
}

/// Each call kills once in each of three layouts.
#[test]
#[ignore = "takes minutes"]
fn a_thousand_kills_leave_nobody_hanging() {
    (0..334).for_each(|_| survive_a_kill());
}

#[test]
#[ignore = "takes minutes"]
fn a_rank_that_is_stopped_for_a_minute_at_first_contact_is_not_dead() {
    ranks(3).only(Layout::Mixed).set("peer_timeout", "3s").run(|job| {
        let world = job.world();
        if job.rank() != 0 {
            let script = format!("kill -STOP {0}; sleep 60; kill -CONT {0}", std::process::id());
            assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success());
            return assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == pattern(0, 8 << 20));
        }
        let sends = [1, 2].map(|peer| world.isend(peer, 0, pattern(0, 8 << 20)).unwrap());
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    });
}

/// Sends `len` bytes of which only the first half can be read, and is killed when the copy reaches the second.
fn die_while_sending(world: &nemra::Group<'_>, len: usize) {
    extern "C" fn on_fault(_: libc::c_int) {
        die()
    }
    let readable = len.next_multiple_of(sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize);
    let mut memory = memmap2::MmapMut::map_anon(2 * readable).unwrap();
    memory.fill(1);
    // SAFETY: the handler only raises a signal, and the rank ends at its first touch of the half that is locked.
    unsafe {
        signal(Signal::SIGSEGV, SigHandler::Handler(on_fault)).unwrap();
        let edge = memory.as_mut_ptr().add(readable);
        assert_eq!(libc::mprotect(edge.cast(), readable, libc::PROT_NONE), 0);
        drop(raw::isend(world, 0, 0, edge.sub(len / 2), len).map(|send| send.wait()));
    }
}

#[test]
fn a_sender_that_is_killed_inside_a_shared_memory_write_delivers_no_half_and_blocks_nobody() {
    // In a slot, in a block, in several blocks, and as an offer.
    for len in [40, 6000, 50_000, 1 << 20] {
        ranks(3).only(Layout::Shm).doomed(2).run(|job| {
            let (world, rank) = (job.world(), job.rank());
            if rank == 2 {
                world.ssend::<u8>(0, 1, &[]).unwrap();
                return die_while_sending(&world, len);
            }
            if rank == 0 {
                let torn = world.irecv(2, 0, vec![0u8; len]).unwrap();
                // The sender may be dead before this has been acknowledged.
                let _ = world.recv::<u8>(2, 1, &mut []);
                assert_eq!(torn.wait().unwrap_err().error().peer(), Some(2));
            }
            assert_eq!(world.probe(2, 0).unwrap_err().peer(), Some(2));
            let mut heard = vec![0u8; len];
            world.send_recv(1 - rank, 0, &pattern(rank, len), 1 - rank, 0, &mut heard).unwrap();
            assert!(heard == pattern(1 - rank, len));
        });
    }
}

#[test]
fn receivers_that_die_give_back_the_shared_memory_that_they_held() {
    // The first eight hold all of a sender's blocks but its reserve.
    (1..10).fold(ranks(10), |job, rank| job.doomed(rank)).only(Layout::Shm).run(|job| {
        let world = job.world();
        if job.rank() != 0 {
            world.send(0, 0, &[std::process::id() as i32]).unwrap();
            loop {
                std::thread::park();
            }
        }
        let pids = Vec::from_iter((1..10).map(|peer| Pid::from_raw(world.recv_vec(peer, 0).unwrap().0[0])));
        let fill = |peer| (0..64).filter(|_| world.isend(peer, 0, vec![0u8; 8000]).unwrap().test()).count();
        let end = |peer: usize| {
            kill(pids[peer - 1], Signal::SIGKILL).unwrap();
            world.probe(peer, 0).unwrap_err();
        };
        let before = Vec::from_iter((1..9).map(fill));
        (1..9).for_each(end);
        let after = fill(9);
        end(9);
        // The news of the deaths takes a few blocks too.
        assert!(after > 1 && after > before[0] / 2, "{after} sends left, after {before:?}");
    });
}

#[test]
#[ignore = "measures elapsed time, so it needs a quiet machine"]
fn a_kill_is_noticed_within_a_second() {
    let micros = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
    let attempt = |layout, round: u64| {
        ranks(4).only(layout).doomed(1).run(|job| {
            // Rank 3 waits for any source, so it has no reason of its own to watch the victim.
            let (world, mut moment) = (job.world(), [micros() + 20_000 + round * 23_000]);
            world.broadcast(0, &mut moment).unwrap();
            if job.rank() == 1 {
                std::thread::sleep(Duration::from_micros(moment[0].saturating_sub(micros())));
                die();
            }
            let from = (job.rank() != 3).then_some(1);
            assert_eq!(world.recv::<u8>(from, 0, &mut []).unwrap_err().peer(), Some(1));
            // One write, so that the ranks' lines do not mix.
            std::io::stderr().write_all(format!("{}\n", micros() - moment[0]).as_bytes()).unwrap();
        })
    };
    let printed = [Layout::Shm, Layout::Network].map(|layout| String::from_iter((0..15).map(|n| attempt(layout, n))));
    for (netmod, printed) in ["shm", "tcp"].into_iter().zip(printed) {
        let mut delays = Vec::from_iter(printed.lines().map(|line| Duration::from_micros(line.parse().unwrap())));
        delays.sort();
        let (median, worst) = (delays[delays.len() / 2], delays[delays.len() - 1]);
        eprintln!("{netmod}: a kill was noticed after {median:.1?} in the median, and {worst:.1?} at worst");
        assert!(worst < Duration::from_secs(1));
    }
}
