"""For `python -m mpi4py.futures`: the other ranks work for the first."""

from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor


def square(number):
    return number * number, MPI.COMM_WORLD.rank


if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        squares, workers = zip(*pool.map(square, range(100)), strict=True)
    assert list(squares) == [number * number for number in range(100)]
    assert 0 not in workers
    print("passed on", MPI.Get_library_version()[:5])
