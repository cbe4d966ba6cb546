"""Each thread swaps an array with its twin in the next rank, and all write what they got into one file."""

import sys
from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

THREADS, COUNT = 3, 20_000
world = MPI.COMM_WORLD
comms = [world.Dup() for _ in range(THREADS)]


def swap(thread):
    got, before = array("i", [0]) * COUNT, (world.rank - 1) % world.size
    sent = array("i", [10 * world.rank + thread]) * COUNT
    comms[thread].Sendrecv(sent, (world.rank + 1) % world.size, recvbuf=got, source=before)
    return got


assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
with ThreadPoolExecutor(THREADS) as pool:
    mine = sum(pool.map(swap, range(THREADS)), array("i"))

file = MPI.File.Open(world, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_WRONLY)
file.Set_view(4 * world.rank, MPI.INT, MPI.INT.Create_resized(0, 4 * world.size).Commit())
file.Write_all(mine)
file.Close()
with open(sys.argv[1], "rb") as written:
    rows = [[10 * ((rank - 1) % world.size) + thread for rank in range(world.size)] for thread in range(THREADS)]
    assert array("i", written.read()).tolist() == [value for row in rows for value in row * COUNT]
print("passed on", MPI.Get_library_version()[:5])
