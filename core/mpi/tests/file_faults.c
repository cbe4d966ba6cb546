/* No write is lost in silence, and a collective one takes little memory. The folder `small` must be a disk of 1 MiB. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"
#include "memory.h"

enum { BLOCK = 1000, BLOCKS = 3000, BYTES = BLOCK * BLOCKS, MOST_EXTRA_KIB = 8 << 10 };

static char bytes[30 * BYTES];
static int has_quota_run_out, is_length_limited;

/* It takes the place of the C library's. A network file system may report a lost write only here. */
int close(int descriptor) {
    int is_file = lseek(descriptor, 0, SEEK_CUR) >= 0, result = syscall(SYS_close, descriptor);
    return has_quota_run_out && is_file ? (errno = EDQUOT, -1) : result;
}

/* So does this. A real limit would not do, since nemra raises that when its shared memory grows. */
ssize_t pwrite64(int descriptor, const void *from, size_t length, off64_t offset) {
    if (is_length_limited && offset > BYTES) return errno = EFBIG, -1;
    if (is_length_limited && offset + length > BYTES + 1) length = BYTES + 1 - offset;
    return syscall(SYS_pwrite64, descriptor, from, length, offset);
}

/* The ranks' blocks take turns. */
static MPI_File open_interleaved(const char *name) {
    MPI_File file;
    MPI_Datatype block, view;
    CHECK(MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_Type_contiguous(BLOCK, MPI_BYTE, &block), MPI_Type_create_resized(block, 0, BLOCK * size, &view), MPI_Type_commit(&view);
    CHECK(MPI_File_set_view(file, BLOCK * rank, MPI_BYTE, view, "native", MPI_INFO_NULL) == MPI_SUCCESS);
    MPI_Type_free(&block), MPI_Type_free(&view);
    return file;
}

static void discard(MPI_File file, const char *name) {
    MPI_File_close(&file);
    CHECK(rank != 0 || MPI_File_delete(name, MPI_INFO_NULL) == MPI_SUCCESS);
}

static void a_full_disk_fails_every_form_of_writing(void) {
    MPI_Request request;
    MPI_File file = open_interleaved("small/full");
    FAILS(MPI_ERR_NO_SPACE, MPI_File_write_at_all(file, 0, bytes, BYTES, MPI_BYTE, IGNORE));
    FAILS(MPI_ERR_NO_SPACE, MPI_File_write_at(file, 0, bytes, BYTES, MPI_BYTE, IGNORE));
    FAILS(MPI_ERR_NO_SPACE, MPI_File_write_ordered(file, bytes, BYTES, MPI_BYTE, IGNORE));
    FAILS(MPI_ERR_NO_SPACE, MPI_File_preallocate(file, BYTES));
    CHECK(MPI_File_iwrite(file, bytes, BYTES, MPI_BYTE, &request) == MPI_SUCCESS);
    FAILS(MPI_ERR_NO_SPACE, MPI_Wait(&request, IGNORE));
    discard(file, "small/full");
}

static void a_write_whose_request_was_freed_fails_the_close(void) {
    MPI_Request request;
    /* The second is short enough to have ended when it is freed. The first has filled the disk. */
    EACH(i, 2) {
        MPI_File file = open_interleaved(i ? "small/short" : "small/freed");
        if (rank == 1) {
            MPI_File_iwrite(file, bytes, i ? 50 * BLOCK : BYTES, MPI_BYTE, &request);
            CHECK(MPI_Request_free(&request) == MPI_SUCCESS && request == MPI_REQUEST_NULL);
        }
        FAILS(MPI_ERR_NO_SPACE, MPI_File_close(&file));
    }
}

static void a_view_with_no_room_for_the_data_refuses_it(void) {
    MPI_Datatype views[2];
    MPI_File file = open_interleaved("cramped");
    MPI_Type_contiguous(0, MPI_INT, &views[0]), MPI_Type_create_resized(MPI_INT, 0, 2, &views[1]);
    EACH(i, 2) {
        MPI_Type_commit(&views[i]), MPI_File_set_view(file, 0, MPI_BYTE, views[i], "native", MPI_INFO_NULL);
        FAILS(MPI_ERR_IO, MPI_File_write(file, bytes, 8, MPI_BYTE, IGNORE));
    }
    discard(file, "cramped");
}

static void a_conversion_that_fails_at_one_rank_fails_at_all(void) {
    long value = rank == 1 ? 1L << 40 : 1;
    MPI_File file = open_interleaved("converted");
    MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL);
    CHECK(MPI_File_write_at_all(file, rank, &value, 1, MPI_LONG, IGNORE) != MPI_SUCCESS);
    discard(file, "converted");
}

static void a_write_that_one_rank_cuts_short_fails_at_all(void) {
    MPI_File file = open_interleaved("short");
    is_length_limited = rank == 1;
    CHECK(MPI_File_write_all(file, bytes, BYTES, MPI_BYTE, IGNORE) != MPI_SUCCESS);
    is_length_limited = 0;
    discard(file, "short");
}

static void a_close_that_fails_at_one_rank_fails_at_all(void) {
    MPI_File file = open_interleaved("late");
    CHECK(MPI_File_write_all(file, bytes, BLOCK, MPI_BYTE, IGNORE) == MPI_SUCCESS);
    has_quota_run_out = rank == 1;
    FAILS(MPI_ERR_QUOTA, MPI_File_close(&file));
    has_quota_run_out = 0;
}

static void collective_access_takes_little_memory(void) {
    MPI_File file = open_interleaved("long");
    memset(bytes, 1, sizeof bytes);
    long before = reset_peak_kib();
    CHECK(MPI_File_write_at_all(file, 0, bytes, sizeof bytes, MPI_BYTE, IGNORE) == MPI_SUCCESS);
    CHECK(MPI_File_read_at_all(file, 0, bytes, sizeof bytes, MPI_BYTE, IGNORE) == MPI_SUCCESS);
    printf("rank %d took %ld KiB\n", rank, kib("VmHWM") - before);
    CHECK(kib("VmHWM") - before <= MOST_EXTRA_KIB);
    CHECK(MPI_File_set_size(file, 0) == MPI_SUCCESS);
    discard(file, "long");
}

MAIN(MPI_THREAD_SINGLE, a_full_disk_fails_every_form_of_writing, a_write_whose_request_was_freed_fails_the_close,
     a_view_with_no_room_for_the_data_refuses_it, a_conversion_that_fails_at_one_rank_fails_at_all,
     a_write_that_one_rank_cuts_short_fails_at_all, a_close_that_fails_at_one_rank_fails_at_all,
     collective_access_takes_little_memory)
