//! Remote memory between real processes.

mod common;

use std::cell::Cell;
use std::rc::Rc;

use common::{Layout, die, network, pattern, ranks, scaled};
use nemra::{Atomics, BitXor, ErrorKind, Max, Replace, Sum, raw};

#[test]
fn puts_and_gets_of_every_length_reach_parts_of_different_lengths() {
    let most = scaled(3 << 20, 200_000);
    ranks(4).run(|job| {
        let (world, rank) = (job.world(), job.rank());
        let segment = world.segment(most + rank).unwrap();
        let (next, across) = ((rank + 1) % 4, (rank + 2) % 4);
        assert_eq!(segment.len(next).unwrap(), most + next);
        for len in [0, 1, 16, 17, 8200, 70_000, most] {
            let offset = |owner: usize| most + owner - len;
            segment.put(next, offset(next), &pattern(next + len, len)).unwrap();
            segment.fence().unwrap();
            let far = segment.iget(across, offset(across), vec![0u8; len]).unwrap();
            let mut own = vec![0u8; len];
            segment.get(rank, offset(rank), &mut own).unwrap();
            assert!(
                own == pattern(rank + len, len) && far.wait().unwrap() == pattern(across + len, len),
                "{len} bytes"
            );
            segment.fence().unwrap();
        }
        segment.free().unwrap();
    });
}

#[test]
fn after_a_flush_a_third_rank_sees_the_data() {
    ranks(3).run(|job| {
        let world = job.world();
        let segment = world.segment(150_000).unwrap();
        for round in 0..scaled(30, 4) {
            if job.rank() == 0 {
                drop(segment.iput(2, 0, pattern(round, 150_000)).unwrap());
                if round % 2 == 0 { segment.flush(2) } else { segment.flush_all() }.unwrap();
                world.send::<u8>(1, 0, &[]).and(world.recv::<u8>(1, 0, &mut [])).unwrap();
            } else if job.rank() == 1 {
                world.recv::<u8>(0, 0, &mut []).unwrap();
                assert!(segment.iget(2, 0, vec![0u8; 150_000]).unwrap().wait().unwrap() == pattern(round, 150_000));
                world.send::<u8>(0, 0, &[]).unwrap();
            }
        }
    });
}

#[test]
fn the_handler_of_a_put_runs_after_its_data_has_landed() {
    const LEN: usize = 150_000;
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        let segment = world.segment(LEN).unwrap();
        let (own, intact) = (raw::address(&segment, job.rank()).unwrap(), Rc::new(Cell::new(None)));
        let verdict = intact.clone();
        job.add_handler(3, move |message| {
            // SAFETY: the segment outlives the wait below, and its only put has landed.
            let landed = unsafe { std::slice::from_raw_parts(own, LEN) };
            verdict.set(Some(landed == pattern(message.payload()[0].into(), LEN)));
        })
        .unwrap();
        segment.put_and_notify(peer, 0, &pattern(9, LEN), 3, &[9]).unwrap();
        job.wait_until(None, || intact.get().is_some()).unwrap();
        assert_eq!(intact.get(), Some(true));
    });
}

#[test]
fn atomics_go_one_way_that_suits_where_the_members_are() {
    let across_nodes = if network() == "verbs" { Atomics::Adapter } else { Atomics::Owner };
    ranks(4).only(Layout::Mixed).run(|job| {
        assert_eq!(job.world().segment(8).unwrap().atomics(), across_nodes);
        assert_eq!(job.world().split_by_node().unwrap().segment(8).unwrap().atomics(), Atomics::Cpu);
    });
    ranks(2).only(Layout::Network).set_for(1, "verbs_atomics", "false").run(|job| {
        assert_eq!(job.world().segment(8).unwrap().atomics(), Atomics::Owner);
    });
}

#[test]
fn one_word_stays_atomic_when_local_and_remote_peers_all_hit_it() {
    let rounds = scaled(1500, 25) as u64;
    ranks(4).run(|job| {
        let world = job.world();
        let segment = world.segment(16).unwrap();
        let mut swapped_out = [0u64];
        for round in 0..rounds {
            segment.fetch_add(0, 0, 1).unwrap();
            segment.accumulate(0, 0, &[1u32, 0], Sum).unwrap();
            let mut guess = 0;
            while let found = segment.compare_and_swap(0, 0, guess, guess + 1).unwrap()
                && found != guess
            {
                guess = found;
            }
            swapped_out[0] += segment.swap(0, 8, round + 1).unwrap();
        }
        segment.fence().unwrap();
        assert_eq!(segment.fetch_add(0, 0, 0).unwrap(), 3 * 4 * rounds);
        // Every value that was swapped in has come out once, or is still there.
        world.allreduce(&mut swapped_out, Sum).unwrap();
        assert_eq!(swapped_out[0] + segment.fetch_add(0, 8, 0).unwrap(), 4 * rounds * (rounds + 1) / 2);
    });
}

#[test]
fn a_rank_that_spins_on_its_own_word_sees_its_peers_add_to_it() {
    ranks(4).run(|job| {
        let segment = job.world().segment(8).unwrap();
        segment.fetch_add(0, 0, 1).unwrap();
        while job.rank() == 0 && segment.fetch_add(0, 0, 0).unwrap() != 4 {}
    });
}

#[test]
fn typed_accumulates_combine_every_element_and_spare_their_neighbours() {
    let count = scaled(20_000, 40);
    ranks(3).run(|job| {
        let (segment, rank) = (job.world().segment(16 + 8 * count).unwrap(), job.rank());
        segment.accumulate(2, 16, &(0..count).map(|index| (index + rank) as f64).collect::<Vec<_>>(), Sum).unwrap();
        segment.accumulate(2, 1, &[1u8 << rank; 9], BitXor).unwrap();
        segment.accumulate(2, 10, &[rank as i16 - 1, -5], Max).unwrap();
        segment.fence().unwrap();
        if rank == 0 {
            let (mut small, mut former) = ([0u8; 16], vec![0.0; count]);
            segment.get(2, 0, &mut small).unwrap();
            assert_eq!(small, *[&[0][..], &[7; 9], &1i16.to_ne_bytes(), &[0; 4]].concat());
            segment.fetch_accumulate(2, 16, &vec![0.5; count], Replace, &mut former).unwrap();
            assert!(former.iter().enumerate().all(|(index, &sum)| sum == (3 * index + 3) as f64));
            segment.get(2, 16, &mut former).unwrap();
            assert!(former.iter().all(|&value| value == 0.5));
        }
    });
}

#[test]
fn an_exclusive_lock_keeps_out_writers_and_readers_and_shared_ones_overlap() {
    let rounds = scaled(100, 5) as u64;
    ranks(4).run(|job| {
        let world = job.world();
        let (segment, mut pair) = (world.segment(16).unwrap(), [0u64; 2]);
        for _ in 0..rounds {
            let lock = segment.lock_exclusive(1).unwrap();
            segment.get(1, 0, &mut pair).unwrap();
            segment.put(1, 0, &[pair[0] + 1]).and(segment.flush(1)).and(segment.put(1, 8, &[pair[1] + 1])).unwrap();
            lock.unlock().unwrap();

            let _lock = segment.lock_shared(1).unwrap();
            segment.get(1, 0, &mut pair).unwrap();
            assert_eq!(pair[0], pair[1]);
        }
        world.barrier().unwrap();
        let _lock = segment.lock_shared(1).unwrap();
        world.barrier().and(segment.get(1, 0, &mut pair)).unwrap();
        assert_eq!(pair, [4 * rounds; 2]);
    });
}

#[test]
fn memory_that_the_caller_has_is_exposed_until_it_is_freed() {
    ranks(2).run(|job| {
        let (peer, mut memory) = (1 - job.rank(), vec![5u64; 3]);
        // SAFETY: `memory` is not used again until the segment is freed.
        let segment = unsafe { raw::expose(&job.world(), memory.as_mut_ptr().cast(), 24) }.unwrap();
        assert_eq!(segment.fetch_add(peer, 8, 2).unwrap(), 5);
        segment.put(peer, 16, &[9u64]).and_then(|()| segment.free()).unwrap();
        assert_eq!(memory, [5, 7, 9]);
    });
}

#[test]
fn a_wrong_access_is_an_error_at_the_caller_and_harms_no_target() {
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        let segment = world.segment(20).unwrap();
        let wrong = [
            segment.put(peer, 20, &[1u8]),
            segment.put(peer, usize::MAX, &[1u16]),
            segment.get(peer, 0, &mut [0u8; 21]),
            segment.fetch_add(peer, 4, 1).map(drop),
            segment.swap(peer, 16, 1).map(drop),
            segment.accumulate(peer, 2, &[1f32], Sum),
        ];
        wrong.into_iter().for_each(|result| assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfBounds));
        assert_eq!(segment.put(2, 0, &[1u8]).unwrap_err().kind(), ErrorKind::InvalidRank);
        assert_eq!(segment.lock_shared(2).unwrap_err().kind(), ErrorKind::InvalidRank);
        assert_eq!(segment.put_and_notify(peer, 0, &[1u8], 255, &[]).unwrap_err().kind(), ErrorKind::InvalidTag);
        assert!(segment.fetch_accumulate(peer, 0, &[1u8], Sum, &mut []).is_err());
        segment.fence().unwrap();
        assert_eq!(segment.iget(job.rank(), 0, vec![1u8; 20]).unwrap().wait().unwrap(), [0; 20]);

        segment.free().unwrap();
        let absurd = world.segment(if job.rank() == 0 { 8 } else { usize::MAX / 4 });
        assert_eq!(absurd.unwrap_err().kind(), ErrorKind::Exhausted);
    });
}

#[test]
fn a_dropped_segment_serves_the_members_that_still_have_it_and_is_then_released_on_one_host() {
    ranks(2).run(|job| {
        let world = job.world();
        for _ in 0..50 {
            let segment = world.segment(1 << 20).unwrap();
            segment.put(job.rank(), 0, &[7u8; 1 << 20]).and(segment.fence()).unwrap();
            let kept = (job.rank() == 1).then_some(segment);
            world.barrier().unwrap();
            kept.inspect(|segment| assert_eq!(segment.fetch_add(0, 8, 0).unwrap(), u64::from_ne_bytes([7; 8])));
        }
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        // The queues take about 10 mappings, and each segment that is still held takes up to 4.
        assert!(maps.matches("memfd:nemra").count() < 25, "{maps}");
    });
}

#[test]
fn a_death_fails_accesses_to_its_part_and_waits_for_its_lock() {
    ranks(2).doomed(1).run(|job| {
        let world = job.world();
        let segment = world.segment(8).unwrap();
        if job.rank() == 1 {
            let _held = segment.lock_exclusive(0).unwrap();
            world.send::<u8>(0, 0, &[]).and(world.recv::<u8>(0, 0, &mut [])).unwrap();
            die();
        }
        world.recv::<u8>(1, 0, &mut []).and(world.send::<u8>(1, 0, &[])).unwrap();
        assert_eq!(segment.lock_shared(0).unwrap_err().peer(), Some(1));
        assert_eq!(segment.get(1, 0, &mut [0u8]).unwrap_err().peer(), Some(1));
        assert_eq!(segment.fetch_add(1, 0, 1).unwrap_err().peer(), Some(1));
        assert_eq!(segment.fence().unwrap_err().peer(), Some(1));
    });
}

#[test]
fn members_may_drop_a_segment_and_shut_down_while_another_frees_it() {
    ranks(4).run(|job| {
        let segment = job.world().segment(8).unwrap();
        if job.rank() == 2 {
            assert!(job.world().recv::<u8>(1, 0, &mut []).is_err());
            segment.free().unwrap();
        }
    });
}

#[test]
fn a_segment_and_a_lock_that_were_forgotten_or_unwound_are_let_go_of_at_shutdown() {
    ranks(2).run(|job| {
        let world = job.world();
        let [forgotten, unwound] = [(); 2].map(|()| world.segment(8).unwrap());
        if job.rank() == 1 {
            world.barrier().unwrap();
            forgotten.lock_exclusive(1).unwrap().unlock().unwrap();
            return forgotten.free().and(unwound.free()).unwrap();
        }
        std::mem::forget(forgotten.lock_exclusive(1).unwrap());
        std::mem::forget(forgotten);
        let unwind = std::panic::AssertUnwindSafe(move || {
            let _held = unwound;
            panic!("as the test intends")
        });
        assert!(std::panic::catch_unwind::<_, ()>(unwind).is_err());
        world.barrier().unwrap();
    });
}

#[test]
fn a_free_that_fails_leaves_the_part_to_the_survivors() {
    ranks(3).doomed(2).run(|job| {
        let world = job.world();
        let segment = world.segment(8).unwrap();
        segment.put(job.rank(), 0, &[7u64]).unwrap();
        if job.rank() == 2 {
            (0..2).for_each(|peer| world.recv::<u8>(peer, 0, &mut []).map(drop).unwrap());
            die();
        }
        world.send::<u8>(2, 0, &[]).unwrap();
        if job.rank() == 0 {
            assert_eq!(segment.free().unwrap_err().peer(), Some(2));
            return world.send::<u8>(1, 0, &[]).unwrap();
        }
        world.recv::<u8>(0, 0, &mut []).unwrap();
        assert_eq!(segment.fetch_add(0, 0, 0).unwrap(), 7);
    });
}

#[test]
fn long_notifications_that_cross_keep_their_own_payloads_on_one_host() {
    ranks(2).set("tcp_socket_buffer", "64 KiB").run(|job| {
        let heard = std::rc::Rc::new(std::cell::Cell::new(0));
        let count = heard.clone();
        let check = move |message: &mut nemra::ActiveMessage<'_>| {
            let seed = 2 * count.replace(count.get() + 1) + message.source();
            assert!(message.payload() == common::pattern(seed, 900_000));
        };
        job.add_handler(0, check).unwrap();
        let (segment, peer) = (job.world().segment(8).unwrap(), 1 - job.rank());
        for index in 0..8 {
            segment.put_and_notify(peer, 0, &[1u8], 0, &common::pattern(2 * index + job.rank(), 900_000)).unwrap();
        }
        job.wait_until(None, || heard.get() == 8).unwrap();
    });
}
