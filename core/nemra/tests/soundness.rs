//! Safe programs that try to free memory which a transfer still uses. `ci/test memcheck` runs them under Valgrind.
//!
//! Each case also refills freed memory with a marker, so that it fails without Valgrind too.

mod common;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use common::{Layout, pattern, ranks};
use nemra::{Group, Job, Sum};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// One frame, several, and an offer.
const LENGTHS: [usize; 3] = [64, 20_000, 150_000];
const MARKER: u8 = 0x5a;

fn meet(world: &Group<'_>) {
    world.send_recv::<u8, u8>(1 - world.rank(), 99, &[], 1 - world.rank(), 99, &mut []).unwrap();
}

/// Runs `misuse` on rank 0, and `answer` on rank 1 once any memory that it freed has been reused.
fn attempt(misuse: impl Fn(&Job, usize), answer: impl Fn(&Group<'_>, usize)) {
    ranks(2).set("shm_single_copy", "false").run(|job| {
        let world = job.world();
        for len in LENGTHS {
            if job.rank() == 0 {
                misuse(job, len);
            }
            let reused = vec![vec![MARKER; len]; 4];
            meet(&world);
            if job.rank() == 1 {
                answer(&world, len);
            }
            meet(&world);
            assert!(reused.concat().iter().all(|&byte| byte == MARKER));
        }
    });
}

fn send(world: &Group<'_>, len: usize) {
    world.send(0, 0, &pattern(len, len)).unwrap();
}

fn expect(world: &Group<'_>, len: usize) {
    assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == pattern(len, len));
}

#[test]
fn forgotten_receives_keep_their_buffers() {
    attempt(|job, len| std::mem::forget(job.world().irecv(1, 0, vec![0u8; len])), send);
    let persistent = |job: &Job, len| {
        let mut receive = job.world().recv_init(1, 0, vec![0u8; len]).unwrap();
        receive.start().unwrap();
        std::mem::forget(receive);
    };
    attempt(persistent, send);
}

#[test]
fn dropped_sends_keep_their_buffers() {
    attempt(|job, len| drop(job.world().issend(1, 0, pattern(len, len))), expect);
    attempt(|job, len| job.world().ssend_init(1, 0, pattern(len, len)).unwrap().start().unwrap(), expect);
}

#[test]
fn a_receive_that_is_dropped_after_it_matched_keeps_its_buffer() {
    ranks(2).set("shm_single_copy", "false").run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            send(&world, 150_000);
            return meet(&world);
        }
        world.probe(1, 0).unwrap();
        drop(world.irecv(1, 0, vec![0u8; 150_000]));
        let reused = vec![MARKER; 150_000];
        meet(&world);
        assert!(reused.iter().all(|&byte| byte == MARKER));
    });
}

#[test]
fn a_panic_cancels_receives_and_leaves_their_messages_for_later() {
    ranks(2).run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            meet(&world);
            return (0..2).for_each(|_| send(&world, 64));
        }
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            let (_owned, mut lent) = (world.irecv(1, 0, vec![0u8; 64]), vec![0u8; 64]);
            job.scope(|scope| -> nemra::Result<()> {
                let _ = scope.irecv(&world, 1, 0, &mut lent)?;
                panic!("as the test intends")
            })
        }));
        assert!(unwound.is_err());
        meet(&world);
        (0..2).for_each(|_| assert!(world.recv_vec::<u8>(1, 0).unwrap().0 == pattern(64, 64)));
    });
}

#[test]
fn a_panic_in_a_scope_that_cannot_drain_ends_the_rank() {
    let printed = ranks(2).only(Layout::Shm).doomed(0).run(|job| {
        let (world, data) = (job.world(), vec![0u8; 1 << 20]);
        if job.rank() == 1 {
            return assert!(world.recv::<u8>(0, 1, &mut []).is_err());
        }
        let scope = || job.scope(|scope| scope.isend(&world, 1, 0, &data).map(|()| panic!("as the test intends")));
        drop(catch_unwind(AssertUnwindSafe(scope)));
    });
    assert!(printed.contains("transfers cannot be stopped"), "{printed}");
}

#[test]
fn dropped_collectives_and_gets_keep_their_buffers() {
    attempt(
        |job, len| drop(job.world().iallreduce(vec![1u8; len], Sum)),
        |world, len| assert!(world.iallreduce(vec![2u8; len], Sum).unwrap().wait().unwrap() == vec![3; len]),
    );
    ranks(2).run(|job| {
        let segment = job.world().segment(150_000).unwrap();
        drop(segment.iget(1 - job.rank(), 0, job.alloc::<u8>(150_000).unwrap()));
        drop(segment.iget(1 - job.rank(), 0, vec![1u8; 150_000]));
        let reused = vec![MARKER; 150_000];
        drop(segment);
        assert!(reused.iter().all(|&byte| byte == MARKER));
    });
}

struct PanickingLog;

impl Subscriber for PanickingLog {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn event(&self, _: &Event<'_>) {
        panic!("the subscriber panics");
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_subscriber_that_panics_while_a_buffer_is_lent_ends_the_rank() {
    let calls: [fn(&Group<'_>) -> bool; 2] =
        [|world| world.send(1, 0, &[0u8; 150_000]).is_ok(), |world| world.recv(1, 0, &mut [0u8; 64]).is_ok()];
    let printed = calls.map(|call| {
        ranks(2).doomed(0).run(|job| {
            if job.rank() == 1 {
                return assert!(job.world().probe(0, 1).is_err());
            }
            // The choice of a route is logged.
            tracing::subscriber::set_global_default(PanickingLog).unwrap();
            drop(catch_unwind(AssertUnwindSafe(|| call(&job.world()))));
            std::process::exit(0);
        })
    });
    assert!(printed.iter().all(|printed| printed.matches("the subscriber panics").count() == 2), "{printed:?}");
}

#[test]
fn two_ranks_of_one_node_cannot_share_a_process() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, format!("the secret of process {}", std::process::id())).unwrap();
    let builder = nemra::Builder::new().set("meet", &common::free_address()).set("size", "2").set("netmods", "shm");
    let builder = builder.set("key_file", key.path().to_str().unwrap());
    let join = |rank| {
        let builder = builder.clone().set("rank", rank);
        std::thread::spawn(move || builder.init().unwrap_err().to_string())
    };
    let errors = ["0", "1"].map(join).map(|thread| thread.join().unwrap());
    assert!(errors.iter().any(|error| error.contains("in the same process")), "{errors:?}");
}

/// A job that handlers can borrow.
fn lasting_job() -> &'static Job {
    Box::leak(Box::new(nemra::init().unwrap()))
}

/// Has a handler drop `value`, while the library is in the middle of a call.
fn drop_in_a_handler(job: &Job, value: impl std::any::Any) {
    let held = Rc::new(RefCell::new(Some(value)));
    let dropper = held.clone();
    job.add_handler(0, move |_| drop(dropper.take())).unwrap();
    job.send_active(job.rank(), 0, b"now").unwrap();
    job.wait_until(None, || held.borrow().is_none()).unwrap();
}

#[test]
fn a_receive_that_a_handler_drops_is_cancelled_and_takes_no_later_message() {
    ranks(1).run_from_start(|| {
        let job = lasting_job();
        let world = job.world();
        drop_in_a_handler(job, world.irecv(0, 7, vec![0u8; 64]).unwrap());
        // Postponed clean-ups run with the timers.
        job.wait_until(Some(Duration::from_millis(300)), || false).unwrap();
        world.send(0, 7, &pattern(64, 64)).unwrap();
        assert!(world.recv_vec::<u8>(0, 7).unwrap().0 == pattern(64, 64));
    });
}
