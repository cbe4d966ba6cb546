//! Passes a token round all ranks: `nemra run -n 4 target/release/examples/ring`.

const TOKEN: u32 = 0;
const LAPS: u64 = 1000;

fn main() -> nemra::Result<()> {
    let job = nemra::init()?;
    let world = job.world();
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    let mut hops = [0u64];
    for _ in 0..LAPS {
        if rank != 0 {
            world.recv(previous, TOKEN, &mut hops)?;
        }
        world.send(next, TOKEN, &[hops[0] + 1])?;
        if rank == 0 {
            world.recv(previous, TOKEN, &mut hops)?;
        }
    }
    if rank == 0 {
        assert_eq!(hops[0], LAPS * size as u64);
        println!("the token made {} hops round {size} ranks; rank {next} is reached by {}", hops[0], job.route(next)?);
    }
    Ok(())
}
