/* What the tests of the standard's semantics share. They run on two or more ranks, and on MPICH too. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define CHECK(holds) ((holds) ? (void)0 : failed(__func__, __LINE__, #holds))
#define FAILS(class, call) CHECK(class_of(call) == (class))
#define EACH(i, n) for (int i = 0; i < (n); i++)

enum { MAX_RANKS = 8, LONG = 140000 };

static int rank, size, next, previous, on_nemra;

static inline void failed(const char *test, int line, const char *what) {
    fprintf(stderr, "rank %d: %s, line %d: %s\n", rank, test, line, what);
    MPI_Abort(WORLD, 1);
}

static inline int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype datatype) {
    int count;
    MPI_Get_count(status, datatype, &count);
    return count;
}

/* One int, followed by a gap of the same size. */
static inline MPI_Datatype spaced_int(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    return spaced;
}

/* Runs a list of tests that ends in NULL. */
static inline int run(int level, void (*const tests[])(void)) {
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int provided, length, finalized;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Get_library_version(library, &length);
    CHECK(provided >= level && size >= 2 && size <= MAX_RANKS);
    next = (rank + 1) % size, previous = (rank + size - 1) % size, on_nemra = strncmp(library, "nemra", 5) == 0;
    for (; *tests; tests++) MPI_Barrier(WORLD), (*tests)();
    MPI_Finalize();
    MPI_Finalized(&finalized);
    if (rank == 0) printf("passed on %.5s\n", library);
    return !finalized;
}

#define MAIN(level, ...) \
    int main(void) { return run(level, (void (*const[])(void)){__VA_ARGS__, NULL}); }
