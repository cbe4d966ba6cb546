/* What the programs share: choosing rows, and timing them.
 *
 * Rank 0 prints "name,value,unit,before,after" for each batch; the last two are a cache line's trip around it.
 * Arguments, if any, are name prefixes that select rows.
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "placement.h"

#define WORLD MPI_COMM_WORLD
enum { BATCHES = 9, ARENA_BYTES = 32 << 20 };
static const double BATCH_SECONDS = 0.01;

static int rank, ranks, selector_count;
static char **selectors;
static unsigned char *outgoing, *incoming;

/* Runs `rounds` rounds of one workload; `size` is bytes, elements or depth. */
typedef void (*workload)(int size, long rounds);

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s fails its check\n", rank, what);
    MPI_Abort(WORLD, 3);
}

static void *allocate(size_t bytes) {
    void *memory;
    if (!getenv("ALLOC_MEM")) return aligned_alloc(4096, bytes);
    MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
    return memory;
}

static void start(int argc, char **argv, int thread_level) {
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int provided, length;
    MPI_Init_thread(&argc, &argv, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    selectors = argv + 1;
    selector_count = argc - 1;
    outgoing = allocate(ARENA_BYTES);
    incoming = allocate(ARENA_BYTES);
    require(ranks >= 2 && outgoing && incoming, "start-up with two ranks or more");
    require(provided >= thread_level, "the thread level");
    placement_init();
    MPI_Get_library_version(library, &length);
    if (rank == 0) printf("# %.*s\n", (int)strcspn(library, ",\n"), library);
}

static int selected(const char *name) {
    for (int i = 0; i < selector_count; i++)
        if (strncmp(name, selectors[i], strlen(selectors[i])) == 0) return 1;
    return selector_count == 0;
}

static double slowest_rank_seconds(workload run, int size, long rounds) {
    MPI_Barrier(WORLD);
    double began = MPI_Wtime();
    run(size, rounds);
    double mine = MPI_Wtime() - began, slowest;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return slowest;
}

/* A round does `work`: operations where the unit is "us", and else millions of what the unit counts. */
static void row(const char *name, workload run, int size, double work, const char *unit) {
    if (!selected(name)) return;
    memset(outgoing, 0, ARENA_BYTES);
    memset(incoming, 0, ARENA_BYTES);
    long rounds = 1;
    /* This is also the warm-up. Twice in a row, so that one preempted batch does not settle the length. */
    while (slowest_rank_seconds(run, size, rounds) < BATCH_SECONDS || slowest_rank_seconds(run, size, rounds) < BATCH_SECONDS)
        rounds *= 2;
    for (int batch = 0; batch < BATCHES; batch++) {
        double before = line_trip(rank), seconds = slowest_rank_seconds(run, size, rounds) / rounds, after = line_trip(rank);
        double value = strcmp(unit, "us") ? work / seconds : seconds * 1e6 / work;
        if (rank == 0) printf("%s,%.4g,%s,%.0f,%.0f\n", name, value, unit, before, after);
    }
    fflush(stdout);
}
