//! Ranks that are killed or stopped at any moment.

mod common;

use std::time::Duration;

use common::{die, pattern, ranks};
use nemra::Sum;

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

/// Each call kills once in each of three layouts.
#[test]
#[ignore = "takes minutes"]
fn a_thousand_kills_leave_nobody_hanging() {
    (0..334).for_each(|_| survive_a_kill());
}

#[test]
#[ignore = "takes minutes"]
fn a_rank_that_is_stopped_for_a_minute_at_first_contact_is_not_dead() {
    ranks(3).only(common::Layout::Mixed).set("peer_timeout", "3s").run(|job| {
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
