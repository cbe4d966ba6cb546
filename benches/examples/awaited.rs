//! An 8-byte ping-pong between two ranks: blocking, and awaited in a task on tokio.
//!
//! The forms take turns, so that each ratio is of two batches in the same placement of the CPUs.

use std::time::Instant;

use nemra::Result;
use nemra::shared::Group;

const BATCHES: usize = 41;
const ROUNDS: u64 = 5000;

fn blocking(world: &Group) -> Result<()> {
    let peer = 1 - world.rank();
    for round in 0..ROUNDS {
        if peer == 1 {
            world.send_one(peer, 0, round)?;
        }
        assert_eq!(world.recv_one::<u64>(peer, 0)?.0, round);
        if peer == 0 {
            world.send_one(peer, 0, round)?;
        }
    }
    Ok(())
}

async fn awaited(world: &Group) -> Result<()> {
    let (peer, mut word) = (1 - world.rank(), vec![0]);
    for round in 0..ROUNDS {
        if peer == 1 {
            word[0] = round;
            word = world.isend(peer, 0, word)?.await?;
        }
        word = world.irecv(peer, 0, word)?.await?.0;
        assert_eq!(word, [round]);
        if peer == 0 {
            word = world.isend(peer, 0, word)?.await?;
        }
    }
    Ok(())
}

async fn compare(world: Group) -> Result<Vec<[f64; 2]>> {
    let mut times = Vec::new();
    for _ in 0..BATCHES {
        let start = Instant::now();
        blocking(&world)?;
        let middle = Instant::now();
        awaited(&world).await?;
        times.push([middle - start, middle.elapsed()].map(|time| time.as_secs_f64() * 1e6 / (2 * ROUNDS) as f64));
    }
    Ok(times)
}

#[tokio::main]
async fn main() -> Result<()> {
    let job = nemra::shared::init()?;
    assert_eq!(job.size(), 2, "it needs two ranks");
    let mut times = tokio::spawn(compare(job.world())).await.expect("the task does not panic")?;
    times.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [blocking, awaited] = times[BATCHES / 2];
    if job.rank() == 0 {
        println!(
            "{}: blocking {blocking:.3} us, awaited {awaited:.3} us, ratio {:.2}",
            job.route(1)?,
            awaited / blocking
        );
    }
    job.shutdown()
}
