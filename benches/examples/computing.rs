//! What background progress gives a peer, and what it costs the rank that computes. It needs two ranks.

use std::hint::black_box;
use std::time::{Duration, Instant};

use nemra::Result;
use nemra::shared::Group;

const TRIES: usize = 101;
const COMPUTING: Duration = Duration::from_millis(20);

fn compute_for(time: Duration) -> u64 {
    let end = Instant::now() + time;
    (0..).take_while(|_| black_box(Instant::now()) < end).count() as u64
}

fn quantiles<T: Ord + Copy>(mut all: Vec<T>) -> [T; 2] {
    all.sort();
    [all[all.len() / 2], all[all.len() * 9 / 10]]
}

/// How long rank 0's synchronous send takes, from the moment at which rank 1 starts its receive.
fn peers_wait(world: &Group, len: usize, computing: Duration) -> Result<[Duration; 2]> {
    let (mut times, mut data) = (Vec::new(), vec![1u8; len]);
    for _ in 0..TRIES {
        world.barrier()?;
        let start = Instant::now();
        if world.rank() == 0 {
            world.ssend(1, 0, &data)?;
        } else {
            let receive = world.irecv(0, 0, data)?;
            compute_for(computing);
            data = receive.wait()?.0;
        }
        times.push(start.elapsed());
    }
    Ok(quantiles(times))
}

/// The work that gets done with a receive posted, in millionths of that with none.
fn work_left(world: &Group) -> Result<u64> {
    let mut shares = Vec::new();
    for _ in 0..TRIES {
        let free = compute_for(COMPUTING);
        let receive = world.irecv(1 - world.rank(), 1, vec![0u8])?;
        shares.push(compute_for(COMPUTING) * 1_000_000 / free);
        assert!(receive.cancel());
        // Long enough for the helper to find that nothing is pending.
        compute_for(COMPUTING / 4);
    }
    // A peer that shut down would fail the other's last receive.
    world.barrier().map(|()| quantiles(shares)[0])
}

fn main() -> Result<()> {
    let job = nemra::shared::init()?;
    let world = job.world();
    assert_eq!(job.size(), 2, "it needs two ranks");
    for len in [8, 1 << 20] {
        let (waiting, computing) = (peers_wait(&world, len, Duration::ZERO)?, peers_wait(&world, len, COMPUTING)?);
        if job.rank() == 0 {
            let [median, ninth] = computing.map(|time| time.saturating_sub(waiting[0]));
            println!(
                "{}, {len} bytes: a peer waits {median:.2?} longer, and {ninth:.2?} one time in ten",
                job.route(1)?
            );
        }
    }
    let left = work_left(&world)?;
    if job.rank() == 0 {
        println!("with a receive posted, {:.2}% of the work gets done", left as f64 / 1e4);
    }
    job.shutdown()
}
