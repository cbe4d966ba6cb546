//! Active messages between real processes.

mod common;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use common::{pattern, ranks, scaled};
use nemra::{ErrorKind, Job, MAX_HANDLER};

type Log = Rc<RefCell<Vec<(usize, Vec<u8>)>>>;

fn record(job: &Job, tag: u8) -> Log {
    let log = Log::default();
    let shared = log.clone();
    job.add_handler(tag, move |message| shared.borrow_mut().push((message.source(), message.payload().to_vec())))
        .unwrap();
    log
}

#[test]
fn payloads_of_any_size_are_handled_in_order_and_replied_to() {
    let lengths = [0, 8, scaled(3 << 20, 300_000), 49, 70_000, 1];
    ranks(2).run(|job| {
        let peer = 1 - job.rank();
        job.add_handler(0, |message| message.reply(MAX_HANDLER, message.payload()).unwrap()).unwrap();
        let echoes = record(job, MAX_HANDLER);
        lengths.iter().for_each(|&len| job.send_active(peer, 0, &pattern(len, len)).unwrap());
        job.wait_until(None, || echoes.borrow().len() == lengths.len()).unwrap();
        assert!(*echoes.borrow() == lengths.map(|len| (peer, pattern(len, len))));
    });
}

#[test]
fn a_handler_forwards_to_a_rank_that_it_has_never_talked_to() {
    ranks(4).run(|job| {
        let (next, home) = ((job.rank() + 1) % 4, record(job, 1));
        job.add_handler(0, move |message| message.send(next, (next == 0).into(), message.payload()).unwrap()).unwrap();
        // The others serve from within their shutdown.
        if job.rank() == 0 {
            job.isend_active(0, 0, b"round".as_slice()).unwrap().wait().unwrap();
            job.wait_until(None, || !home.borrow().is_empty()).unwrap();
            assert_eq!(*home.borrow(), [(3, b"round".to_vec())]);
        }
    });
}

#[test]
fn a_message_that_comes_before_its_handler_is_kept_for_it() {
    let printed = ranks(2).run(|job| {
        if job.rank() == 1 {
            [(5, 1u8), (6, 2), (5, 3)].into_iter().for_each(|(tag, value)| job.send_active(0, tag, &[value]).unwrap());
            return job.world().send::<u8>(0, 0, &[]).unwrap();
        }
        job.world().recv::<u8>(1, 0, &mut []).unwrap();
        assert_eq!(*record(job, 5).borrow(), [(1, vec![1]), (1, vec![3])]);
    });
    // Between two hosts, only the first has rank 0.
    assert!(
        scaled(0, 1) == 1 || printed.contains("found no handler; the first was for handler 6, from rank 1"),
        "{printed}"
    );
}

#[test]
fn reserved_tags_second_handlers_and_unknown_ranks_are_refused() {
    ranks(1).run(|job| {
        let log = record(job, 7);
        assert!(job.add_handler(7, |_| unreachable!()).unwrap_err().to_string().contains("already has a handler"));
        assert_eq!(job.add_handler(MAX_HANDLER + 1, |_| ()).unwrap_err().kind(), ErrorKind::InvalidTag);
        assert_eq!(job.send_active(0, u8::MAX, b"x").unwrap_err().kind(), ErrorKind::InvalidTag);
        assert_eq!(job.send_active(1, 7, b"x").unwrap_err().kind(), ErrorKind::InvalidRank);
        assert!(!job.wait_until(Some(Duration::from_millis(10)), || !log.borrow().is_empty()).unwrap());
        job.send_active(0, 7, b"x").unwrap();
        assert!(job.wait_until(None, || !log.borrow().is_empty()).unwrap());
    });
}

#[test]
fn a_handler_that_calls_into_nemra_ends_its_rank_with_the_reason_on_one_host() {
    let printed = ranks(1).doomed(0).run_from_start(|| {
        let job = Rc::new(nemra::init().unwrap());
        let inner = job.clone();
        job.add_handler(0, move |_| drop(inner.world().send(0, 0, b"x"))).unwrap();
        job.send_active(0, 0, b"x").unwrap();
        job.progress();
    });
    assert!(printed.contains("called into nemra") && printed.contains("so this rank ends"), "{printed}");
}

#[test]
fn what_a_handler_sends_to_a_new_peer_just_before_shutdown_is_delivered() {
    ranks(3).run_from_start(|| {
        let job = nemra::init().unwrap();
        let (log, rank) = (record(&job, 1), job.rank());
        job.add_handler(0, |message| message.send(2, 1, b"late").unwrap()).unwrap();
        if rank == 0 {
            job.send_active(0, 0, b"").map(|()| job.progress()).unwrap();
        }
        job.shutdown().unwrap();
        assert_eq!(log.borrow().len(), usize::from(rank == 2));
    });
}

#[test]
fn replies_to_a_rank_that_takes_none_stop_at_the_limit_and_the_rest_arrive_on_one_host() {
    const ASKED: usize = 400;
    ranks(2).set("reply_bytes", "1 MiB").run(|job| {
        let (world, replies, outcomes) = (job.world(), record(job, 1), Rc::new(RefCell::new(Vec::new())));
        let shared = outcomes.clone();
        if job.rank() == 0 {
            (0..ASKED).for_each(|_| job.send_active(1, 0, b"").unwrap());
            world.send::<u8>(1, 0, &[]).unwrap();
            let accepted = world.recv_vec::<usize>(1, 0).unwrap().0[0];
            return assert_eq!(replies.borrow().len(), accepted);
        }
        // Registered late, so that it answers them all before any answer can leave.
        world.recv::<u8>(0, 0, &mut []).unwrap();
        job.add_handler(0, move |message| shared.borrow_mut().push(message.reply(1, &[0u8; 10_000]))).unwrap();
        let accepted = outcomes.borrow().iter().filter(|outcome| outcome.is_ok()).count();
        let refusal = outcomes.take().pop().unwrap().unwrap_err();
        assert!((100..110).contains(&accepted) && refusal.to_string().contains("NEMRA_REPLY_BYTES"), "{refusal}");
        world.ssend(0, 0, &[accepted]).unwrap();
        let again = outcomes.clone();
        job.add_handler(2, move |message| again.borrow_mut().push(message.reply(3, b""))).unwrap();
        let answered = record(job, 3);
        job.send_active(1, 2, b"").unwrap();
        job.wait_until(None, || !outcomes.borrow().is_empty()).unwrap();
        outcomes.take().pop().unwrap().unwrap();
        job.wait_until(None, || !answered.borrow().is_empty()).unwrap();
    });
}

#[test]
fn a_rank_that_only_sends_over_the_network_still_runs_its_handlers() {
    ranks(2).only(common::Layout::Network).run(|job| {
        let (world, log) = (job.world(), record(job, 0));
        if job.rank() == 1 {
            return world.recv::<u8>(0, 0, &mut []).and_then(|_| job.send_active(0, 0, b"stop")).unwrap();
        }
        let beats = (0..5000).take_while(|_| log.borrow().is_empty()).inspect(|_| {
            // The other may have begun to shut down.
            let _ = world.send::<u8>(1, 0, &[]);
            std::thread::sleep(Duration::from_millis(5));
        });
        assert!(beats.count() < 5000);
    });
}
