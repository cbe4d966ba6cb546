"""h5py writes columns of a plain and of a compressed cube collectively, and reads them back."""

import h5py
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
cube = numpy.arange(40 * 30 * 12 * world.size, dtype="f8").reshape(40, 30, -1)
mine = numpy.s_[:, :, 12 * world.rank : 12 * world.rank + 12]
kinds = {"plain": {}, "compressed": {"chunks": (10, 10, 8), "compression": "gzip"}}

with h5py.File("cube.h5", "w", driver="mpio", comm=world) as file:
    for name, options in kinds.items():
        data = file.create_dataset(name, cube.shape, cube.dtype, **options)
        with data.collective:
            data[mine] = cube[mine]
with h5py.File("cube.h5", "r", driver="mpio", comm=world) as file:
    for data in file.values():
        with data.collective:
            assert (data[mine] == cube[mine]).all()
with h5py.File("cube.h5", "r", locking=False) as alone:
    assert all((alone[name][...] == cube).all() for name in kinds)
print("passed on", MPI.Get_library_version()[:5])
