"""PETSc solves Poisson's equation on a grid with MUMPS, which calls MPI from Fortran."""

from mpi4py import MPI
from petsc4py import PETSc

SIDE = 60
matrix = PETSc.Mat().createAIJ(SIDE * SIDE, nnz=5)
for row in range(*matrix.getOwnershipRange()):
    matrix[row, row] = 4
    for column in row - SIDE, row - 1, row + 1, row + SIDE:
        if 0 <= column < SIDE * SIDE and (column % SIDE == row % SIDE or column // SIDE == row // SIDE):
            matrix[row, column] = -1
matrix.assemble()
solution, right = matrix.createVecs()
expected = solution.duplicate()
expected.setRandom()
matrix.mult(expected, right)

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("preonly")
solver.getPC().setType("lu")
solver.getPC().setFactorSolverType("mumps")
solver.solve(right, solution)
assert (solution - expected).norm() < 1e-9 < expected.norm()
print("passed on", MPI.Get_library_version()[:5])
