/* Keeps a measurement to one placement of two ranks, where a hypervisor moves their CPUs between chiplets.
 *
 * LINE_TRIP holds "LEAST MOST FILE": a range in nanoseconds, and a file of zeros through which the ranks time the trip
 * of a cache line. Without it, any placement will do.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long *travelling_line;
static double least_trip, most_trip;

static void placement_init(void) {
    const char *wish = getenv("LINE_TRIP");
    int path_at = 0;
    if (!wish) return;
    sscanf(wish, "%lf %lf %n", &least_trip, &most_trip, &path_at);
    travelling_line = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, open(wish + path_at, O_RDWR), 0);
    if (travelling_line != MAP_FAILED) return;
    perror("LINE_TRIP");
    MPI_Abort(MPI_COMM_WORLD, 2);
}

static void pass_line(int rank, int round_trips) {
    static long passes;
    for (int i = 0; i < round_trips; i++) {
        passes += 2;
        if (rank == 0) atomic_store_explicit(travelling_line, passes - 1, memory_order_release);
        while (atomic_load_explicit(travelling_line, memory_order_acquire) < passes - rank) {}
        if (rank == 1) atomic_store_explicit(travelling_line, passes, memory_order_release);
    }
}

/* Both ranks call it, and get the same answer. */
static int is_placed(int rank) {
    if (!travelling_line) return 1;
    pass_line(rank, 10);
    double start = MPI_Wtime();
    pass_line(rank, 100);
    double trip = (MPI_Wtime() - start) * 1e9 / 200;
    MPI_Bcast(&trip, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return least_trip <= trip && trip < most_trip;
}

/* A CPU that has slept may wake somewhere else. Returns whether the ranks had to wait. */
static int await_placement(int rank) {
    int naps = 0;
    while (!is_placed(rank)) usleep(naps++ % 2 == rank ? 5000 : 200);
    return naps > 0;
}
