/* Every collective, in each form, with and without gaps and MPI_IN_PLACE. */
#include <complex.h>

#include "check.h"

static int form, stride, in_place, out[4 * MAX_RANKS], in[4 * MAX_RANKS];
static MPI_Datatype type;
static MPI_Request request;
static MPI_Op add;

#define OUT(i) out[(i) * stride]
#define IN(i) in[(i) * stride]
#define CALL(name, nonblocking, ...) \
    do { \
        if (form == 0) MPI_##name(__VA_ARGS__); \
        if (form == 1) MPI_##nonblocking(__VA_ARGS__, &request); \
        if (form == 2) MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request); \
        if (form > 0) MPI_Wait(&request, IGNORE); \
        if (form == 2) MPI_Request_free(&request); \
        if (stride == 2) EACH(gap, 2 * MAX_RANKS) CHECK(in[2 * gap + 1] == -1); \
    } while (0)

/* Fills the input, and returns the send buffer. In place, the first `n` inputs move to `at` of the output. */
static void *source(int may, int n, int at) {
    EACH(i, 4 * MAX_RANKS) in[i] = -1;
    EACH(i, MAX_RANKS) OUT(i) = 100 * rank + i;
    if (!in_place || !may) return out;
    EACH(i, n) IN(at + i) = OUT(i);
    return MPI_IN_PLACE;
}

static void add_ints(void *left, void *right, int *n, MPI_Datatype *datatype) {
    MPI_Aint lb, extent;
    MPI_Type_get_extent(*datatype, &lb, &extent);
    EACH(i, *n) ((int *)right)[i * extent / 4] += ((int *)left)[i * extent / 4];
}

static void check_one_variant(void) {
    int root = size - 1, is_root = rank == root, ones[MAX_RANKS], back[MAX_RANKS], bytes[MAX_RANKS];
    int total = 50 * size * (size - 1);
    MPI_Op op = stride == 1 ? MPI_SUM : add;
    MPI_Datatype types[MAX_RANKS];
    EACH(i, size) ones[i] = 1, back[i] = root - i, bytes[i] = 4 * stride * i, types[i] = type;
    void *from = source(0, 0, 0);
    CALL(Barrier, Ibarrier, WORLD);
    CALL(Bcast, Ibcast, out, 2, type, root, WORLD);
    CHECK(OUT(1) == 100 * root + 1);
    from = source(is_root, 1, root);
    CALL(Gather, Igather, from, 1, type, in, 1, type, root, WORLD);
    EACH(i, size) CHECK(IN(i) == (is_root ? 100 * i : -1));
    from = source(is_root, 1, 0);
    CALL(Gatherv, Igatherv, from, 1, type, in, ones, back, type, root, WORLD);
    EACH(i, size) CHECK(IN(root - i) == (is_root ? 100 * i : -1));
    from = source(1, 1, rank);
    CALL(Allgather, Iallgather, from, 1, type, in, 1, type, WORLD);
    EACH(i, size) CHECK(IN(i) == 100 * i);
    from = source(1, 1, root - rank);
    CALL(Allgatherv, Iallgatherv, from, 1, type, in, ones, back, type, WORLD);
    EACH(i, size) CHECK(IN(root - i) == 100 * i);
    void *into = source(is_root, 0, 0) == out ? in : MPI_IN_PLACE;
    CALL(Scatter, Iscatter, out, 1, type, into, 1, type, root, WORLD);
    CHECK(IN(0) == (into == in ? 100 * root + rank : -1));
    CALL(Scatterv, Iscatterv, out, ones, back, type, into, 1, type, root, WORLD);
    CHECK(IN(0) == (into == in ? 101 * root - rank : -1));
    from = source(1, size, 0);
    CALL(Alltoall, Ialltoall, from, 1, type, in, 1, type, WORLD);
    EACH(i, size) CHECK(IN(i) == 100 * i + rank);
    from = source(1, size, 0);
    CALL(Alltoallv, Ialltoallv, from, ones, back, type, in, ones, back, type, WORLD);
    EACH(i, size) CHECK(IN(root - i) == 100 * i + root - rank);
    from = source(1, size, 0);
    CALL(Alltoallw, Ialltoallw, from, ones, bytes, types, in, ones, bytes, types, WORLD);
    EACH(i, size) CHECK(IN(i) == 100 * i + rank);
    from = source(is_root, 2, 0);
    CALL(Reduce, Ireduce, from, in, 2, type, op, root, WORLD);
    CHECK(IN(1) == (is_root ? total + size : -1));
    from = source(1, 2, 0);
    CALL(Allreduce, Iallreduce, from, in, 2, type, op, WORLD);
    CHECK(IN(0) == total && IN(1) == total + size);
    from = source(1, 2, 0);
    CALL(Scan, Iscan, from, in, 2, type, op, WORLD);
    CHECK(IN(1) == (50 * rank + 1) * (rank + 1));
    from = source(1, 2, 0);
    CALL(Exscan, Iexscan, from, in, 2, type, op, WORLD);
    CHECK(rank == 0 || IN(1) == (50 * (rank - 1) + 1) * rank);
    from = source(1, size, 0);
    CALL(Reduce_scatter_block, Ireduce_scatter_block, from, in, 1, type, op, WORLD);
    CHECK(IN(0) == total + size * rank);
    from = source(1, size, 0);
    CALL(Reduce_scatter, Ireduce_scatter, from, in, ones, type, op, WORLD);
    CHECK(IN(0) == total + size * rank);
}

static void all_variants_agree(void) {
    MPI_Datatype spaced = spaced_int();
    MPI_Op_create(add_ints, 1, &add);
    EACH(variant, 12) {
        form = variant % 3, in_place = variant / 3 % 2, stride = 1 + variant / 6, type = stride == 1 ? MPI_INT : spaced;
        check_one_variant();
    }
    MPI_Op_free(&add), MPI_Type_free(&spaced);
}

static void predefined_operations_cover_every_class_of_type(void) {
    struct { double value; int index; } pairs[2] = {{rank / 2, rank}, {-rank, rank}};
    long double precise = 1 + 0x1p-60L, negative = -rank;
    double complex turn = I, expected = 1;
    _Bool truth = 1;
    MPI_Allreduce(MPI_IN_PLACE, pairs, 2, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    CHECK(pairs[0].value == 0 && pairs[0].index == 0 && pairs[1].value == 1 - size && pairs[1].index == size - 1);
    MPI_Allreduce(MPI_IN_PLACE, &precise, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &negative, 1, MPI_LONG_DOUBLE, MPI_MIN, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &turn, 1, MPI_C_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &truth, 1, MPI_C_BOOL, MPI_LXOR, WORLD);
    EACH(i, size) expected *= I;
    CHECK(precise == size * (1 + 0x1p-60L) && negative == 1 - size && turn == expected && truth == size % 2);
    long double complex left = 1 + 2 * I, right = 3 + 4 * I;
    MPI_Reduce_local(&left, &right, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD);
    CHECK(right == -5 + 10 * I);
}

static void append_digits(void *left, void *right, int *n, MPI_Datatype *datatype) {
    CHECK(*datatype == MPI_INT);
    EACH(i, *n) {
        int head = ((int *)left)[i], *tail = (int *)right + i;
        for (int rest = *tail; rest; rest /= 10) head *= 10;
        *tail += head;
    }
}

static void an_operation_that_does_not_commute_keeps_rank_order(void) {
    int digit = rank + 1, number, expected = 0;
    MPI_Op append;
    MPI_Op_create(append_digits, 0, &append);
    MPI_Iallreduce(&digit, &number, 1, MPI_INT, append, WORLD, &request);
    MPI_Op_free(&append), MPI_Wait(&request, IGNORE);
    EACH(i, size) expected = 10 * expected + i + 1;
    CHECK(number == expected);
}

struct padded {
    double values[4096];
    int count;
};

static void keep_the_left(void *left, void *right, int *count, MPI_Datatype *datatype) {
    (void)datatype;
    memcpy(right, left, *count * sizeof(struct padded));
}

static void a_user_operation_may_copy_padding(void) {
    static struct padded mine[4], all[4];
    MPI_Datatype padded;
    MPI_Op op;
    MPI_Type_create_struct(2, (int[]){4096, 1}, (MPI_Aint[]){0, sizeof mine->values}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &padded);
    MPI_Type_commit(&padded), MPI_Op_create(keep_the_left, 0, &op);
    EACH(count, 4) {
        EACH(i, 4) mine[i].values[0] = rank + i + 0.1, mine[i].count = rank;
        MPI_Allreduce(mine, all, count + 1, padded, op, WORLD);
        EACH(i, count + 1) CHECK(all[i].values[0] == i + 0.1 && all[i].count == 0);
    }
    MPI_Op_free(&op), MPI_Type_free(&padded);
}

static void add_in_allocated_memory(void *left, void *right, int *count, MPI_Datatype *datatype) {
    int *sum;
    (void)count, (void)datatype;
    MPI_Alloc_mem(1 << 20, MPI_INFO_NULL, &sum);
    *sum = *(int *)left + *(int *)right, *(int *)right = *sum;
    MPI_Free_mem(sum);
}

static void a_user_operation_may_allocate(void) {
    int total = 1;
    MPI_Op op;
    MPI_Op_create(add_in_allocated_memory, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, op, WORLD), MPI_Op_free(&op);
    CHECK(total == size);
}

static void nothing_needs_no_datatype(void) {
    MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, next, 0, NULL, 0, MPI_DATATYPE_NULL, previous, 0, WORLD, IGNORE);
    if (on_nemra) MPI_Allreduce(MPI_IN_PLACE, NULL, 0, MPI_DOUBLE, MPI_BXOR, WORLD);
}

static void an_allgather_from_ones_own_block_works_in_place(void) {
    int values[MAX_RANKS];
    if (!on_nemra) return;
    values[rank] = rank + 1;
    MPI_Allgather(&values[rank], 1, MPI_INT, values, 1, MPI_INT, WORLD);
    EACH(i, size) CHECK(values[i] == i + 1);
}

static void mistakes_in_making_groups_and_windows_fail_at_every_member(void) {
    int values[2 * MAX_RANKS] = {0};
    MPI_Comm comm, made;
    MPI_Group all;
    MPI_Win win;
    if (!on_nemra) return;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), MPI_Comm_group(comm, &all);
    CHECK(MPI_Allgather(&values[2 * rank], 1, MPI_INT, values, 2, MPI_INT, comm) != MPI_SUCCESS);
    CHECK(MPI_Comm_create_group(comm, all, rank == 0 ? -1 : 0, &made) != MPI_SUCCESS);
    CHECK((rank == 0 ? MPI_Comm_dup(comm, &made) : MPI_Win_create(values, 4, 1, MPI_INFO_NULL, comm, &win)) != MPI_SUCCESS);
    CHECK(MPI_Comm_create_group(comm, all, 0, &made) == MPI_SUCCESS && MPI_Barrier(made) == MPI_SUCCESS);
    MPI_Comm_free(&made), MPI_Group_free(&all), MPI_Comm_free(&comm);
}

static void members_that_disagree_get_errors_and_the_next_collective_is_right(void) {
    static int values[LONG];
    MPI_Comm comm;
    if (!on_nemra) return;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    EACH(way, 3) {
        int code, total = 1;
        if (way == 0) code = MPI_Allreduce(MPI_IN_PLACE, values, 4096 - (rank == 1), MPI_INT, MPI_SUM, comm);
        else if (rank != 1) code = MPI_Allgather(MPI_IN_PLACE, 1, MPI_INT, values, 1, MPI_INT, comm);
        else if (way == 1) code = MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, comm);
        else code = MPI_Allgather(MPI_IN_PLACE, 1, MPI_INT, values, -1, MPI_INT, comm);
        CHECK(code != MPI_SUCCESS);
        CHECK(MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && total == size);
    }
    MPI_Comm_free(&comm);
}

MAIN(MPI_THREAD_SINGLE, all_variants_agree, predefined_operations_cover_every_class_of_type,
     an_operation_that_does_not_commute_keeps_rank_order,
     a_user_operation_may_copy_padding, a_user_operation_may_allocate, nothing_needs_no_datatype,
     an_allgather_from_ones_own_block_works_in_place, mistakes_in_making_groups_and_windows_fail_at_every_member,
     members_that_disagree_get_errors_and_the_next_collective_is_right)
