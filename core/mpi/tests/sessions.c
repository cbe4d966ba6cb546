/* Sessions beside the world, threads, and a last session that an exit handler finalises. */
#include <pthread.h>

#include "check.h"

static MPI_Session session;
static MPI_Comm peers[2], selves[2];

static void finalize_session(void) { MPI_Session_finalize(&session); }

static void *start_session(void *nothing) { return MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), nothing; }

static void the_main_thread_is_the_one_that_started_the_world(void) {
    int is_main;
    CHECK(MPI_Is_thread_main(&is_main) == MPI_SUCCESS && is_main);
}

static void *join_often(void *argument) {
    int own = *(int *)argument, heard;
    EACH(i, 200) {
        MPI_Comm both;
        MPI_Intercomm_create(selves[own], 0, peers[own], 1 - rank, 5, &both);
        MPI_Sendrecv(&own, 1, MPI_INT, 0, 0, &heard, 1, MPI_INT, 0, 0, both, IGNORE), MPI_Comm_free(&both);
        CHECK(heard == own);
    }
    return NULL;
}

static void threads_join_the_same_sides_with_the_same_tag_beside_a_wildcard(void) {
    pthread_t threads[2];
    MPI_Request wildcard;
    EACH(i, 2) MPI_Comm_dup(WORLD, &peers[i]), MPI_Comm_dup(MPI_COMM_SELF, &selves[i]);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, peers[0], &wildcard);
    static int numbers[] = {0, 1};
    EACH(i, 2) pthread_create(&threads[i], NULL, join_often, &numbers[i]);
    EACH(i, 2) pthread_join(threads[i], NULL);
    MPI_Cancel(&wildcard), MPI_Wait(&wildcard, IGNORE);
}

/* It takes two ranks. */
int main(void) {
    pthread_t first;
    atexit(finalize_session);
    pthread_create(&first, NULL, start_session, NULL), pthread_join(first, NULL);
    void (*const tests[])(void) = {the_main_thread_is_the_one_that_started_the_world,
                                   threads_join_the_same_sides_with_the_same_tag_beside_a_wildcard, NULL};
    return run(MPI_THREAD_MULTIPLE, tests);
}
