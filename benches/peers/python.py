"""An 8-byte ping-pong on mpi4py, with a buffer and with a pickled object. It prints rows as the C programs do."""

from collections.abc import Callable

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


# The zeros say that the placement is not known.
rows = [f"lat_{run.__name__},{microseconds(run):.4g},us,0,0" for run in (buffers, objects) for _ in range(BATCHES)]
if rank == 0:
    print(f"# {MPI.Get_library_version().splitlines()[0].partition(',')[0]}", *rows, sep="\n")
