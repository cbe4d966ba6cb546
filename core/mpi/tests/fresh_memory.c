/* Receives messages of every protocol into uninitialised memory, and branches on them. It runs under memory checkers. */
#include "check.h"

static void received_data_is_initialised(void) {
    for (int count = 1; count <= 1 << 20; count *= 16) {
        int *sent = malloc(count * sizeof(int)), *got = malloc(count * sizeof(int));
        EACH(i, count) sent[i] = i;
        if (rank == 0) MPI_Send(sent, count, MPI_INT, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(got, count, MPI_INT, 0, 0, WORLD, IGNORE);
        if (rank == 1) EACH(i, count) CHECK(got[i] == i);
        free(sent), free(got);
    }
}

MAIN(MPI_THREAD_SINGLE, received_data_is_initialised)
