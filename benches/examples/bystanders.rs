//! What idle peers cost: `nemra run -n 128 target/release/examples/bystanders`.
//!
//! Every rank exchanges a message with every other. Then ranks 0 and 1 measure their 8-byte latency while the rest
//! sleep. With `NEMRA_NODE` different for the rest, the idle peers are TCP connections.

use std::time::Instant;

use nemra::{Group, Max};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, getppid};

const BATCHES: usize = 41;
const ROUND_TRIPS: u32 = 20_000;

fn resident_shared_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("procfs");
    let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).expect("the kernel reports it");
    line.trim_end_matches("kB").trim().parse().expect("a number")
}

/// The launcher binds nobody when ranks outnumber CPUs.
fn bind_to_launchers_cpu(index: usize) {
    let allowed = sched_getaffinity(getppid()).expect("the launcher's CPUs");
    let mut one = CpuSet::new();
    one.set((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).nth(index).expect("two CPUs")).unwrap();
    sched_setaffinity(Pid::this(), &one).expect("binding");
}

fn median_latency_us(world: &Group<'_>) -> nemra::Result<f64> {
    let (peer, mut word, mut batches) = (1 - world.rank(), [0u64], Vec::new());
    for _ in 0..BATCHES {
        let start = Instant::now();
        for _ in 0..ROUND_TRIPS {
            if peer == 1 {
                world.send(peer, 0, &word)?;
            }
            world.recv(peer, 0, &mut word)?;
            if peer == 0 {
                world.send(peer, 0, &word)?;
            }
        }
        batches.push(start.elapsed() / ROUND_TRIPS / 2);
    }
    batches.sort();
    Ok(batches[BATCHES / 2].as_secs_f64() * 1e6)
}

fn main() -> nemra::Result<()> {
    let job = nemra::init()?;
    let (world, rank, size) = (job.world(), job.rank(), job.size());
    for step in 1..size {
        world.send_recv((rank + step) % size, 1, &[0u8; 1024], (rank + size - step) % size, 1, &mut [0u8; 1024])?;
    }
    let mut resident = [resident_shared_kib()];
    world.allreduce(&mut resident, Max)?;
    if rank < 2 {
        bind_to_launchers_cpu(rank);
        let latency = median_latency_us(&world)?;
        if rank == 0 {
            println!("{size} ranks: {latency:.3} us; at most {} KiB of shared memory resident in a rank", resident[0]);
        }
    }
    world.barrier()
}
