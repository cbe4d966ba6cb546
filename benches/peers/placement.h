/* Tells where two ranks run, since a hypervisor may move their CPUs between chiplets.
 *
 * LINE_FILE names a file of zeros, through which they time the trip of a cache line.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static atomic_long *travelling_line;

static void placement_init(void) {
    const char *path = getenv("LINE_FILE");
    if (!path) return;
    travelling_line = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    if (travelling_line != MAP_FAILED) return;
    perror("LINE_FILE");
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

/* In nanoseconds, or 0 without the file. Both ranks call it. */
static double line_trip(int rank) {
    if (!travelling_line) return 0;
    pass_line(rank, 10);
    double start = MPI_Wtime();
    pass_line(rank, 100);
    return (MPI_Wtime() - start) * 1e9 / 200;
}
