//! What survivors see when a rank dies.

mod common;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use common::{die, ranks};
use nemra::{ANY_SOURCE, ANY_TAG, Error, ErrorKind};

fn assert_names(error: &Error, rank: usize) {
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(rank)), "{error}");
    assert!(error.to_string().contains(&format!("rank {rank}")), "{error}");
}

#[test]
fn a_death_fails_pending_and_later_operations_and_hands_their_buffers_back() {
    ranks(2).doomed(1).run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            world.recv::<u8>(0, 9, &mut []).unwrap();
            die();
        }
        let told = Rc::new(RefCell::new(Vec::new()));
        let shared = told.clone();
        job.on_failure(move |error| shared.borrow_mut().push(error.peer()));
        let named = world.irecv(1, 0, vec![1u8]).unwrap();
        let wildcard = world.irecv(ANY_SOURCE, ANY_TAG, vec![2u8]).unwrap();
        let long = world.isend(1, 0, vec![3u8; 1 << 20]).unwrap();
        world.send::<u8>(1, 9, &[]).unwrap();

        let failures = [named.wait().unwrap_err(), wildcard.wait().unwrap_err(), long.wait().unwrap_err()];
        for (failure, first) in failures.into_iter().zip(1..) {
            assert_names(failure.error(), 1);
            assert_eq!(failure.into_buffer()[0], first);
        }
        assert_names(&world.send(1, 0, b"late").unwrap_err(), 1);
        assert_names(&world.probe(1, ANY_TAG).unwrap_err(), 1);
        assert_names(&job.send_active(1, 0, b"late").unwrap_err(), 1);
        assert_names(&job.wait_until(None, || false).unwrap_err(), 1);
        assert_eq!((told.take(), job.failed_ranks()), (vec![Some(1)], vec![1]));
    });
}

#[test]
fn a_rank_that_dies_before_any_contact_fails_those_who_wait_for_it() {
    ranks(2).doomed(0).run(|job| {
        if job.rank() == 0 {
            // Long enough for the other to finish its start-up.
            std::thread::sleep(Duration::from_millis(common::scaled(100, 3000) as u64));
            die();
        }
        assert_names(&job.world().recv::<u8>(0, 0, &mut []).unwrap_err(), 0);
    });
}

#[test]
fn news_of_a_death_reaches_ranks_that_never_talked_to_it_and_they_go_on() {
    ranks(4).doomed(2).run(|job| {
        let world = job.world();
        match job.rank() {
            2 => world.recv::<u8>(3, 0, &mut []).map(|_| die()).unwrap(),
            3 => world.send::<u8>(2, 0, &[]).unwrap(),
            _ => {}
        }
        assert_names(&world.recv::<u8>(ANY_SOURCE, 1, &mut []).unwrap_err(), 2);
        let (next, mut heard) = ([1, 3, 0, 0][job.rank()], [0usize]);
        let status = world.send_recv(next, 2, &[job.rank()], ANY_SOURCE, 2, &mut heard).unwrap();
        assert_eq!(heard, [status.source()]);
    });
}

#[test]
fn what_a_rank_sent_before_it_died_can_be_received() {
    ranks(2).doomed(1).run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            world.send(0, 0, b"last words").and(world.ssend::<u8>(0, 1, &[])).unwrap();
            die();
        }
        // It may die before it has learnt that this is done.
        let _ = world.recv::<u8>(1, 1, &mut []);
        assert_names(&world.recv::<u8>(1, 2, &mut []).unwrap_err(), 1);
        assert_eq!(world.recv_vec::<u8>(1, 0).unwrap().0, b"last words");
    });
}

#[test]
fn a_wildcard_receive_fails_once_every_other_rank_has_shut_down() {
    ranks(3).run(|job| {
        if job.rank() == 1 {
            let error = job.world().recv::<u8>(ANY_SOURCE, 0, &mut []).unwrap_err();
            assert!(error.to_string().contains("every other rank"), "{error}");
        }
    });
}

#[test]
fn a_panic_is_a_death_and_no_shutdown() {
    ranks(2).doomed(1).run(|job| {
        if job.rank() == 1 {
            job.world().recv::<u8>(0, 0, &mut []).unwrap();
            panic!("as the test intends");
        }
        job.world().send::<u8>(1, 0, &[]).unwrap();
        assert_names(&job.world().recv::<u8>(1, 0, &mut []).unwrap_err(), 1);
        assert_eq!(job.failed_ranks(), [1]);
    });
}

#[test]
fn hopeless_wildcards_also_end_a_wait_for_any_and_outlive_their_group() {
    ranks(2).run(|job| {
        let group = job.world().duplicate().unwrap();
        if job.rank() == 0 {
            let receives = [0, 1].map(|tag| group.irecv(ANY_SOURCE, tag, vec![0u8]).unwrap());
            drop(group);
            assert_eq!(job.wait_any(&receives, None), Some(0));
            receives.into_iter().for_each(|receive| assert!(receive.wait().is_err()));
        }
    });
}

#[test]
fn survivors_whose_scopes_fail_alike_do_not_wait_for_each_other() {
    ranks(3).doomed(2).run(|job| {
        let world = job.world();
        if job.rank() == 2 {
            (0..2).for_each(|peer| world.recv::<u8>(peer, 0, &mut []).map(drop).unwrap());
            die();
        }
        assert!(world.send::<u8>(2, 0, &[]).and(world.probe(2, 0)).is_err());
        let (peer, data, mut ghost, mut lost) = (1 - job.rank(), vec![1u8; 200_000], vec![0u8; 200_000], [0u8]);
        let failed = job.scope(|scope| {
            scope.irecv(&world, peer, 1, &mut ghost)?;
            scope.isend(&world, peer, 1, &data)?;
            scope.irecv(&world, 2, 1, &mut lost)?.wait().map(drop)
        });
        assert_names(&failed.unwrap_err(), 2);
    });
}

#[test]
fn a_rank_that_tests_only_now_and_then_notices_a_death_within_a_few_tests_on_one_host() {
    ranks(2).doomed(1).run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            world.recv::<u8>(0, 0, &mut []).unwrap();
            die();
        }
        let receive = world.send::<u8>(1, 0, &[]).map(|()| world.irecv(1, 0, vec![0u8]).unwrap()).unwrap();
        let tests = (0..).take_while(|_| !receive.test()).inspect(|_| std::thread::sleep(Duration::from_millis(50)));
        assert!(tests.count() < 500);
    });
}

#[test]
fn a_rank_that_is_cut_off_takes_nobody_with_it_on_one_host() {
    ranks(3).only(common::Layout::Shm).set_for(0, "unexpected_messages", "50").run(|job| {
        let world = job.world();
        world.duplicate().and_then(|_| (0..3).try_for_each(|peer| job.route(peer).map(drop))).unwrap();
        if job.rank() == 2 {
            world.recv::<u8>(1, 0, &mut []).unwrap();
            (0..100).for_each(|_| drop(world.send(0, 0, b"x")));
            return assert!(world.probe(0, 0).is_err() && world.probe(1, 0).is_err());
        }
        if job.rank() == 1 {
            world.send::<u8>(2, 0, &[]).unwrap();
        }
        assert_names(&world.probe(2, 1).unwrap_err(), 2);
        // Long enough for rank 2 to notice, and to blame the others.
        assert!(world.try_probe(1 - job.rank(), 9, Duration::from_millis(500)).is_ok());
        world.send_recv::<u8, u8>(1 - job.rank(), 2, &[], 1 - job.rank(), 2, &mut []).unwrap();
        assert_eq!(job.failed_ranks(), [2]);
    });
}

#[test]
fn a_rank_that_hears_only_from_one_that_was_cut_off_blames_nobody_else_on_one_host() {
    // Rank 1 talks to rank 0, which cuts it off, and to rank 3, which rank 0 has no connection to.
    ranks(5).set_for(0, "unexpected_messages", "50").run(|job| {
        let world = job.world();
        match job.rank() {
            1 => {
                world.ssend::<u8>(3, 0, &[]).unwrap();
                (0..100).for_each(|_| drop(world.send(0, 0, b"x")));
                let error = world.probe(0, 0).unwrap_err();
                assert!(error.to_string().contains("has cut this rank off"), "{error}");
                return (2..5).for_each(|peer| drop(world.probe(peer, 0).unwrap_err()));
            }
            3 => drop(world.recv::<u8>(1, 0, &mut []).unwrap()),
            _ => {}
        }
        assert_names(&world.recv::<u8>(ANY_SOURCE, 1, &mut []).unwrap_err(), 1);
        // Rank 1's messages still fill rank 0's queue, which must hold the others' all the same.
        if job.rank() == 0 {
            assert!((2..5).all(|peer| world.probe(peer, 2).is_ok()));
        } else {
            world.send::<u8>(0, 2, &[]).unwrap();
        }
        world.subgroup(&[0, 2, 3, 4]).unwrap().barrier().unwrap();
        assert_eq!(job.failed_ranks(), [1]);
    });
}
