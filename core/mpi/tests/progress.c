/* What goes on while rank 0 computes, on two ranks. It calls nothing until rank 1 has made a file. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static int data[2 * LONG], sums[LONG];
static pthread_t main_thread;

static void take_turns(void) {
    if (rank == 1) CHECK(fclose(fopen("rank-1-is-done", "w")) == 0);
    while (rank == 0 && unlink("rank-1-is-done") != 0) usleep(1000);
}

static void sends_receives_and_collectives_finish(void) {
    static char attached[sizeof data + MPI_BSEND_OVERHEAD];
    MPI_Datatype spaced = spaced_int();
    MPI_Request requests[3];
    EACH(i, LONG) sums[i] = 1, data[i] = i;
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Iallreduce(MPI_IN_PLACE, sums, LONG, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    if (rank == 0) {
        MPI_Bsend(data, LONG, MPI_INT, 1, 0, WORLD);
        MPI_Irecv(data, LONG, spaced, 1, 0, WORLD, &requests[1]);
        MPI_Request_free(&requests[1]);
        MPI_Irecv(NULL, 0, MPI_INT, 1, 1, WORLD, &requests[1]);
        take_turns();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        EACH(i, LONG) CHECK(data[2 * i] == i);
    } else {
        MPI_Recv(data, LONG, MPI_INT, 0, 0, WORLD, IGNORE);
        MPI_Wait(&requests[0], IGNORE);
        MPI_Ssend(data, LONG, MPI_INT, 0, 0, WORLD);
        usleep(100000);
        MPI_Ssend(NULL, 0, MPI_INT, 0, 1, WORLD);
        take_turns();
    }
    EACH(i, LONG) CHECK(sums[i] == 2);
    void *address;
    int bytes;
    MPI_Buffer_detach(&address, &bytes), MPI_Type_free(&spaced);
}

static void a_window_is_served(void) {
    MPI_Win window;
    int word = 0, seven = 7;
    MPI_Win_create(&word, sizeof word, sizeof word, MPI_INFO_NULL, WORLD, &window);
    if (rank == 1) {
        CHECK(system("sleep 0.3") == 0);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&seven, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    } else {
        CHECK(system("true") == 0);
    }
    take_turns();
    MPI_Win_free(&window);
    CHECK(word == (rank == 0 ? 7 : 0));
}

static void add_at_home(void *from, void *into, int *count, MPI_Datatype *datatype) {
    (void)datatype, CHECK(pthread_equal(pthread_self(), main_thread));
    EACH(i, *count) ((int *)into)[i] += ((int *)from)[i];
}

static void the_programs_operation_waits_for_its_thread(void) {
    MPI_Op op;
    MPI_Request request;
    main_thread = pthread_self();
    MPI_Op_create(add_at_home, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, sums, LONG, MPI_INT, op, WORLD, &request);
    usleep(200000);
    MPI_Wait(&request, IGNORE), MPI_Op_free(&op);
    EACH(i, LONG) CHECK(sums[i] == 4);
}

/* The argument is the level of threads, from 0 to 3. */
int main(int count, char **arguments) {
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
    return run(levels[atoi(arguments[count - 1])], (void (*const[])(void)){sends_receives_and_collectives_finish,
               a_window_is_served, the_programs_operation_waits_for_its_thread, NULL});
}
