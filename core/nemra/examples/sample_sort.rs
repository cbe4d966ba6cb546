//! Sorts keys across all ranks, with rayon within each: `nemra run -n 4 target/release/examples/sample_sort`.
//!
//! The ranks agree on splitters from samples of their keys. Rayon's threads then each sort a bucket and send it, so the
//! first buckets travel while later ones are still being sorted.

use nemra::{ANY_SOURCE, Sum};
use rayon::prelude::*;

const KEYS: usize = 1_000_000;
const SAMPLES: usize = 64;
const BUCKET: u32 = 0;
const GREATEST: u32 = 1;

fn main() -> nemra::Result<()> {
    let job = nemra::shared::init()?;
    let world = job.world();
    let (rank, size) = (world.rank(), world.size());
    let keys: Vec<u64> = (0..KEYS).into_par_iter().map(|index| scramble(world.rank() * KEYS + index)).collect();

    let mut samples = vec![0; SAMPLES * size];
    world.allgather((&keys[..SAMPLES], &mut samples))?;
    samples.sort_unstable();
    let splitters = Vec::from_iter(samples.into_iter().step_by(SAMPLES).skip(1));

    let mut buckets = vec![Vec::new(); size];
    keys.iter().for_each(|&key| buckets[splitters.partition_point(|&splitter| splitter <= key)].push(key));
    // A blocking send could hold all of rayon's threads, before this rank has begun to receive.
    let send = |(owner, mut bucket): (usize, Vec<u64>)| {
        bucket.sort_unstable();
        world.isend(owner, BUCKET, bucket)
    };
    let sends = buckets.into_par_iter().enumerate().map(send).collect::<Result<Vec<_>, _>>()?;
    let mut own = Vec::new();
    for _ in 0..size {
        own.extend(world.recv_vec::<u64>(ANY_SOURCE, BUCKET)?.0);
    }
    // This sort merges the runs that it finds.
    own.par_sort();
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;

    if rank + 1 < size {
        world.send_one(rank + 1, GREATEST, own.last().copied().unwrap_or(0))?;
    }
    let before = if rank > 0 { world.recv_one(rank - 1, GREATEST)?.0 } else { 0 };
    assert!(own.is_sorted() && own.first().is_none_or(|&first| before <= first));
    let mut total = own.len();
    world.allreduce(&mut total, Sum)?;
    if rank == 0 {
        println!("{total} keys are sorted across {size} ranks");
    }
    job.shutdown()
}

fn scramble(index: usize) -> u64 {
    (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
