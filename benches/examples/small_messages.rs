//! Sends and receives as many 8-byte messages as its argument says, for `count-instructions`.
//!
//! The rank is its own peer. That takes the same ring and code as any local peer, but no time is spent waiting.

use std::hint::black_box;

fn main() -> nemra::Result<()> {
    let count: u64 = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("a number of messages");
    let job = nemra::init()?;
    let (world, mut heard) = (job.world(), [0u8; 8]);
    for message in 0..count {
        world.send(black_box(0), black_box(1), black_box(&message.to_ne_bytes()[..]))?;
        world.recv(black_box(0), black_box(1), black_box(&mut heard[..]))?;
        assert_eq!(heard, message.to_ne_bytes());
    }
    Ok(())
}
