//! A hash table that is spread over all ranks' memory: `nemra run -n 4 target/release/examples/hash_table`.
//!
//! It counts words. A rank claims a bucket by compare-and-swap and counts by fetch-add, with no help from the
//! bucket's owner and no lock.

use nemra::{Group, Segment};

const BUCKETS_PER_RANK: usize = 1024;
/// A bucket is a key, which is 0 while it is free, and then a count.
const BUCKET: usize = 16;

struct Table<'job> {
    segment: Segment<'job>,
    ranks: usize,
}

impl<'job> Table<'job> {
    fn new(group: &Group<'job>) -> nemra::Result<Self> {
        Ok(Self { segment: group.segment(BUCKETS_PER_RANK * BUCKET)?, ranks: group.size() })
    }

    /// Adds to the count of a key other than 0, and returns the count before.
    fn add(&self, key: u64, amount: u64) -> nemra::Result<u64> {
        let buckets = self.ranks * BUCKETS_PER_RANK;
        let home = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        for bucket in (home..home + buckets).map(|bucket| bucket % buckets) {
            let (rank, offset) = (bucket / BUCKETS_PER_RANK, bucket % BUCKETS_PER_RANK * BUCKET);
            if [0, key].contains(&self.segment.compare_and_swap(rank, offset, 0, key)?) {
                return self.segment.fetch_add(rank, offset + 8, amount);
            }
        }
        panic!("the table is full");
    }
}

fn main() -> nemra::Result<()> {
    let job = nemra::init()?;
    let world = job.world();
    let table = Table::new(&world)?;

    for key in 1..=500 {
        table.add(key, key)?;
    }
    table.segment.fence()?;
    for key in 1..=500 {
        assert_eq!(table.add(key, 0)?, key * world.size() as u64);
    }
    if world.rank() == 0 {
        println!("{} ranks counted 500 keys; atomics: {:?}", world.size(), table.segment.atomics());
    }
    table.segment.free()
}
