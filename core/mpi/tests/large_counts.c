/* Messages, sums and files of more elements than an int can count. Two ranks take 5 GB of memory, and 3 GB of disk. */
#include "check.h"

static const MPI_Count MANY = (1LL << 31) + 4099;
static unsigned char *bytes;

static void mark(int value) { bytes[0] = bytes[MANY / 2] = bytes[MANY - 1] = value; }
static int is_marked(int value) { return bytes[0] == value && bytes[MANY / 2] == value && bytes[MANY - 1] == value; }

static void messages(void) {
    MPI_Status status;
    MPI_Count count;
    CHECK(size == 2 && (bytes = calloc(MANY, 1)));
    mark(rank + 1);
    if (rank == 0) MPI_Send_c(bytes, MANY, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv_c(bytes, MANY, MPI_BYTE, 0, 0, WORLD, &status), MPI_Get_count_c(&status, MPI_BYTE, &count), CHECK(count == MANY);
    CHECK(is_marked(1));
}

static void collectives(void) {
    MPI_Allreduce_c(MPI_IN_PLACE, bytes, MANY, MPI_UNSIGNED_CHAR, MPI_SUM, WORLD);
    CHECK(is_marked(2));
    mark(rank + 3), MPI_Bcast_c(bytes, MANY, MPI_BYTE, 1, WORLD);
    CHECK(is_marked(4));
}

static void files(void) {
    MPI_File file;
    MPI_File_open(WORLD, "large", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    mark(rank + 5);
    CHECK(MPI_File_write_at_all_c(file, 0, bytes, rank == 0 ? MANY : 0, MPI_BYTE, IGNORE) == MPI_SUCCESS);
    CHECK(MPI_File_read_at_c(file, 0, bytes, MANY, MPI_BYTE, IGNORE) == MPI_SUCCESS && is_marked(5));
    MPI_File_close(&file);
}

MAIN(MPI_THREAD_SINGLE, messages, collectives, files)
