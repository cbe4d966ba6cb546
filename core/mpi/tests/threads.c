/* MPI_THREAD_MULTIPLE. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 50 };

static MPI_Comm comms[THREADS];
static pthread_mutex_t programs_lock = PTHREAD_MUTEX_INITIALIZER;

static void *call(void *work) {
    void **pair = work;
    ((void (*)(int))pair[0])((int)(long)pair[1]);
    return NULL;
}

/* Each thread has the communicator with its number. */
static void in_threads(void (*work)(int)) {
    pthread_t threads[THREADS];
    void *pairs[THREADS][2];
    EACH(t, THREADS) MPI_Comm_dup(WORLD, &comms[t]);
    EACH(t, THREADS) {
        pairs[t][0] = (void *)work, pairs[t][1] = (void *)(long)t;
        CHECK(pthread_create(&threads[t], NULL, call, pairs[t]) == 0);
    }
    EACH(t, THREADS) CHECK(pthread_join(threads[t], NULL) == 0);
    EACH(t, THREADS) MPI_Comm_free(&comms[t]);
}

#define TEST(name) \
    static void name##_in(int t); \
    static void name(void) { in_threads(name##_in); } \
    static void name##_in(int t)

TEST(long_messages_with_gaps_cross_on_one_communicator) {
    int *out = malloc(2 * LONG * sizeof(int)), *in = malloc(LONG * sizeof(int));
    EACH(round, 5) {
        MPI_Datatype spaced = spaced_int();
        EACH(i, LONG) out[2 * i] = i + t + round;
        MPI_Sendrecv(out, LONG, spaced, next, t, in, LONG, MPI_INT, previous, t, WORLD, IGNORE);
        EACH(i, LONG) CHECK(in[i] == i + t + round);
        MPI_Type_free(&spaced);
    }
    free(out), free(in);
}

TEST(communicators_are_made_at_once) {
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    EACH(round, ROUNDS) {
        MPI_Comm made;
        int sum;
        if (round % 3 == 0) MPI_Comm_dup(comms[t], &made);
        else if (round % 3 == 1) MPI_Comm_split(comms[t], 0, -rank, &made);
        else MPI_Comm_create_group(WORLD, all, t, &made);
        MPI_Allreduce(&t, &sum, 1, MPI_INT, MPI_SUM, made);
        CHECK(sum == t * size);
        MPI_Comm_free(&made);
    }
    MPI_Group_free(&all);
}

/* As mpi4py's callbacks do, it takes a lock that other threads hold while they call MPI. */
static void call_under_the_lock(void) {
    int bytes;
    pthread_mutex_lock(&programs_lock);
    MPI_Type_size(MPI_INT, &bytes);
    pthread_mutex_unlock(&programs_lock);
    CHECK(bytes == sizeof(int));
}

static void add(void *from, void *into, int *count, MPI_Datatype *datatype) {
    (void)datatype, call_under_the_lock();
    EACH(i, *count) ((int *)into)[i] += ((int *)from)[i];
}

static int meet_on_delete(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state, call_under_the_lock();
    return MPI_Barrier(*(MPI_Comm *)value);
}

static void note_error(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code, call_under_the_lock(); }

TEST(callbacks_may_call_mpi_and_wait_for_other_threads) {
    MPI_Op op;
    MPI_Errhandler handler;
    int key;
    /* MPICH calls them under its own lock. */
    if (!on_nemra) return;
    MPI_Op_create(add, 0, &op);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet_on_delete, &key, NULL);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comms[t], handler);
    EACH(round, ROUNDS) {
        int sums[2] = {t, t}, done = 0;
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, &sums[0], 1, MPI_INT, op, comms[t], &request);
        while (!done) MPI_Test(&request, &done, IGNORE), usleep(1);
        MPI_Allreduce(MPI_IN_PLACE, &sums[1], 1, MPI_INT, op, comms[t]);
        CHECK(sums[0] == t * size && sums[1] == t * size);
        MPI_Comm_set_attr(comms[t], key, &comms[t]);
        MPI_Comm_delete_attr(comms[t], key);
        FAILS(MPI_ERR_RANK, MPI_Send(NULL, 0, MPI_INT, size, 0, comms[t]));
        call_under_the_lock();
    }
    MPI_Op_free(&op), MPI_Comm_free_keyval(&key), MPI_Errhandler_free(&handler);
}

static MPI_Request awaited[2];

TEST(another_thread_may_cancel_a_wait) {
    int value = 0, index, cancelled = 0;
    MPI_Status status;
    MPI_Request own;
    if (t < 2) {
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[t], &own);
        __atomic_store_n(&awaited[t], own, __ATOMIC_SEQ_CST);
        if (t == 0) MPI_Wait(&own, &status);
        else MPI_Waitany(1, &own, &index, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
    } else if (t == 2) {
        EACH(i, 2) {
            while (!(own = __atomic_load_n(&awaited[i], __ATOMIC_SEQ_CST))) usleep(1000);
            usleep(50000), MPI_Cancel(&own);
        }
    }
}

TEST(a_thread_receives_what_another_sends_to_their_rank) {
    int value = 7;
    if (t == 0) MPI_Recv(&value, 1, MPI_INT, rank, 0, comms[0], IGNORE), CHECK(value == 1);
    if (t == 1) usleep(300000), MPI_Ssend(&t, 1, MPI_INT, rank, 0, comms[0]);
}

TEST(each_message_is_matched_by_one_thread) {
    (void)t;
    EACH(round, ROUNDS) {
        int data[ROUNDS] = {round};
        MPI_Message message;
        MPI_Status status;
        MPI_Request send;
        MPI_Issend(data, round + 1, MPI_INT, next, round, WORLD, &send);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        int heard[ROUNDS], count = count_of(&status, MPI_INT);
        MPI_Mrecv(heard, count, MPI_INT, &message, IGNORE);
        CHECK(count == status.MPI_TAG + 1 && heard[0] == status.MPI_TAG);
        MPI_Wait(&send, IGNORE);
    }
}

static int shared_key, deletions[THREADS * ROUNDS];

static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state, usleep(100);
    __atomic_add_fetch((int *)value, 1, __ATOMIC_SEQ_CST);
    return MPI_SUCCESS;
}

static void replace_the_attribute(int t) { EACH(round, ROUNDS) MPI_Comm_set_attr(WORLD, shared_key, &deletions[t * ROUNDS + round]); }

static void each_value_of_an_attribute_is_deleted_once(void) {
    if (!on_nemra) return;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &shared_key, NULL);
    in_threads(replace_the_attribute);
    MPI_Comm_delete_attr(WORLD, shared_key), MPI_Comm_free_keyval(&shared_key);
    EACH(i, THREADS * ROUNDS) CHECK(deletions[i] == 1);
}

TEST(a_forked_child_may_ask_whether_mpi_runs) {
    int flag, status;
    if (!on_nemra) return;
    EACH(round, ROUNDS) {
        if (t > 0) EACH(i, 2000) MPI_Iprobe(next, 0, comms[t], &flag, IGNORE);
        if (t > 0) continue;
        pid_t child = fork();
        if (child == 0) MPI_Finalized(&flag), _exit(flag);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}

static MPI_Win window;

static void get_with_gaps(int t) {
    MPI_Datatype spaced = spaced_int();
    EACH(round, ROUNDS) {
        int into[4] = {-1, -1, -1, -1}, one = 1, before;
        MPI_Get(into, 2, spaced, next, t, 2, MPI_INT, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT, next, THREADS + 1, MPI_SUM, window);
        round % 2 ? MPI_Win_flush(next, window) : MPI_Win_flush_local_all(window);
        CHECK(into[0] == t && into[1] == -1 && into[2] == t + 1 && before >= round);
    }
    MPI_Type_free(&spaced);
}

static void a_flush_completes_its_threads_accesses_whoever_else_flushes(void) {
    int memory[THREADS + 2] = {0, 1, 2, 3, 4, 0};
    MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    in_threads(get_with_gaps);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(memory[THREADS + 1] == THREADS * ROUNDS);
}

MAIN(MPI_THREAD_MULTIPLE, long_messages_with_gaps_cross_on_one_communicator, communicators_are_made_at_once,
     callbacks_may_call_mpi_and_wait_for_other_threads, another_thread_may_cancel_a_wait,
     a_thread_receives_what_another_sends_to_their_rank,
     each_value_of_an_attribute_is_deleted_once, a_forked_child_may_ask_whether_mpi_runs,
     each_message_is_matched_by_one_thread, a_flush_completes_its_threads_accesses_whoever_else_flushes)
