/* The MPI workload of `count-instructions`, like `blocking` in examples/counted.rs. Usage: counted_mpi ROUNDS */
#include <mpi.h>
#include <stdlib.h>

enum { WARM_UP = 100, TAG = 1 };

static void exchange(long rounds) {
    for (long round = 0, heard; round < rounds; round++) {
        MPI_Send(&round, 1, MPI_LONG, 0, TAG, MPI_COMM_WORLD);
        MPI_Recv(&heard, 1, MPI_LONG, 0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (heard != round) abort();
    }
}

__attribute__((noinline)) void counted_part(long rounds) { exchange(rounds); }

int main(int count, char **arguments) {
    if (count != 2) return 2;
    MPI_Init(NULL, NULL);
    exchange(WARM_UP);
    counted_part(atol(arguments[1]));
    return MPI_Finalize();
}
