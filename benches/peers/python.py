"""An 8-byte ping-pong on mpi4py, with a buffer and with a pickled object. It prints rows as the C programs do."""

from collections.abc import Callable
from statistics import median

from mpi4py import MPI

BATCHES, ROUNDS = 15, 5000
world, data = MPI.COMM_WORLD, bytearray(8)
rank, peer = world.rank, 1 - world.rank


def buffers() -> None:
    for _ in range(ROUNDS):
        if rank == 0:
            world.Send(data, peer)
        world.Recv(data, peer)
        if rank == 1:
            world.Send(data, peer)


def objects() -> None:
    for number in range(ROUNDS):
        if rank == 0:
            world.send(number, peer)
        assert world.recv(source=peer) == number
        if rank == 1:
            world.send(number, peer)


def microseconds(batch: Callable[[], None]) -> float:
    world.Barrier()
    began = MPI.Wtime()
    batch()
    return (MPI.Wtime() - began) * 1e6 / ROUNDS / 2


rows = [
    f"lat_{batch.__name__},{median(microseconds(batch) for _ in range(BATCHES)):.4g},us" for batch in (buffers, objects)
]
if rank == 0:
    print(f"# {MPI.Get_library_version().splitlines()[0].partition(',')[0]}", *rows, sep="\n")
