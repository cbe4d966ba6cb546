/* Remote memory, in windows of the library's memory and of the program's. */
#include <complex.h>

#include "check.h"

static int *memory;
static MPI_Win win;

static void fences_order_puts_and_gets(void) {
    MPI_Datatype spaced = spaced_int();
    int values[2] = {rank, 7}, got[4] = {-1, -1, -1, -1};
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(values, 2, MPI_INT, next, 4, 2, spaced, win), MPI_Put(values, 2, MPI_INT, MPI_PROC_NULL, 0, 2, MPI_INT, win);
    MPI_Accumulate(&values[1], 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(memory[4] == previous && memory[5] == 0 && memory[6] == 7 && memory[1] == (rank ? 0 : 7 * size));
    MPI_Get(got, 2, spaced, next, 4, 2, spaced, win);
    MPI_Type_free(&spaced), MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(got[0] == rank && got[1] == -1 && got[2] == 7);
}

static void locks_exclude_and_atomics_count(void) {
    int value, one = 1, zero = 0, mine = rank + 1, winners;
    MPI_Request request;
    EACH(round, 10) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Rget(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win, &request), MPI_Wait(&request, IGNORE);
        value++, MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win), MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
    MPI_Fetch_and_op(&one, &value, MPI_INT, 0, 0, MPI_SUM, win), MPI_Win_flush(0, win);
    MPI_Compare_and_swap(&mine, &zero, &value, MPI_INT, 0, 2, win), MPI_Win_flush_all(win);
    value = value == 0, MPI_Allreduce(&value, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Get_accumulate(NULL, 0, MPI_INT, &value, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_NO_OP, win), MPI_Win_unlock_all(win);
    CHECK(value == 11 * size && winners == 1);
}

static void a_target_waits_for_its_origins(void) {
    MPI_Group all, origin, target;
    MPI_Win_get_group(win, &all), MPI_Group_incl(all, 1, &previous, &origin), MPI_Group_incl(all, 1, &next, &target);
    MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
    MPI_Put(&next, 1, MPI_INT, next, 7, 1, MPI_INT, win);
    MPI_Win_complete(win), MPI_Win_wait(win);
    CHECK(memory[7] == rank);
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
}

static void misuse_is_an_error(void) {
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_lock(0, 0, 0, win) != MPI_SUCCESS);
    /* The standard leaves open which of these a library notices, and how it classes them. */
    if (!on_nemra) return;
    FAILS(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, 0, 0, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
    MPI_Win_fence(0, win), MPI_Win_lock_all(0, win);
    FAILS(MPI_ERR_RMA_RANGE, MPI_Put(&rank, 1, MPI_INT, 0, 8, 1, MPI_INT, win));
    MPI_Win_unlock_all(win);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
}

static void check_and_free(void) {
    memset(memory, 0, 32), MPI_Barrier(WORLD);
    fences_order_puts_and_gets(), MPI_Barrier(WORLD);
    locks_exclude_and_atomics_count(), MPI_Barrier(WORLD);
    a_target_waits_for_its_origins(), misuse_is_an_error(), MPI_Win_free(&win);
}

static void both_kinds_of_window_work(void) {
    MPI_Win_allocate(32, 4, MPI_INFO_NULL, WORLD, &memory, &win), check_and_free();
    MPI_Alloc_mem(32, MPI_INFO_NULL, &memory);
    MPI_Win_create(memory, 32, 4, MPI_INFO_NULL, WORLD, &win), check_and_free(), MPI_Free_mem(memory);
}

static void a_shared_window_is_contiguous(void) {
    int members, mine, unit, *first;
    MPI_Aint bytes;
    MPI_Comm node;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &members), MPI_Comm_rank(node, &mine);
    MPI_Win_allocate_shared(4, 4, MPI_INFO_NULL, node, &memory, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &first);
    MPI_Win_fence(0, win), *memory = mine + 1, MPI_Win_fence(0, win);
    EACH(i, members) CHECK(bytes == 4 && first[i] == i + 1);
    MPI_Win_free(&win), MPI_Comm_free(&node);
}

static void an_unlock_completes_a_get_with_gaps_and_an_empty_accumulate(void) {
    /* MPICH over UCX misplaces a window whose base is less aligned. */
    _Alignas(64) int own[2] = {5, 6}, got[4] = {0};
    MPI_Datatype spaced = spaced_int(), empty;
    MPI_Request request;
    MPI_Type_indexed(0, own, own, MPI_INT, &empty), MPI_Type_commit(&empty);
    MPI_Win_create(own, sizeof own, 4, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    if (on_nemra) CHECK(MPI_Accumulate(got, 1, empty, next, 0, 1, empty, MPI_SUM, win) == MPI_SUCCESS);
    MPI_Rget(got, 2, spaced, next, 0, 2, MPI_INT, win, &request);
    MPI_Win_unlock(next, win);
    CHECK(got[0] == 5 && got[2] == 6);
    MPI_Wait(&request, IGNORE), MPI_Win_free(&win), MPI_Type_free(&spaced), MPI_Type_free(&empty);
}

static void a_freed_receive_with_gaps_has_its_data_after_a_fence_or_a_new_communicator(void) {
    /* With two ranks, the call's own messages follow the one that is sent here. */
    if (!on_nemra || size != 2) return;
    MPI_Datatype spaced = spaced_int();
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, WORLD, &memory, &win);
    EACH(way, 2) {
        int sent[2] = {5, 6}, got[4] = {0};
        MPI_Request request;
        MPI_Comm comm;
        if (rank == 0) MPI_Irecv(got, 2, spaced, 1, 0, WORLD, &request), MPI_Request_free(&request);
        MPI_Win_fence(0, win);
        if (rank == 1) MPI_Send(sent, 2, MPI_INT, 0, 0, WORLD);
        if (way == 0) MPI_Win_fence(0, win);
        else MPI_Comm_dup(WORLD, &comm), MPI_Comm_free(&comm);
        CHECK(rank == 1 || (got[0] == 5 && got[2] == 6));
    }
    MPI_Win_free(&win), MPI_Type_free(&spaced);
}

static void a_local_flush_completes_accesses_with_requests(void) {
    static int got[LONG], sent[LONG];
    MPI_Request requests[2];
    MPI_Win_allocate(2 * sizeof got, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win);
    EACH(i, LONG) memory[i] = sent[i] = i + 1;
    MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
    MPI_Rget(got, LONG, MPI_INT, next, 0, LONG, MPI_INT, win, &requests[0]);
    MPI_Rput(sent, LONG, MPI_INT, next, LONG, LONG, MPI_INT, win, &requests[1]);
    MPI_Win_flush_local(next, win);
    /* MPICH 4.0 now and then returns from that flush too early. */
    if (!on_nemra) EACH(i, 2) MPI_Wait(&requests[i], IGNORE);
    EACH(i, LONG) CHECK(got[i] == i + 1), sent[i] = 0;
    EACH(i, 2) MPI_Wait(&requests[i], IGNORE);
    MPI_Win_unlock_all(win), MPI_Barrier(WORLD);
    EACH(i, LONG) CHECK(memory[LONG + i] == i + 1);
    MPI_Win_free(&win);
}

static void wide_and_misaligned_elements_are_never_torn(void) {
    /* The last two cross a cache line. */
    const MPI_Aint offsets[] = {0, 56, 125};
    MPI_Win_allocate(256, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    memset(memory, 0, 256), MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
    EACH(round, on_nemra ? 3000 : 0) {
        double complex step = 1 + I, seen;
        long one = 1, count;
        MPI_Op op = round % 4 ? MPI_SUM : MPI_NO_OP;
        MPI_Fetch_and_op(&step, &seen, MPI_C_DOUBLE_COMPLEX, 0, offsets[round % 3], op, win);
        MPI_Fetch_and_op(&one, &count, MPI_LONG, 0, 189, MPI_SUM, win), MPI_Win_flush(0, win);
        CHECK(creal(seen) == cimag(seen));
    }
    MPI_Win_unlock_all(win), MPI_Barrier(WORLD);
    long total;
    memcpy(&total, (char *)memory + 189, sizeof total);
    CHECK(rank != 0 || !on_nemra || total == 3000 * size);
    MPI_Win_free(&win);
}

static void polling_ones_own_part_serves_the_others(void) {
    _Alignas(64) int flag = 0, one = 1, seen = 0;
    MPI_Win_create(&flag, sizeof flag, 4, MPI_INFO_NULL, WORLD, &win), MPI_Win_lock_all(0, win);
    if (rank == 1) MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_REPLACE, win), MPI_Win_flush(0, win);
    while (rank == 0 && !seen) MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, 0, MPI_NO_OP, win), MPI_Win_flush(0, win);
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
}

static void hints_are_reported_and_an_empty_part_has_no_address(void) {
    char value[8];
    int flag;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "no_locks", "true");
    MPI_Win_allocate(rank ? 3 : 0, 1, info, WORLD, &memory, &win), MPI_Info_free(&info);
    MPI_Win_get_info(win, &info), MPI_Info_get(info, "no_locks", 7, value, &flag), MPI_Info_free(&info);
    CHECK(flag && strcmp(value, "true") == 0 && (!on_nemra || (memory == NULL) == (rank == 0)));
    MPI_Win_free(&win);
}

static void a_window_that_cannot_be_freed_reports_to_its_own_handler(void) {
    if (!on_nemra) return;
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, WORLD, &memory, &win), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
}

MAIN(MPI_THREAD_SINGLE, both_kinds_of_window_work, a_shared_window_is_contiguous,
     an_unlock_completes_a_get_with_gaps_and_an_empty_accumulate,
     a_freed_receive_with_gaps_has_its_data_after_a_fence_or_a_new_communicator,
     a_local_flush_completes_accesses_with_requests, wide_and_misaligned_elements_are_never_torn,
     polling_ones_own_part_serves_the_others, hints_are_reported_and_an_empty_part_has_no_address,
     a_window_that_cannot_be_freed_reports_to_its_own_handler)
