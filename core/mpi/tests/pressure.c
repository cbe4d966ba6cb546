/* What must hold when much is unexpected, and when a program has run for long. These are nemra's own promises. */
#include <unistd.h>

#include "check.h"

/* Together they pass the default of `unexpected_bytes`, and each is short enough to be sent eagerly. */
enum { FLOOD = 5000, FLOOD_BYTES = 16000 };

static char bytes[1 << 20];

static long resident_mib(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*s %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE) >> 20;
}

static int mappings(void) {
    int lines = 0;
    FILE *file = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(file)) != EOF;) lines += c == '\n';
    fclose(file);
    return lines;
}

static void freed_sends_give_their_copies_back(void) {
    MPI_Datatype spaced = spaced_int();
    MPI_Request request;
    long before = resident_mib();
    EACH(round, 400) {
        if (rank == 0) MPI_Isend(bytes, sizeof bytes / 8, spaced, 1, 0, WORLD, &request), MPI_Request_free(&request);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, IGNORE);
        if (rank == 1) MPI_Recv(bytes, sizeof bytes / 8, MPI_INT, 0, 0, WORLD, IGNORE), MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    }
    CHECK(resident_mib() - before < 50);
    MPI_Type_free(&spaced);
}

static void freed_keys_and_small_allocations_cost_nothing_lasting(void) {
    static void *memory[70000];
    long resident = resident_mib();
    int key, before = mappings();
    EACH(i, 1000000) MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL), MPI_Comm_free_keyval(&key);
    CHECK(resident_mib() - resident < 8);
    EACH(i, 70000) MPI_Alloc_mem(24, MPI_INFO_NULL, &memory[i]);
    CHECK(mappings() - before < 100);
    EACH(i, 70000) MPI_Free_mem(memory[i]);
}

static void a_deeply_nested_type_needs_no_deep_stack(void) {
    MPI_Datatype type = spaced_int(), outer;
    int sent[3] = {1, 0, 2}, got[2];
    EACH(depth, 200000) MPI_Type_create_hvector(1, 1, 0, type, &outer), MPI_Type_free(&type), type = outer;
    MPI_Type_commit(&type);
    MPI_Sendrecv(sent, 2, type, next, 0, got, 2, MPI_INT, previous, 0, WORLD, IGNORE);
    CHECK(got[0] == 1 && got[1] == 2);
    MPI_Type_free(&type);
}

static void an_allocation_that_is_too_large_is_an_error(void) {
    void *memory;
    MPI_Win win;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_NO_MEM, MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &memory));
    CHECK(MPI_Win_allocate(rank ? 8 : (MPI_Aint)1 << 60, 1, MPI_INFO_NULL, WORLD, &memory, &win) != MPI_SUCCESS);
    CHECK(win == MPI_WIN_NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void signals_and_tiny_sends_pass_a_flood(void) {
    static MPI_Request flood[FLOOD];
    int *memory, heard;
    MPI_Win win;
    MPI_Group all, origin, target;
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_get_group(win, &all), MPI_Group_incl(all, 1, &previous, &origin), MPI_Group_incl(all, 1, &next, &target);
    EACH(i, FLOOD) MPI_Isend(bytes, FLOOD_BYTES, MPI_CHAR, next, 1, WORLD, &flood[i]);
    MPI_Barrier(WORLD);
    EACH(round, 20) {
        MPI_Send(&round, 1, MPI_INT, next, 2, WORLD), MPI_Recv(&heard, 1, MPI_INT, previous, 2, WORLD, IGNORE);
        MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
        MPI_Put(&round, 1, MPI_INT, next, 0, 1, MPI_INT, win);
        MPI_Win_complete(win), MPI_Win_wait(win);
        CHECK(heard == round && *memory == round);
    }
    EACH(i, FLOOD) MPI_Recv(bytes + FLOOD_BYTES, FLOOD_BYTES, MPI_CHAR, previous, 1, WORLD, IGNORE);
    EACH(i, FLOOD) MPI_Wait(&flood[i], IGNORE);
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target), MPI_Win_free(&win);
}

MAIN(MPI_THREAD_SINGLE, freed_sends_give_their_copies_back, freed_keys_and_small_allocations_cost_nothing_lasting,
     a_deeply_nested_type_needs_no_deep_stack, an_allocation_that_is_too_large_is_an_error,
     signals_and_tiny_sends_pass_a_flood)
