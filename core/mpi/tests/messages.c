/* Sends, receives, requests, errors and threads. */
#include <pthread.h>

#include "check.h"

static int out[2 * LONG], in[2 * LONG];

static void a_status_describes_its_message(void) {
    MPI_Status status;
    int values[3] = {rank, 1, 2}, got[5];
    MPI_Sendrecv(values, 3, MPI_INT, next, 7, got, 5, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 7 && got[0] == previous);
    CHECK(count_of(&status, MPI_INT) == 3 && count_of(&status, MPI_DOUBLE) == MPI_UNDEFINED);
    MPI_Count huge = (5LL << 32) + 3, back;
    MPI_Status_set_elements_x(&status, MPI_BYTE, huge);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Get_elements_x(&status, MPI_BYTE, &back);
    CHECK(back == huge);
#ifndef MPI_ABI
    CHECK(status.count_lo == 3 && status.count_hi_and_cancelled == 11);
#endif
    MPI_Sendrecv_replace(values, 3, MPI_INT, next, 0, previous, 0, WORLD, IGNORE);
    CHECK(values[0] == previous);
}

static void the_null_rank_answers_at_once(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && count_of(&status, MPI_INT) == 0);
    MPI_Recv_init(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, &status);
    CHECK(request != MPI_REQUEST_NULL && count_of(&status, MPI_INT) == 0);
    MPI_Request_free(&request);
}

static void every_wait_and_test_completes_each_request_once(void) {
    EACH(way, 7) {
        MPI_Request requests[5] = {[4] = MPI_REQUEST_NULL};
        int done = 0, flag, index, indices[5], count;
        EACH(i, 2) in[i] = -1, out[i] = way + i, MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &requests[i]);
        MPI_Isend(&out[0], 1, MPI_INT, next, 0, WORLD, &requests[2]);
        MPI_Issend(&out[1], 1, MPI_INT, next, 1, WORLD, &requests[3]);
        while (done < 4) switch (way) {
            case 0: MPI_Waitall(5, requests, MPI_STATUSES_IGNORE), done = 4; break;
            case 1: MPI_Testall(5, requests, &flag, MPI_STATUSES_IGNORE), done = 4 * flag; break;
            case 2: MPI_Waitany(5, requests, &index, IGNORE), done++; break;
            case 3: MPI_Testany(5, requests, &index, &flag, IGNORE), done += flag; break;
            case 4: MPI_Waitsome(5, requests, &count, indices, MPI_STATUSES_IGNORE), done += count; break;
            case 5: MPI_Testsome(5, requests, &count, indices, MPI_STATUSES_IGNORE), done += count; break;
            case 6: MPI_Test(&requests[done], &flag, IGNORE), done += flag; break;
        }
        EACH(i, 5) CHECK(requests[i] == MPI_REQUEST_NULL);
        MPI_Waitany(5, requests, &index, IGNORE);
        MPI_Testsome(5, requests, &count, indices, MPI_STATUSES_IGNORE);
        CHECK(done == 4 && in[0] == way && in[1] == way + 1 && index == MPI_UNDEFINED && count == MPI_UNDEFINED);
    }
}

static void persistent_requests_read_their_buffer_at_each_start(void) {
    MPI_Datatype spaced = spaced_int();
    MPI_Request requests[2];
    MPI_Send_init(out, LONG, spaced, next, 0, WORLD, &requests[0]);
    MPI_Recv_init(in, LONG, spaced, previous, 0, WORLD, &requests[1]);
    MPI_Type_free(&spaced);
    EACH(round, 3) {
        int flag = 0;
        EACH(i, 2 * LONG) out[i] = i + round, in[i] = -1;
        MPI_Startall(2, requests);
        while (!flag) MPI_Request_get_status(requests[1], &flag, IGNORE);
        EACH(i, 2 * LONG) CHECK(in[i] == (i % 2 ? -1 : i + round));
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    EACH(i, 2) MPI_Request_free(&requests[i]);
}

static void operations_outlive_their_request_datatype_and_communicator(void) {
    MPI_Datatype spaced = spaced_int();
    MPI_Request send, receive;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    EACH(i, 2 * LONG) out[i] = i, in[i] = -1;
    MPI_Irecv(in, LONG, spaced, MPI_ANY_SOURCE, 0, comm, &receive);
    MPI_Isend(out, LONG, spaced, next, 0, comm, &send);
    MPI_Request_free(&send), MPI_Type_free(&spaced), MPI_Comm_free(&comm);
    MPI_Wait(&receive, IGNORE);
    EACH(i, 2 * LONG) CHECK(in[i] == (i % 2 ? -1 : i));
}

static void an_unmatched_receive_can_be_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Irecv(in, 1, MPI_INT, previous, 99, WORLD, &request);
    MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static void buffered_sends_are_local_and_a_matched_probe_takes_its_message(void) {
    int room = 2 * (LONG * sizeof(int) + MPI_BSEND_OVERHEAD), detached_room;
    void *buffer = malloc(room), *detached;
    MPI_Message message;
    MPI_Status status;
    MPI_Buffer_attach(buffer, room);
    EACH(i, 2) out[0] = i, MPI_Bsend(out, LONG - i, MPI_INT, next, 3, WORLD);
    MPI_Mprobe(previous, 3, WORLD, &message, &status);
    CHECK(count_of(&status, MPI_INT) == LONG);
    MPI_Probe(previous, MPI_ANY_TAG, WORLD, &status);
    MPI_Recv(in, LONG, MPI_INT, previous, 3, WORLD, IGNORE);
    CHECK(count_of(&status, MPI_INT) == LONG - 1 && in[0] == 1);
    MPI_Mrecv(in, LONG, MPI_INT, &message, IGNORE);
    MPI_Buffer_detach(&detached, &detached_room);
    CHECK(in[0] == 0 && message == MPI_MESSAGE_NULL && detached == buffer && detached_room == room);
    free(buffer);
}

static int heard;
static void hear(MPI_Comm *comm, int *code, ...) { (void)comm, heard = class_of(*code); }

static void wrong_arguments_give_their_class(void) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Errhandler handler;
    MPI_Datatype uncommitted;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int length;
    MPI_Comm_create_errhandler(hear, &handler), MPI_Comm_set_errhandler(WORLD, handler), MPI_Errhandler_free(&handler);
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    MPI_Error_string(MPI_Send(out, 1, MPI_INT, size, 0, WORLD), text, &length);
    CHECK(heard == MPI_ERR_RANK && strstr(text, "MPI_Send") && (!on_nemra || strstr(text, "`dest`")));
    FAILS(MPI_ERR_COUNT, MPI_Send(out, -1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_TAG, MPI_Send(out, 1, MPI_INT, 0, -5, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(out, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(out, 1, uncommitted, 0, 0, WORLD));
    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(out, 1, MPI_INT, size, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_BAND, WORLD));
    FAILS(MPI_ERR_ARG, MPI_Comm_rank(WORLD, NULL));
    MPI_Isend(out, 2, MPI_INT, next, 0, WORLD, &requests[0]);
    MPI_Irecv(in, 1, MPI_INT, previous, 0, WORLD, &requests[1]);
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    FAILS(MPI_ERR_TRUNCATE, statuses[1].MPI_ERROR);
    MPI_Type_free(&uncommitted), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void *post_and_exit(void *requests) {
    MPI_Irecv(in, LONG, MPI_INT, previous, 0, WORLD, (MPI_Request *)requests);
    MPI_Barrier(WORLD);
    MPI_Isend(out, LONG, MPI_INT, next, 0, WORLD, (MPI_Request *)requests + 1);
    return NULL;
}

static void a_thread_finishes_what_an_exited_one_began(void) {
    EACH(round, 4) {
        MPI_Request requests[2];
        pthread_t thread;
        out[LONG - 1] = round;
        CHECK(pthread_create(&thread, NULL, post_and_exit, requests) == 0 && pthread_join(thread, NULL) == 0);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(in[LONG - 1] == round);
    }
}

static int waits;
int MPI_Wait(MPI_Request *request, MPI_Status *status) { return waits++, PMPI_Wait(request, status); }

static void a_profiler_sees_only_the_programs_calls(void) {
    MPI_Request request;
    waits = 0;
    MPI_Sendrecv(out, LONG, MPI_INT, next, 0, in, LONG, MPI_INT, previous, 0, WORLD, IGNORE);
    MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, IGNORE);
    CHECK(waits == 1 && request == MPI_REQUEST_NULL);
}

static void an_inactive_request_has_an_empty_status(void) {
    MPI_Request request;
    MPI_Status status = {.MPI_ERROR = 77};
    MPI_Recv_init(in, 1, MPI_INT, previous, 0, WORLD, &request), MPI_Wait(&request, &status);
    CHECK(status.MPI_SOURCE == MPI_ANY_SOURCE && (!on_nemra || status.MPI_ERROR == MPI_SUCCESS));
    MPI_Request_free(&request);
}

static void a_cancelled_send_ends_without_a_receive_and_never_arrives(void) {
    /* MPICH waits for ever. */
    if (!on_nemra) return;
    EACH(synchronous, 2) {
        MPI_Request request;
        MPI_Status status;
        int cancelled, found;
        if (synchronous) MPI_Issend(out, 1, MPI_INT, next, 55, WORLD, &request);
        else MPI_Isend(out, 2 * LONG, MPI_INT, next, 55, WORLD, &request);
        MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &cancelled);
        MPI_Barrier(WORLD), MPI_Iprobe(previous, 55, WORLD, &found, IGNORE), MPI_Barrier(WORLD);
        CHECK(cancelled && !found);
    }
}

static void a_send_that_has_been_received_is_not_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Isend(out, 2 * LONG, MPI_INT, next, 56, WORLD, &request);
    MPI_Recv(in, 2 * LONG, MPI_INT, previous, 56, WORLD, IGNORE), MPI_Barrier(WORLD);
    MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled);
}

/* It runs last, so that the other ranks finalize meanwhile. */
static void a_rank_that_finalizes_fails_nobody(void) {
    MPI_Request request;
    int found;
    if (rank != 0) return;
    MPI_Irecv(in, 1, MPI_INT, 1, 99, WORLD, &request);
    for (double end = MPI_Wtime() + 0.3; MPI_Wtime() < end;) CHECK(MPI_Iprobe(1, 98, WORLD, &found, IGNORE) == MPI_SUCCESS);
    CHECK(MPI_Cancel(&request) == MPI_SUCCESS && MPI_Wait(&request, IGNORE) == MPI_SUCCESS);
}

static void a_long_list_gives_each_request_once(void) {
    enum { COUNT = 300 };
    MPI_Request requests[COUNT];
    int values[COUNT], seen[COUNT] = {0}, index;
    EACH(tag, COUNT) MPI_Irecv(&values[tag], 1, MPI_INT, previous, tag, WORLD, &requests[tag]);
    MPI_Barrier(WORLD);
    /* In two halves, so that the second search has to go round the end of the list. */
    EACH(half, 2) {
        EACH(i, COUNT / 2) {
            int tag = COUNT - 1 - (half * COUNT / 2 + i) * 7 % COUNT;
            MPI_Send(&tag, 1, MPI_INT, next, tag, WORLD);
        }
        EACH(i, COUNT / 2) {
            MPI_Waitany(COUNT, requests, &index, IGNORE);
            CHECK(values[index] == index && !seen[index]++);
        }
    }
    MPI_Waitany(COUNT, requests, &index, IGNORE);
    CHECK(index == MPI_UNDEFINED);
}

static void a_burst_that_overflows_the_cache_arrives_whole_at_any_alignment(void) {
    enum { MESSAGES = 7, BYTES = 3000001 };
    MPI_Request requests[MESSAGES];
    if (rank > 1 || size > 2) return;
    unsigned char *data = malloc(MESSAGES * BYTES);
    EACH(at, MESSAGES * BYTES) data[at] = rank == 0 ? 1 + at % 251 : 0;
    EACH(i, MESSAGES) {
        if (rank == 0) MPI_Isend(data + i * BYTES, BYTES, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        else MPI_Irecv(data + i * BYTES, BYTES, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    }
    EACH(i, MESSAGES) MPI_Wait(&requests[i], IGNORE);
    EACH(at, MESSAGES * BYTES) CHECK(data[at] == 1 + at % 251);
    free(data);
}

MAIN(MPI_THREAD_SERIALIZED, a_status_describes_its_message, the_null_rank_answers_at_once,
     every_wait_and_test_completes_each_request_once, persistent_requests_read_their_buffer_at_each_start,
     operations_outlive_their_request_datatype_and_communicator, an_unmatched_receive_can_be_cancelled,
     buffered_sends_are_local_and_a_matched_probe_takes_its_message, wrong_arguments_give_their_class,
     a_thread_finishes_what_an_exited_one_began, a_profiler_sees_only_the_programs_calls,
     an_inactive_request_has_an_empty_status, a_cancelled_send_ends_without_a_receive_and_never_arrives,
     a_long_list_gives_each_request_once, a_burst_that_overflows_the_cache_arrives_whole_at_any_alignment,
     a_send_that_has_been_received_is_not_cancelled, a_rank_that_finalizes_fails_nobody)
