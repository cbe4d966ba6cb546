/* The nanoseconds that a rank takes to send 8 bytes to itself and receive them, in the quickest of many batches. */
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 200, ROUNDS = 10000 };

int main(void) {
    double value = 1, best = 1;
    MPI_Init(NULL, NULL);
    for (int batch = 0; batch < BATCHES; batch++) {
        double began = MPI_Wtime();
        for (int round = 0; round < ROUNDS; round++) {
            MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
            MPI_Recv(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        double took = MPI_Wtime() - began;
        if (took < best) best = took;
    }
    printf("%.1f\n", best * 1e9 / ROUNDS);
    return MPI_Finalize();
}
