//! The shared job's operations as futures.

mod common;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use common::{Layout, compute, cpu_time, let_peer_return, pattern, ranks, scaled};
use nemra::shared::{Custom, Job};
use nemra::{ANY_SOURCE, ErrorKind, Max, Result, Sum};
use tokio::time::{sleep, timeout};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The least of executors. It polls only after a wake-up.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn on_tokio<T>(future: impl Future<Output = Result<T>>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    runtime.block_on(future).unwrap()
}

async fn one_of_everything(job: Job) -> Result<()> {
    let (world, rank, size) = (job.world(), job.rank(), job.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    for len in [0, 8, 5000, scaled(3 << 20, 1 << 17)] {
        let sends = [0, 1, 2].map(|tag| world.isend(next, tag, pattern(rank, len)).unwrap());
        let matched = world.improbe(ANY_SOURCE, 2).await?;
        assert_eq!((matched.status().source(), matched.status().bytes()), (previous, len));
        let heard = [
            matched.irecv(vec![0; len]).await?.0,
            world.irecv_vec(previous, 1).await?.0,
            world.irecv(previous, 0, vec![0; len].into_boxed_slice())?.await?.0.into(),
        ];
        assert!(heard.iter().all(|heard| *heard == pattern(previous, len)));
        for send in sends {
            send.await?;
        }
    }

    let (sender, mut handled) = tokio::sync::mpsc::unbounded_channel();
    job.add_handler(0, move |message| sender.send(message.payload().to_vec()).unwrap())?;
    job.isend_active(next, 0, vec![rank as u8])?.await?;
    // Without background progress, handlers run only while something is awaited. This comes behind that message.
    world.isend(next, 0, vec![0u8])?.await?;
    world.irecv_vec::<u8>(previous, 0).await?;
    assert_eq!(handled.recv().await.unwrap(), [previous as u8]);

    let last = Custom::new(|_, right: usize| right);
    let (sum, latest) = (world.iallreduce(vec![1], Sum)?, world.iallreduce(vec![rank], &last)?);
    assert_eq!((latest.await?[0], sum.await?[0]), (size - 1, size));
    let mut highest = world.allreduce_init(vec![0], Max)?;
    for round in 0..3 {
        highest.buffer_mut()?[0] = rank + round;
        highest.start()?;
        highest.iwait().await?;
        assert_eq!(highest.buffer()?, [size - 1 + round]);
    }

    let board = world.segment(32)?;
    for _ in 0..5 {
        let lock = board.ilock_exclusive(0).await?;
        let count = board.iget(0, 0, vec![0u64])?.await?[0];
        board.iput(0, 0, vec![count + 1])?.await?;
        board.iflush(0).await?;
        drop(lock);
    }
    assert_eq!(board.iswap(next, 8, 5).await?, 0);
    assert_eq!(board.icompare_and_swap(next, 8, 5, 6).await?, 5);
    board.iaccumulate(next, 8, vec![10u64, 20], Sum)?.await?;
    assert_eq!(board.ifetch_accumulate(next, 8, (vec![1u64, 1], vec![0; 2]), Sum)?.await?.1, [16, 20]);
    assert_eq!(board.ifetch_add(next, 3, 1).await.unwrap_err().kind(), ErrorKind::OutOfBounds);
    board.ifence().await?;
    assert_eq!((board.ifetch_add(0, 0, 0).await?, board.ifetch_add(rank, 8, 0).await?), (5 * size as u64, 17));
    board.free()
}

#[test]
fn every_operation_can_be_awaited_on_any_executor() {
    ranks(3).run_shared(|job| block_on(one_of_everything(job.clone())).unwrap());
    ranks(2).run_shared(|job| on_tokio(async { tokio::spawn(one_of_everything(job.clone())).await.unwrap() }));
    ranks(2).set("background_progress", "false").run_shared(|job| block_on(one_of_everything(job.clone())).unwrap());
}

#[test]
fn a_thousand_tasks_each_get_their_own_answer() {
    ranks(2).run_shared(|job| {
        let (world, count) = (job.world(), scaled(1000, 50) as u32);
        let task = |tag| {
            let world = world.clone();
            tokio::spawn(async move {
                for round in 0..5 {
                    world.isend(1 - world.rank(), tag, vec![tag, round])?.await?;
                    assert_eq!(world.irecv_vec::<u32>(ANY_SOURCE, tag).await?.0, [tag, round]);
                }
                Ok::<(), nemra::Error>(())
            })
        };
        on_tokio(async {
            for task in Vec::from_iter((0..count).map(task)) {
                task.await.unwrap()?;
            }
            Ok(())
        });
    });
}

#[test]
fn futures_that_wait_take_no_cpu_and_are_polled_only_for_their_own_completion() {
    ranks(2).only(Layout::Shm).run_shared(|job| {
        let (world, before, began) = (job.world(), cpu_time(), Instant::now());
        if job.rank() == 0 {
            return (0..20)
                .for_each(|tag| (thread::sleep(Duration::from_millis(100)), world.send_one(1, tag, 0u8).unwrap()).1);
        }
        let task = |tag| {
            let (mut receive, mut late_polls) = (world.irecv(0, tag, vec![0u8]).unwrap(), 0);
            tokio::spawn(poll_fn(move |context| {
                late_polls += u32::from(began.elapsed() > Duration::from_millis(1000));
                Pin::new(&mut receive).poll(context).map_ok(|_| late_polls)
            }))
        };
        on_tokio(async {
            let tasks = Vec::from_iter((0..20).map(task));
            for task in tasks {
                assert!(task.await.unwrap()? <= 2);
            }
            Ok(())
        });
        assert!(cpu_time() - before < began.elapsed() / 10, "{:?}", cpu_time() - before);
    });
}

#[test]
fn a_select_loses_no_message_if_it_does_as_the_docs_say() {
    ranks(2).run_shared(|job| {
        let (world, count) = (job.world(), scaled(300, 30));
        if job.rank() == 0 {
            let pause = |index| thread::sleep(Duration::from_micros(index as u64 * 137 % 2500));
            return (0..count).for_each(|index| (pause(index), world.send_one(1, 0, index).unwrap()).1);
        }
        on_tokio(async {
            let mut next = 0;
            while next < count {
                let heard = if next % 2 == 0 {
                    let mut receive = world.irecv(0, 0, vec![0])?;
                    let outcome = tokio::select! {
                        outcome = &mut receive => outcome,
                        () = sleep(Duration::from_micros(1)) => (receive.cancel(), receive.await).1,
                    };
                    outcome.ok().map(|(heard, _)| heard)
                } else {
                    let found = timeout(Duration::from_micros(1), world.improbe(0, 0)).await.ok();
                    found.transpose()?.map(|message| message.recv_vec::<usize>()).transpose()?
                };
                next += heard.inspect(|heard| assert_eq!(heard, &[next])).iter().count();
            }
            Ok(())
        });
    });
}

#[test]
fn what_is_dropped_or_forgotten_runs_on_or_is_undone() {
    ranks(2).run_shared(|job| {
        let (world, peer, len) = (job.world(), 1 - job.rank(), scaled(4 << 20, 1 << 17));
        let board = world.segment(8).unwrap();
        let held = (job.rank() == 0).then(|| board.lock_exclusive(0).unwrap());
        on_tokio(async {
            let briefly = Duration::from_millis(5);
            assert!(timeout(briefly, world.irecv(peer, 0, vec![0u8; len])?).await.is_err());
            assert!(timeout(briefly, world.irecv_vec::<u8>(peer, 0)).await.is_err());
            let mut again = world.recv_init(peer, 1, vec![0u8])?;
            again.start()?;
            assert!(timeout(briefly, again.iwait()).await.is_err() && again.is_active());
            world.ibarrier()?.await?;

            assert!(timeout(briefly, board.ilock_exclusive(0)).await.is_err());
            assert!(timeout(briefly, world.issend(peer, 0, pattern(1, len))?).await.is_err());
            drop(world.iallreduce(vec![1u8; len], Sum)?);
            std::mem::forget(world.isend(peer, 1, vec![9u8])?);
            world.ibarrier()?.await?;

            drop(held);
            assert!(world.irecv_vec::<u8>(peer, 0).await?.0 == pattern(1, len));
            again.iwait().await?;
            assert_eq!(again.buffer()?, [9]);
            board.ilock_exclusive(0).await?.unlock()?;
            let readers = (board.ilock_shared(0).await?, board.ilock_shared(1).await?);
            readers.0.unlock().and(readers.1.unlock())?;
            world.ibarrier()?.await.map_err(Into::into)
        });
    });
}

#[test]
fn a_second_flush_waits_for_what_the_first_does_on_one_host() {
    ranks(2).only(Layout::Network).set("background_progress", "false").run_shared(|job| {
        let (world, board) = (job.world(), job.world().segment(8).unwrap());
        // While the peer is still inside its send, it would answer.
        let has_left = common::signal_file().with_extension("left");
        if job.rank() == 0 {
            world.recv::<u8>(1, 0, &mut []).unwrap();
            common::compute_until(|| std::fs::remove_file(&has_left).is_ok());
            board.put(1, 0, &[1u8]).unwrap();
            let flushes = [board.iflush(1), board.iflush(1), board.iflush_all()];
            for flush in flushes {
                assert!(on_tokio(async { Ok(timeout(Duration::from_millis(50), flush).await.is_err()) }));
            }
            let_peer_return();
        } else {
            world.send::<u8>(0, 0, &[]).unwrap();
            std::fs::write(has_left, "").unwrap();
            compute();
        }
        board.free().unwrap();
    });
}

#[test]
fn a_lock_whose_future_was_dropped_is_passed_on_while_its_rank_computes_on_one_host() {
    ranks(2).only(Layout::Shm).run_shared(|job| {
        let (world, board) = (job.world(), job.world().segment(8).unwrap());
        let held = (job.rank() == 0).then(|| board.lock_exclusive(0).unwrap());
        world.barrier().unwrap();
        let ticket = (job.rank() == 1).then(|| board.ilock_exclusive(0));
        world.barrier().unwrap();
        if held.is_some() {
            thread::sleep(Duration::from_millis(500));
            drop(held);
            drop(board.lock_exclusive(0).unwrap());
            let_peer_return();
        } else {
            drop(ticket);
            compute();
        }
    });
}

#[test]
fn a_waker_may_poll_its_future_at_once_and_own_the_last_handle() {
    type Boxed = Pin<Box<dyn Future<Output = ()> + Send>>;
    struct Inline(std::sync::Mutex<(Option<Boxed>, bool)>, std::sync::mpsc::Sender<()>);

    impl Wake for Inline {
        fn wake(self: Arc<Self>) {
            let mut state = self.0.lock().unwrap();
            state.1 = true;
            while let Some(mut future) = std::mem::take(&mut state.1).then(|| state.0.take()).flatten() {
                drop(state);
                if future.as_mut().poll(&mut Context::from_waker(&self.clone().into())).is_ready() {
                    drop(future);
                    return self.1.send(()).unwrap();
                }
                state = self.0.lock().unwrap();
                state.0 = Some(future);
            }
            // A wake-up that finds the future away is for the poll that has it.
            state.1 = state.0.is_none();
        }
    }

    ranks(2).run_from_start(|| {
        let world = nemra::shared::init().unwrap().world();
        let (done, finished) = std::sync::mpsc::channel();
        let exchange = async move {
            for round in 0..10 {
                thread::sleep(Duration::from_millis(10 * u64::from(round % 2 == world.rank())));
                assert_eq!(world.iallreduce(vec![round], Sum).unwrap().await.unwrap(), [2 * round]);
            }
        };
        Arc::new(Inline((Some(Box::pin(exchange) as Boxed), false).into(), done)).wake();
        finished.recv().unwrap();
    });
}
