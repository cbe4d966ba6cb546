/* No transfer of data with gaps takes much memory, nor does a long epoch. It takes two ranks, and a length in MB. */
#include "check.h"
#include "memory.h"

enum { MOST_EXTRA_KIB = 8 << 10, BLOCK = 7, STRIDE = 8 };

static long blocks;
static double *first, *second;
static MPI_Datatype block;
static MPI_Win win;

static void measure(const char *name, void (*transfer)(void)) {
    long before = reset_peak_kib();
    MPI_Barrier(WORLD), transfer(), MPI_Barrier(WORLD);
    long extra = kib("VmHWM") - before;
    fprintf(stderr, "rank %d: %s took %ld KiB\n", rank, name, extra);
    /* A reduction's schedule has steps for each piece, which take under a fiftieth of the data. */
    long schedule = strcmp(name, "allreduce") == 0 ? blocks * BLOCK * sizeof(double) / 50 >> 10 : 0;
    CHECK(extra <= MOST_EXTRA_KIB + schedule);
}

static void exchange(void) { MPI_Sendrecv(first, blocks, block, next, 0, second, blocks, block, previous, 0, WORLD, IGNORE); }
static void from_plain(void) { MPI_Sendrecv(first, blocks * BLOCK, MPI_DOUBLE, next, 0, second, blocks, block, previous, 0, WORLD, IGNORE); }
static void broadcast(void) { MPI_Bcast(first, blocks, block, 0, WORLD); }
static void allgather(void) { MPI_Allgather(first, blocks / 2, block, second, blocks / 2, block, WORLD); }
static void transpose(void) { MPI_Alltoall(MPI_IN_PLACE, 0, block, first, blocks / 2, block, WORLD); }
static void allreduce(void) { MPI_Allreduce(first, second, blocks, block, MPI_SUM, WORLD); }
static void put(void) { MPI_Put(first, blocks, block, next, 0, blocks, block, win), MPI_Win_fence(0, win); }
static void get(void) { MPI_Get(first, blocks, block, next, 0, blocks, block, win), MPI_Win_fence(0, win); }

static void read_atomically(void) {
    MPI_Get_accumulate(NULL, 0, block, first, blocks, block, next, 0, blocks, block, MPI_NO_OP, win), MPI_Win_fence(0, win);
}

static void swap_by_address(void) {
    MPI_Aint addresses[2];
    MPI_Datatype halves[2];
    int count = blocks / 2;
    EACH(i, 2) {
        MPI_Get_address(first + i * STRIDE * count, &addresses[i]);
        MPI_Type_create_hindexed(1, &count, &addresses[i], block, &halves[i]), MPI_Type_commit(&halves[i]);
    }
    MPI_Get_accumulate(MPI_BOTTOM, 1, halves[0], MPI_BOTTOM, 1, halves[1], next, 0, count, block, MPI_REPLACE, win);
    MPI_Win_fence(0, win), MPI_Type_free(&halves[0]), MPI_Type_free(&halves[1]);
}

static void long_epoch(void) {
    EACH(i, 500000) {
        MPI_Get(first + i, 1, MPI_DOUBLE, next, i, 1, MPI_DOUBLE, win);
        MPI_Accumulate(first + 500000 + i, 1, MPI_DOUBLE, next, 500000 + i, 1, MPI_DOUBLE, MPI_SUM, win);
    }
    MPI_Win_fence(0, win);
}

static void transfers_take_little_memory(void) {
    size_t bytes = blocks * STRIDE * sizeof(double);
    MPI_Datatype bare;
    /* Not zero, which the compiler would leave to the kernel. */
    first = memset(malloc(bytes), 1, bytes), second = memset(malloc(bytes), 1, bytes);
    MPI_Type_contiguous(BLOCK, MPI_DOUBLE, &bare), MPI_Type_create_resized(bare, 0, STRIDE * sizeof(double), &block);
    MPI_Type_commit(&block);
    MPI_Win_create(second, bytes, sizeof(double), MPI_INFO_NULL, WORLD, &win), MPI_Win_fence(0, win);
#define MEASURE(transfer) measure(#transfer, transfer)
    MEASURE(exchange), MEASURE(from_plain), MEASURE(broadcast), MEASURE(allgather), MEASURE(transpose), MEASURE(allreduce);
    MEASURE(put), MEASURE(get), MEASURE(read_atomically), MEASURE(swap_by_address), MEASURE(long_epoch);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    blocks = (argc > 1 ? atol(argv[1]) : 100) * 1000000 / (BLOCK * sizeof(double));
    return run(MPI_THREAD_SINGLE, (void (*const[])(void)){transfers_take_little_memory, NULL});
}
