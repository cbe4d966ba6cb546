/* Collective writes and reads of a cube of doubles, of which each rank has a slab. The file is in the current folder, and
 * stays in the page cache.
 */
#include "harness.h"

enum { EDGE = 160 };

static MPI_File file;
static int count;

static void write_slab(int unused, long rounds) {
    (void)unused;
    for (long i = 0; i < rounds; i++) {
        ((double *)outgoing)[0] = ((double *)outgoing)[count - 1] = rank + 1;
        require(MPI_File_write_at_all(file, 0, outgoing, count, MPI_DOUBLE, MPI_STATUS_IGNORE) == MPI_SUCCESS, "a write");
    }
}

static void read_slab(int unused, long rounds) {
    (void)unused;
    double *values = (double *)incoming;
    for (long i = 0; i < rounds; i++) {
        values[0] = values[count - 1] = 0;
        MPI_File_read_at_all(file, 0, values, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
        require(values[0] == rank + 1 && values[count - 1] == rank + 1, "a read");
    }
}

static void slab_rows(const char *written, const char *read, int axis) {
    int sizes[3] = {EDGE, EDGE, EDGE}, part[3] = {EDGE, EDGE, EDGE}, corner[3] = {0};
    MPI_Datatype slab;
    part[axis] = EDGE / ranks, corner[axis] = rank * part[axis], count = part[axis] * EDGE * EDGE;
    MPI_Type_create_subarray(3, sizes, part, corner, MPI_ORDER_C, MPI_DOUBLE, &slab), MPI_Type_commit(&slab);
    MPI_File_set_view(file, 0, MPI_DOUBLE, slab, "native", MPI_INFO_NULL);
    write_slab(0, 1);
    row(written, write_slab, 0, 1e-6 * count * sizeof(double) * ranks, "MB/s");
    row(read, read_slab, 0, 1e-6 * count * sizeof(double) * ranks, "MB/s");
    MPI_Type_free(&slab);
}

int main(int argc, char **argv) {
    start(argc, argv, MPI_THREAD_SINGLE);
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    require(MPI_File_open(WORLD, "cube.scratch", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS, "making cube.scratch");
    slab_rows("write_whole", "read_whole", 0);
    slab_rows("write_planes", "read_planes", 1);
    slab_rows("write_rows", "read_rows", 2);
    MPI_File_close(&file);
    return MPI_Finalize();
}
