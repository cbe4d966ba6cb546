//! Collectives between real processes.

#[path = "common/allocations.rs"]
mod allocations;
mod common;

use std::rc::Rc;
use std::time::Duration;

use common::{Layout, counter, die, pattern, ranks, scaled};
use nemra::{BitOr, Custom, ErrorKind, Group, Max, Pending, Sum};

/// Checks that all three forms turn `input` into `expected`.
macro_rules! check {
    ($group:ident.[$blocking:ident $nonblocking:ident $init:ident]($($root:ident)?; $input:expr $(, $rest:expr)*) == $expected:expr) => {{
        let (input, expected): (Vec<usize>, Vec<usize>) = ($input, $expected);
        let room = || vec![0; expected.len()];
        let mut output = room();
        $group.$blocking($($root,)? (&input, &mut output) $(, $rest)*).unwrap();
        assert_eq!(output, expected, stringify!($blocking));
        let request = $group.$nonblocking($($root,)? (input.clone(), room()) $(, $rest)*).unwrap();
        assert_eq!(request.wait().unwrap().1, expected, stringify!($nonblocking));
        let mut request = $group.$init($($root,)? (input, room()) $(, $rest)*).unwrap();
        for _ in 0..2 {
            request.buffers_mut().unwrap().1.fill(0);
            request.start().and_then(|()| request.wait()).unwrap();
            assert_eq!(request.buffers().unwrap().1, expected, stringify!($init));
        }
    }};
}

fn check_all(group: &Group<'_>) {
    let (me, size, root) = (group.rank(), group.size(), group.size() / 2);
    let all: Vec<_> = (0..size).collect();
    // Rank `n` has `n` elements of value `n`.
    let ragged: Vec<_> = all.iter().flat_map(|&rank| vec![rank; rank]).collect();
    let at_root = |values: &[usize]| if me == root { values.to_vec() } else { vec![] };
    let last = Custom::new(|_: usize, right| right);

    check!(group.[reduce ireduce reduce_init](root; vec![1, 2], Sum) == at_root(&[size, 2 * size]));
    check!(group.[allreduce iallreduce allreduce_init](; vec![1 << me], BitOr) == vec![(1 << size) - 1]);
    check!(group.[allreduce iallreduce allreduce_init](; vec![me; 3], &last) == vec![size - 1; 3]);
    check!(group.[scan iscan scan_init](; vec![1], Sum) == vec![me + 1]);
    check!(group.[exclusive_scan iexclusive_scan exclusive_scan_init](; vec![1], Sum) == vec![me]);
    check!(group.[reduce_scatter ireduce_scatter reduce_scatter_init](; all.clone(), Sum) == vec![me * size]);
    check!(group.[reduce_scatter_v ireduce_scatter_v reduce_scatter_v_init](; ragged.clone(), &all, Max) == vec![me; me]);
    check!(group.[gather igather gather_init](root; vec![me]) == at_root(&all));
    check!(group.[gather_v igather_v gather_v_init](root; vec![me; me], &at_root(&all)) == at_root(&ragged));
    check!(group.[scatter iscatter scatter_init](root; at_root(&all)) == vec![me]);
    check!(group.[scatter_v iscatter_v scatter_v_init](root; at_root(&ragged), &all) == vec![me; me]);
    check!(group.[allgather iallgather allgather_init](; vec![me]) == all.clone());
    check!(group.[allgather_v iallgather_v allgather_v_init](; vec![me; me], &all) == ragged.clone());
    check!(group.[all_to_all iall_to_all all_to_all_init](; all.clone()) == vec![me; size]);
    check!(group.[all_to_all_v iall_to_all_v all_to_all_v_init](; ragged.clone(), &all, &vec![me; size]) == vec![me; me * size]);

    let mut data = if me == root { vec![root; size] } else { vec![me] };
    group.gather(root, &mut data).and_then(|()| group.scatter(root, &mut data)).unwrap();
    assert_eq!(data, if me == root { all } else { vec![me] });
    assert_eq!(group.ibroadcast(root, vec![me]).unwrap().wait().unwrap(), [root]);
    let (mut broadcast, mut barrier) = (group.broadcast_init(root, vec![me]).unwrap(), group.barrier_init().unwrap());
    broadcast.start().and(barrier.start()).and(barrier.wait()).unwrap();
    assert_eq!(broadcast.into_buffer().unwrap(), [root]);
}

#[test]
fn every_collective_gives_the_same_result_in_all_three_forms() {
    for size in [1, 2, 5] {
        ranks(size).run(|job| {
            check_all(&job.world());
            check_all(&job.world().split(Some(0), -(job.rank() as i64)).unwrap().unwrap());
        });
    }
}

#[test]
fn long_collectives_arrive_intact() {
    for size in [2, 3, 4] {
        ranks(size).run(|job| {
            let (world, len) = (job.world(), scaled(1_500_001, 100_001));
            let mut expected = vec![0u8; len];
            for rank in 0..size {
                expected.iter_mut().zip(pattern(rank, len)).for_each(|(sum, byte)| *sum = sum.wrapping_add(byte));
            }
            let (mut data, mut output) = (pattern(job.rank(), len), vec![0; len]);
            world.allreduce((&data, &mut output), Sum).and(world.reduce(1, &mut data, Sum)).unwrap();
            world.broadcast(1, &mut data).unwrap();
            assert!(output == expected && data == expected);
        });
    }
}

#[test]
fn repeated_allreduces_of_middle_lengths_are_right_in_place_or_not_and_whoever_is_late() {
    for (size, eager) in [(2, "64KiB"), (2, "20KiB"), (4, "64KiB")] {
        ranks(size).only(Layout::Shm).set("shm_eager", eager).run(|job| {
            let (world, mut random) = (job.world(), fastrand::Rng::with_seed(1));
            for round in 0..200 {
                let len = random.usize(2000..40_000);
                let of = |rank: usize| (0..len).map(move |at| (at * 31 + round + rank * 1_000_003) as u64);
                let sum = |at: usize| (size * (at * 31 + round) + size * (size - 1) / 2 * 1_000_003) as u64;
                let (mut data, mut output) = (Vec::from_iter(of(job.rank())), vec![0; len]);
                if random.usize(..8 * size) == job.rank() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                world.allreduce((&data, &mut output), Sum).and(world.allreduce(&mut data, Sum)).unwrap();
                assert!(output == data && data.into_iter().eq((0..len).map(sum)), "round {round}, {len} elements");
            }
        });
    }
}

#[test]
fn persistent_collectives_start_in_any_order_and_wait_together_with_messages() {
    ranks(4).run(|job| {
        let world = job.world();
        let mut both = [0, 1].map(|_| world.allreduce_init(vec![0usize], Sum).unwrap());
        for round in 0..scaled(200, 10) {
            for which in [job.rank() % 2, 1 - job.rank() % 2] {
                both[which].buffer_mut().unwrap()[0] = round + which;
                both[which].start().unwrap();
            }
            let (receive, barrier) = (world.irecv(None, None, vec![0]).unwrap(), world.ibarrier().unwrap());
            world.send(job.rank() ^ 1, 0, &[round]).unwrap();
            assert!(job.wait_all(&[&both[0] as &dyn Pending, &receive, &barrier], None));
            assert_eq!(receive.wait().unwrap().0, [round]);
            for (which, sum) in both.iter_mut().enumerate() {
                assert_eq!(sum.wait().and(sum.buffer()).unwrap(), [4 * (round + which)]);
            }
        }
    });
}

#[test]
fn warm_collectives_allocate_nothing() {
    ranks(2).run(|job| {
        let world = job.world();
        let mut sum = world.allreduce_init(vec![0.0], Sum).unwrap();
        let mut round = || {
            sum.start().and_then(|()| sum.wait()).unwrap();
            world.allreduce(&mut [1.0; 2], Sum).and(world.barrier()).unwrap();
            world.allgather_v(&mut [0u8; 3], &[1, 2]).unwrap();
        };
        // Past the first timers, and with every queue deeper than a round can make it.
        let deep: Vec<_> = (0..64).map(|_| world.iallreduce(vec![0.0], Sum).unwrap()).collect();
        deep.into_iter().for_each(|request| drop(request.wait().unwrap()));
        // A burst, since a netmod holds frames back only when they come close together.
        job.route(1 - job.rank()).unwrap();
        job.scope(|scope| (0..64).try_for_each(|_| scope.isend(&world, 1 - job.rank(), 0, &[0u8]))).unwrap();
        world.barrier().and(job.wait_until(Some(Duration::from_millis(350)), || false)).unwrap();
        world.barrier().unwrap();
        (0..64).for_each(|_| world.recv(1 - job.rank(), 0, &mut [0u8]).map(drop).unwrap());
        let rounds = scaled(100, 3);
        assert_eq!(allocations::once_warm(|| (0..rounds).for_each(|_| round())), 0);
        // The news of a peer's shutdown allocates, so it must not come early.
        world.barrier().unwrap();
    });
}

#[test]
fn wrong_arguments_are_errors_that_start_nothing() {
    ranks(2).run(|job| {
        let world = job.world();
        let refusals = [
            (world.broadcast(2, &mut [0u8]), "only 2 ranks"),
            (world.allreduce((&[1, 2], &mut [0]), Sum), "the output has 1 elements"),
            (world.allgather(&mut [0u8; 3]), "divided evenly"),
            (world.allgather((&[0u8; 2], &mut [0; 2])), "own part"),
            (world.allgather_v(&mut [0u8; 3], &[3]), "1 counts for 2 ranks"),
            (world.allgather_v(&mut [0u16; 3], &[usize::MAX, 4]), "add up to"),
            (world.all_to_all_v(&mut [0u8; 3], &[1, 2], &[2, 1]), "the same counts"),
        ];
        for (result, words) in refusals {
            assert!(result.as_ref().is_err_and(|error| error.to_string().contains(words)), "{result:?}");
        }
        assert_eq!(world.ireduce(9, vec![7], Sum).unwrap_err().into_buffer(), [7]);
        let mut sum = world.allreduce_init(vec![1], Sum).unwrap();
        sum.start().unwrap();
        assert!(sum.start().is_err() && sum.cancel().is_err() && sum.buffer().is_err());
        assert_eq!(sum.into_buffer().unwrap(), [2]);
        assert!(world.allreduce(&mut vec![0; 1 + job.rank()], Sum).is_err());
        world.barrier().unwrap();
    });
}

#[test]
fn a_collective_that_one_member_refuses_fails_the_others_and_pairs_with_no_later_one() {
    ranks(3).run(|job| {
        let world = job.world();
        let mut output = vec![0; if job.rank() == 1 { 2 } else { 1 }];
        assert!(world.allreduce((&[100], &mut output), Sum).is_err());
        let mut sum = [1];
        world.allreduce(&mut sum, Sum).unwrap();
        assert_eq!(sum, [3]);
    });
}

#[test]
fn dropped_and_forgotten_collectives_run_on_and_their_closures_live_as_long() {
    ranks(2).run(|job| {
        let (group, witness, len) = (job.world().duplicate().unwrap(), Rc::new(0), scaled(100_000, 10_000));
        let held = witness.clone();
        let add = Custom::commutative(move |a: u32, b| a + b + *held);
        let [dropped, forgotten] = [0, 1].map(|_| group.iallreduce(vec![1; len], &add).unwrap());
        let mut persistent = group.allreduce_init(vec![1; len], &add).unwrap();
        persistent.start().unwrap();
        drop((add, group));
        if job.rank() == 0 {
            drop((dropped, persistent));
            std::mem::forget(forgotten);
        } else {
            let results = [dropped.wait(), forgotten.wait(), persistent.into_buffer()];
            assert!(results.into_iter().all(|result| result.unwrap() == vec![2; len]));
        }
        assert!(job.wait_until(None, || Rc::strong_count(&witness) == 1).unwrap());
    });
}

#[test]
fn the_root_of_a_run_of_broadcasts_seldom_polls_so_that_tcp_gathers_them_on_one_host() {
    // Without io_uring, each poll is a system call.
    ranks(2).only(Layout::Network).set("tcp_uring", "false").run(|job| {
        let calls = || counter(job, "tcp", "reactor_syscalls") + counter(job, "tcp", "receive_syscalls");
        job.world().barrier().unwrap();
        let before = calls();
        for round in 0..1000 {
            let mut value = [round * (1 - job.rank())];
            job.world().broadcast(0, &mut value).unwrap();
            assert_eq!(value, [round]);
        }
        assert!(job.rank() != 0 || calls() - before < 250, "{} calls", calls() - before);
    });
}

#[test]
fn a_closure_that_panics_fails_the_collective_everywhere_and_nothing_else() {
    ranks(3).run(|job| {
        let (world, me) = (job.world(), job.rank());
        let fragile = Custom::new(move |a: u8, b| if me == 0 { panic!("on purpose") } else { a + b });
        let error = world.allreduce(&mut [1], &fragile).unwrap_err();
        assert_eq!(error.kind(), if me == 0 { ErrorKind::InvalidArgument } else { ErrorKind::PeerFailed });
        world.barrier().unwrap();
    });
}

#[test]
fn a_death_ends_a_barrier_and_the_survivors_go_on_in_a_subgroup() {
    ranks(4).doomed(2).run(|job| {
        let world = job.world();
        if job.rank() == 2 {
            (0..3).for_each(|_| world.recv::<u8>(None, 0, &mut []).map(drop).unwrap());
            die();
        }
        world.send::<u8>(2, 0, &[]).unwrap();
        assert_eq!(world.barrier().unwrap_err().peer(), Some(2));
        assert_eq!(world.duplicate().unwrap_err().peer(), Some(2));
        assert_eq!(world.subgroup(&[0, 1, 2, 3]).unwrap_err().peer(), Some(2));
        check_all(&world.subgroup(&[3, 0, 1]).unwrap());
    });
}
