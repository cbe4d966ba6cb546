/* Files: every form of access against a plain model, shared pointers, atomic mode and external32. */
#include "check.h"

enum { CELLS = 30000, FORMS = 5, UNTOUCHED = -1 };

static MPI_File open_new(MPI_Info info) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(WORLD, "scratch", mode, info, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

static void publish(MPI_File file) { MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file); }

static void view_ints(MPI_File file, MPI_Datatype filetype) { MPI_File_set_view(file, 0, MPI_INT, filetype, "native", MPI_INFO_NULL); }

#define ACCESS(verb, form, file, buffer, count, type, status) do {                                         \
    MPI_Request request;                                                                                   \
    if (form == 0) MPI_File_##verb##_at(file, 0, buffer, count, type, status);                             \
    if (form == 1) MPI_File_##verb##_at_all(file, 0, buffer, count, type, status);                         \
    if (form == 2) MPI_File_i##verb(file, buffer, count, type, &request), MPI_Wait(&request, status);      \
    if (form == 3) MPI_File_i##verb##_all(file, buffer, count, type, &request), MPI_Wait(&request, status); \
    if (form == 4) MPI_File_##verb##_all_begin(file, buffer, count, type), MPI_File_##verb##_all_end(file, buffer, status); \
} while (0)

/* Each stretch of the file goes to a random rank, or to none. */
static void random_views_with_holes(void) {
    static int owners[CELLS], places[CELLS], values[2 * CELLS], whole[CELLS];
    MPI_Datatype spaced = spaced_int(), view;
    MPI_Status status;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "cb_buffer_size", "16384");
    EACH(seed, 2 * FORMS) {
        int count = 0, longest = seed % 2 ? 3 : 700;
        srand(seed);
        for (int cell = 0, left = 0, owner; cell < CELLS; cell++, left--) {
            if (left == 0) left = 1 + rand() % longest, owner = rand() % (size + 1);
            if ((owners[cell] = owner) == rank) values[2 * count] = cell, places[count++] = cell;
            whole[cell] = UNTOUCHED;
        }
        MPI_File file = open_new(info);
        if (rank == 0) MPI_File_write_at(file, 0, whole, CELLS, MPI_INT, IGNORE);
        publish(file);
        MPI_Type_create_indexed_block(count, 1, places, MPI_INT, &view), MPI_Type_commit(&view);
        view_ints(file, view);
        ACCESS(write, seed / 2, file, values, count, spaced, &status);
        CHECK(!on_nemra || count_of(&status, MPI_INT) == count);
        publish(file), view_ints(file, MPI_INT);
        MPI_File_read_at_all(file, 0, whole, CELLS, MPI_INT, IGNORE);
        EACH(cell, CELLS) CHECK(whole[cell] == (owners[cell] < size ? cell : UNTOUCHED));

        memset(values, 0, sizeof values), view_ints(file, view);
        ACCESS(read, seed / 2, file, values, count, spaced, &status);
        EACH(i, count) CHECK(values[2 * i] == places[i] && values[2 * i + 1] == 0);
        MPI_Type_free(&view), MPI_File_close(&file);
    }
    MPI_Type_free(&spaced), MPI_Info_free(&info);
}

static void the_shared_pointer_gives_each_write_its_own_place(void) {
    enum { WRITES = 50 };
    int all[MAX_RANKS * (WRITES + 1) + 1], seen[MAX_RANKS] = {0};
    MPI_Status status;
    MPI_File file = open_new(MPI_INFO_NULL);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE), MPI_Barrier(WORLD);
    EACH(i, WRITES) MPI_File_write_shared(file, &rank, 1, MPI_INT, IGNORE);
    publish(file);
    MPI_File_read_at(file, 0, all, sizeof all / sizeof *all, MPI_INT, &status);
    CHECK(count_of(&status, MPI_INT) == size * (WRITES + 1));
    EACH(i, size * (WRITES + 1)) CHECK(i >= size || all[i] == i), seen[all[i]]++;
    EACH(i, size) CHECK(seen[i] == WRITES + 1);
    MPI_File_close(&file);
}

static void in_atomic_mode_no_read_sees_half_a_write(void) {
    int values[200];
    MPI_Datatype spaced = spaced_int();
    MPI_File file = open_new(MPI_INFO_NULL);
    view_ints(file, spaced), MPI_File_set_atomicity(file, 1);
    EACH(round, 30) {
        EACH(i, 200) values[i] = round * size + rank;
        MPI_File_write_at(file, 0, values, 200, MPI_INT, IGNORE), MPI_File_read_at(file, 0, values, 200, MPI_INT, IGNORE);
        EACH(i, 200) CHECK(values[i] == values[0]);
    }
    MPI_File_close(&file), MPI_Type_free(&spaced);
}

static void external32_is_big_endian(void) {
    int value = 0x01020300 + rank;
    unsigned char bytes[4];
    MPI_File file = open_new(MPI_INFO_NULL);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL);
    MPI_File_write_at_all(file, rank, &value, 1, MPI_INT, IGNORE), publish(file);
    MPI_File_read_at_all(file, next, &value, 1, MPI_INT, IGNORE), view_ints(file, MPI_INT);
    MPI_File_read_at(file, next, bytes, 4, MPI_BYTE, IGNORE);
    CHECK(value == 0x01020300 + next && memcmp(bytes, (unsigned char[]){1, 2, 3, next}, 4) == 0);
    MPI_File_close(&file);
}

MAIN(MPI_THREAD_SINGLE, random_views_with_holes, the_shared_pointer_gives_each_write_its_own_place,
     in_atomic_mode_no_read_sees_half_a_write, external32_is_big_endian)
