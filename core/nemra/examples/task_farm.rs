//! Counts primes on a farm of workers, with tokio and serde: `nemra run -n 4 target/release/examples/task_farm`.
//!
//! Rank 0 has a task for each worker, which hands out the next range whenever its worker has answered.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use nemra::shared::Group;
use serde::{Deserialize, Serialize};

const ORDER: u32 = 0;
const REPORT: u32 = 1;
const LIMIT: u64 = 1_000_000;
const CHUNK: u64 = 25_000;

#[derive(Serialize, Deserialize)]
enum Order {
    Search(Range<u64>),
    Stop,
}

#[derive(Serialize, Deserialize)]
struct Report {
    primes: usize,
    greatest: Option<u64>,
}

type Ranges = Arc<Mutex<Vec<Range<u64>>>>;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let job = nemra::shared::init()?;
    let world = job.world();
    // Every rank works, so the farm also runs alone.
    let worker = tokio::spawn(work(world.clone()));
    if world.rank() == 0 {
        let ranges = Vec::from_iter((0..LIMIT / CHUNK).map(|chunk| chunk * CHUNK..(chunk + 1) * CHUNK));
        let ranges = Arc::new(Mutex::new(ranges));
        let foremen = (0..world.size()).map(|rank| tokio::spawn(supply(world.clone(), rank, ranges.clone())));
        let mut reports = Vec::new();
        for foreman in Vec::from_iter(foremen) {
            reports.extend(foreman.await??);
        }
        let primes: usize = reports.iter().map(|report| report.primes).sum();
        let greatest = reports.iter().filter_map(|report| report.greatest).max().unwrap_or(0);
        println!("there are {primes} primes below {LIMIT}, up to {greatest}");
    }
    worker.await??;
    Ok(job.shutdown()?)
}

async fn supply(world: Group, worker: usize, ranges: Ranges) -> nemra::Result<Vec<Report>> {
    let mut reports = Vec::new();
    let next = || ranges.lock().expect("no holder panics").pop();
    while let Some(range) = next() {
        world.isend_value(worker, ORDER, &Order::Search(range))?.await?;
        reports.push(world.irecv_value(worker, REPORT).await?.0);
    }
    world.isend_value(worker, ORDER, &Order::Stop)?.await?;
    Ok(reports)
}

async fn work(world: Group) -> nemra::Result<()> {
    while let (Order::Search(range), _) = world.irecv_value(0, ORDER).await? {
        let report = tokio::task::spawn_blocking(|| search(range)).await.expect("the search does not panic");
        world.isend_value(0, REPORT, &report)?.await?;
    }
    Ok(())
}

fn search(range: Range<u64>) -> Report {
    let is_prime = |&number: &u64| number > 1 && (2..=number.isqrt()).all(|divisor| number % divisor != 0);
    let primes = Vec::from_iter(range.filter(is_prime));
    Report { primes: primes.len(), greatest: primes.last().copied() }
}
