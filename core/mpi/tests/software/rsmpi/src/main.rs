//! A program on the `mpi` crate.

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};

fn main() {
    let universe = mpi::initialize().expect("it starts once");
    let world = universe.world();
    let (rank, size, mut sum) = (world.rank(), world.size(), 0);
    let sent = vec![rank; 100_000];
    mpi::request::scope(|scope| {
        let send = world.process_at_rank((rank + 1) % size).immediate_send(scope, &sent[..]);
        assert_eq!(world.any_process().receive_vec::<i32>().0, vec![(rank + size - 1) % size; 100_000]);
        send.wait();
    });
    world.duplicate().all_reduce_into(&rank, &mut sum, SystemOperation::sum());
    assert_eq!(sum, size * (size - 1) / 2);
    println!("passed on {}", mpi::environment::library_version().expect("it is text"));
}
