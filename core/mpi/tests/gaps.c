/* Data with gaps in messages, collectives and windows, with each shape on either side. */
#include <float.h>

#include "check.h"

/* `count` ints in blocks of `block`, each followed by a gap. Each block begins with its int number `turn`. */
typedef struct {
    int count, block, gap, turn;
    MPI_Datatype type;
} Shape;

enum { SHAPES = 5, UNTOUCHED = -7, MOST = 420000 };

static int place(Shape shape, int i) { return i / shape.block * (shape.block + shape.gap) + (i + shape.turn) % shape.block; }
static int span(Shape shape) { return shape.count / shape.block * (shape.block + shape.gap); }

/* No gaps, single ints, short blocks, structs with their fields out of order, and long blocks. */
static Shape shape(int kind, int count) {
    Shape it = {count, (int[]){count, 1, 5, 5, count / 3}[kind], kind ? 2 : 0, kind == 3 ? 3 : 0, MPI_DATATYPE_NULL};
    MPI_Datatype bare, fields;
    if (kind == 3) {
        MPI_Type_create_struct(2, (int[]){2, 3}, (MPI_Aint[]){3 * sizeof(int), 0}, (MPI_Datatype[]){MPI_INT, MPI_INT}, &fields);
        MPI_Type_create_hvector(count / 5, 1, 7 * sizeof(int), fields, &bare), MPI_Type_free(&fields);
    } else {
        MPI_Type_vector(count / it.block, it.block, it.block + it.gap, MPI_INT, &bare);
    }
    MPI_Type_create_resized(bare, 0, span(it) * sizeof(int), &it.type), MPI_Type_commit(&it.type);
    MPI_Type_free(&bare);
    return it;
}

/* Room for `copies` of a shape. Copy `c` holds `first + c * step + i`, unless `first` is UNTOUCHED. */
static int *filled(Shape shape, int copies, int first, int step) {
    int *data = malloc(copies * span(shape) * sizeof(int));
    EACH(i, copies * span(shape)) data[i] = UNTOUCHED;
    EACH(c, first == UNTOUCHED ? 0 : copies) EACH(i, shape.count) data[c * span(shape) + place(shape, i)] = first + c * step + i;
    return data;
}

static int holds(const int *data, Shape shape, int copies, int first, int step) {
    int *expected = filled(shape, copies, first, step);
    int same = memcmp(data, expected, copies * span(shape) * sizeof(int)) == 0;
    return free(expected), same;
}

static void for_all_pairs(void (*test)(Shape, Shape), int most) {
    for (int count = 15; count <= most; count *= count == 15 ? 1000 : 28) EACH(pair, SHAPES * SHAPES) {
        Shape from = shape(pair / SHAPES, count), to = shape(pair % SHAPES, count);
        test(from, to);
        MPI_Type_free(&from.type), MPI_Type_free(&to.type);
    }
}

static void exchange(Shape from, Shape to) {
    int *sent = filled(from, 1, rank, 0), *got = filled(to, 2, UNTOUCHED, 0);
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    MPI_Sendrecv(sent, 1, from.type, next, 0, got, 2, to.type, previous, 0, WORLD, &status);
    CHECK(count_of(&status, MPI_INT) == to.count && holds(got, to, 1, previous, 0));
    CHECK(holds(got + span(to), to, 1, UNTOUCHED, 0));
    MPI_Issend(sent, 1, from.type, previous, 1, WORLD, &request), MPI_Mprobe(next, 1, WORLD, &message, IGNORE);
    MPI_Mrecv(got, 1, to.type, &message, IGNORE), MPI_Wait(&request, IGNORE);
    CHECK(holds(got, to, 1, next, 0));
    free(sent), free(got);
}

static void truncate_one(Shape from, Shape to) {
    int *sent = filled(from, 2, rank, from.count), *got = filled(to, 2, UNTOUCHED, 0);
    MPI_Request request;
    MPI_Isend(sent, 2, from.type, next, 0, WORLD, &request);
    FAILS(MPI_ERR_TRUNCATE, MPI_Recv(got, 1, to.type, previous, 0, WORLD, IGNORE));
    CHECK(MPI_Wait(&request, IGNORE) == MPI_SUCCESS && holds(got, to, 1, previous, 0));
    CHECK(holds(got + span(to), to, 1, UNTOUCHED, 0));
    free(sent), free(got);
}

static void messages_go_between_any_two_shapes(void) { for_all_pairs(exchange, MOST); }

static void a_message_that_is_too_long_fills_its_buffer_and_no_more(void) {
    if (!on_nemra) return;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for_all_pairs(truncate_one, MOST);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void a_send_with_gaps_can_be_cancelled(void) {
    if (!on_nemra) return;
    Shape from = shape(1, MOST);
    int *sent = filled(from, 1, 0, 0), cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Issend(sent, 1, from.type, next, 9, WORLD, &request), MPI_Cancel(&request), MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled), MPI_Type_free(&from.type), free(sent);
    CHECK(cancelled);
}

static void move(Shape from, Shape to) {
    int *sent = filled(from, size, rank * 100, 1), *got = filled(to, size, UNTOUCHED, 0);
    MPI_Request request;
    MPI_Alltoall(sent, 1, from.type, got, 1, to.type, WORLD);
    CHECK(holds(got, to, size, rank, 100));
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, got, 1, to.type, WORLD);
    CHECK(holds(got, to, size, rank * 100, 1));
    MPI_Iallgather(sent, 1, from.type, got, 1, to.type, WORLD, &request), MPI_Wait(&request, IGNORE);
    CHECK(holds(got, to, size, 0, 100));
    MPI_Scatter(sent, 1, from.type, got, 1, to.type, 1, WORLD);
    CHECK(holds(got, to, 1, 100 + rank, 0));
    MPI_Bcast(rank ? got : sent, 1, rank ? to.type : from.type, 0, WORLD);
    CHECK(!rank || holds(got, to, 1, 0, 0));
    int ones[MAX_RANKS], backwards[MAX_RANKS];
    EACH(member, size) ones[member] = 1, backwards[member] = size - 1 - member;
    MPI_Gatherv(sent, 1, from.type, got, ones, backwards, to.type, 0, WORLD);
    CHECK(rank || holds(got, to, size, (size - 1) * 100, -100));
    free(sent), free(got);
}

static void collectives_go_between_any_two_shapes(void) { for_all_pairs(move, size > 3 ? 15000 : MOST); }

static void an_allgather_tells_its_own_block_from_what_lies_in_a_gap(void) {
    struct {
        int all, mine;
    } cells[MAX_RANKS];
    MPI_Datatype spaced = spaced_int();
    /* The second way is not the standard's. */
    EACH(is_own_block, on_nemra ? 2 : 1) {
        EACH(i, size) cells[i].all = is_own_block && i == rank ? 100 + rank : -1, cells[i].mine = 100 + rank;
        MPI_Allgather(is_own_block ? &cells[rank].all : &cells[0].mine, 1, MPI_INT, cells, 1, spaced, WORLD);
        EACH(i, size) CHECK(cells[i].all == 100 + i && cells[i].mine == 100 + rank);
    }
    MPI_Type_free(&spaced);
}

static void greatest(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    EACH(i, *count) if (((int *)left)[2 * i] > ((int *)right)[2 * i]) ((int *)right)[2 * i] = ((int *)left)[2 * i];
}

static void reductions_leave_the_gaps(void) {
    MPI_Datatype spaced = spaced_int();
    MPI_Op ops[2] = {MPI_MAX, MPI_OP_NULL};
    MPI_Op_create(greatest, 0, &ops[1]);
    /* MPICH has its own operations only for predefined datatypes. */
    for (int op = !on_nemra; op < 2; op++) for (int count = 1; count < MOST; count *= 60) {
        Shape it = {count, 1, 1, 0, spaced};
        int *sent = filled(it, size, rank, 1000), *got = filled(it, 1, UNTOUCHED, 0);
        MPI_Allreduce(sent, got, count, spaced, ops[op], WORLD);
        CHECK(holds(got, it, 1, size - 1, 0));
        MPI_Scan(sent, got, count, spaced, ops[op], WORLD);
        CHECK(holds(got, it, 1, rank, 0));
        MPI_Reduce(rank ? got : MPI_IN_PLACE, rank ? NULL : got, count, spaced, ops[op], 0, WORLD);
        CHECK(holds(got, it, 1, rank ? rank : size - 1, 0));
        /* MPICH 4.0 gets this one wrong. */
        if (on_nemra) {
            MPI_Reduce_scatter_block(sent, got, count, spaced, ops[op], WORLD);
            CHECK(holds(got, it, 1, size - 1 + 1000 * rank, 0));
            MPI_Reduce_local(got, sent, count, spaced, ops[op]);
            CHECK(holds(sent, it, 1, size - 1 + 1000 * rank, 0));
        }
        free(sent), free(got);
    }
    MPI_Op_free(&ops[1]), MPI_Type_free(&spaced);
}

enum { WINDOW = 3 * MOST };
static MPI_Win win;
static int *exposed, is_fenced;
static MPI_Aint there;

static void synchronise(void) { is_fenced ? MPI_Win_fence(0, win) : (MPI_Win_flush_all(win), MPI_Barrier(WORLD), MPI_Win_sync(win)); }

static void access_one(Shape from, Shape to) {
    int *sent = filled(from, 1, rank, 0), *got = filled(from, 1, UNTOUCHED, 0), *higher = filled(from, 1, rank + 50, 0);
    EACH(i, span(to)) exposed[i] = UNTOUCHED;
    synchronise(), MPI_Put(sent, 1, from.type, next, there, 1, to.type, win), synchronise();
    CHECK(holds(exposed, to, 1, previous, 0));
    synchronise(), MPI_Get_accumulate(higher, 1, from.type, got, 1, from.type, next, there, 1, to.type, MPI_MAX, win), synchronise();
    CHECK(holds(got, from, 1, rank, 0) && holds(exposed, to, 1, previous + 50, 0));
    MPI_Get(got, 1, from.type, next, there, 1, to.type, win), synchronise();
    CHECK(holds(got, from, 1, rank + 50, 0));
    free(sent), free(got), free(higher);
}

static void accesses_go_between_any_two_shapes_in_every_kind_of_window(void) {
    EACH(kind, 3) {
        MPI_Aint here = 0;
        if (kind == 0) MPI_Win_allocate(WINDOW * sizeof(int), 1, MPI_INFO_NULL, WORLD, &exposed, &win);
        else exposed = malloc(WINDOW * sizeof(int));
        if (kind == 1) MPI_Win_create(exposed, WINDOW * sizeof(int), 1, MPI_INFO_NULL, WORLD, &win);
        if (kind == 2) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_attach(win, exposed, WINDOW * sizeof(int));
        if (kind == 2) MPI_Get_address(exposed, &here);
        MPI_Sendrecv(&here, 1, MPI_AINT, previous, 0, &there, 1, MPI_AINT, next, 0, WORLD, IGNORE);
        is_fenced = 0, MPI_Win_lock_all(0, win), for_all_pairs(access_one, on_nemra && size < 4 ? MOST : 15), MPI_Win_unlock_all(win);
        is_fenced = 1, for_all_pairs(access_one, on_nemra ? 15000 : 15);
        if (kind == 2) MPI_Win_detach(win, exposed);
        MPI_Win_free(&win);
        if (kind) free(exposed);
    }
}

static void a_dynamic_window_refuses_what_is_not_attached(void) {
    if (!on_nemra) return;
    int cells[6] = {0}, values[2] = {5, 6};
    MPI_Aint here;
    MPI_Datatype spaced = spaced_int();
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, cells, sizeof(int)), MPI_Win_attach(win, cells + 2, 2 * sizeof(int)), MPI_Get_address(cells, &here);
    FAILS(MPI_ERR_RMA_ATTACH, MPI_Win_attach(win, cells + 3, 2 * sizeof(int)));
    EACH(again, 2) CHECK(MPI_Win_attach(win, NULL, 0) == MPI_SUCCESS && MPI_Win_attach(win, cells, 0) == MPI_SUCCESS);
    EACH(again, 2) CHECK(MPI_Win_detach(win, NULL) == MPI_SUCCESS && MPI_Win_detach(win, cells) == MPI_SUCCESS);
    FAILS(MPI_ERR_BASE, MPI_Win_detach(win, cells + 1));
    MPI_Sendrecv(&here, 1, MPI_AINT, previous, 0, &there, 1, MPI_AINT, next, 0, WORLD, IGNORE), MPI_Win_lock_all(0, win);
    MPI_Put(values, 2, MPI_INT, next, there, 2, spaced, win);
    CHECK(MPI_Win_flush(next, win) == MPI_SUCCESS);
    MPI_Put(values, 2, MPI_INT, next, there, 2, MPI_INT, win);
    FAILS(MPI_ERR_RMA_RANGE, MPI_Win_flush(next, win));
    MPI_Get(values, 2, MPI_INT, next, there + 3 * sizeof(int), 2, MPI_INT, win);
    FAILS(MPI_ERR_RMA_RANGE, MPI_Win_flush(next, win));
    CHECK(MPI_Win_unlock_all(win) == MPI_SUCCESS);
    MPI_Barrier(WORLD), MPI_Win_free(&win), MPI_Type_free(&spaced);
    CHECK(cells[0] == 5 && cells[1] == 0 && cells[2] == 6 && values[0] == 5);
}

static void a_list_of_irregular_blocks_is_accessed_whole(void) {
    enum { BLOCKS = 30000 };
    static int starts[BLOCKS], lengths[BLOCKS], terms[3 * BLOCKS], former[3 * BLOCKS], cells[5 * BLOCKS];
    int count = 0;
    MPI_Datatype list;
    EACH(i, BLOCKS) starts[i] = 5 * (i * 7 % BLOCKS), count += lengths[i] = 1 + i % 3;
    EACH(i, count) terms[i] = i + 1;
    MPI_Type_indexed(BLOCKS, lengths, starts, MPI_INT, &list), MPI_Type_commit(&list);
    MPI_Win_create(cells, sizeof cells, sizeof(int), MPI_INFO_NULL, WORLD, &win), MPI_Win_fence(0, win);
    MPI_Put(terms, count, MPI_INT, next, 0, 1, list, win), MPI_Win_fence(0, win);
    MPI_Get_accumulate(terms, count, MPI_INT, former, count, MPI_INT, next, 0, 1, list, MPI_SUM, win), MPI_Win_fence(0, win);
    CHECK(memcmp(former, terms, sizeof terms) == 0);
    MPI_Get(former, count, MPI_INT, next, 0, 1, list, win), MPI_Win_fence(0, win);
    EACH(i, count) CHECK(former[i] == 2 * terms[i]);
    for (int i = 0, at = 0; i < BLOCKS; at += lengths[i++]) CHECK(cells[starts[i]] == 2 * terms[at] && !cells[starts[i] + lengths[i]]);
    MPI_Win_free(&win), MPI_Type_free(&list);
}

static void long_and_single_updates_of_one_place_exclude_each_other(void) {
    enum { CELLS = 512, ROUNDS = 2000 };
    static long ones[CELLS], *cells, former;
    EACH(i, CELLS) ones[i] = 1;
    MPI_Win_allocate(CELLS * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &cells, &win);
    memset(cells, 0, sizeof ones), MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
    EACH(round, on_nemra ? ROUNDS : 10) {
        if ((round + rank) % 2) MPI_Accumulate(ones, CELLS, MPI_LONG, 0, 0, CELLS, MPI_LONG, MPI_SUM, win);
        else EACH(again, 20) MPI_Fetch_and_op(ones, &former, MPI_LONG, 0, 0, MPI_SUM, win), MPI_Win_flush_local(0, win);
    }
    MPI_Win_unlock_all(win), MPI_Barrier(WORLD);
    long each = size * (on_nemra ? ROUNDS : 10) / 2;
    CHECK(rank || (cells[0] == 21 * each && cells[CELLS - 1] == each));
    MPI_Win_free(&win);
}

static void a_datatype_may_be_nested_very_deeply(void) {
    enum { DEPTH = 200000 };
    static int sent[2 * DEPTH], got[DEPTH];
    static char external[4 * DEPTH];
    if (!on_nemra) return;
    MPI_Datatype deep;
    MPI_Aint position = 0;
    MPI_Type_dup(MPI_INT, &deep);
    for (int level = 1; level < DEPTH; level++) {
        MPI_Datatype inner = deep, parts[2] = {inner, level % 2 ? MPI_UNSIGNED : MPI_INT};
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 2 * level * sizeof(int)}, parts, &deep);
        MPI_Type_commit(&deep), MPI_Type_free(&inner), sent[2 * level] = level;
    }
    MPI_Sendrecv(sent, 1, deep, next, 0, got, DEPTH, MPI_INT, previous, 0, WORLD, IGNORE);
    MPI_Pack_external("external32", sent, 1, deep, external, sizeof external, &position), MPI_Type_free(&deep);
    EACH(i, DEPTH) CHECK(got[i] == i && external[4 * i + 3] == (char)i);
}

static void external32_has_the_standards_bytes(void) {
    if (!on_nemra) return;
    struct {
        short small;
        long number;
        double real;
        long double precise;
    } sent = {0x102, -2, 1.5, -1 - LDBL_EPSILON}, got = {0};
    unsigned char packed[30], expected[30] = {1, 2, 255, 255, 255, 254, 0x3f, 0xf8, [14] = 0xbf, 0xff};
    expected[LDBL_MANT_DIG == 64 ? 23 : 29] = LDBL_MANT_DIG == 64 ? 2 : 1;
    MPI_Datatype type, parts[4] = {MPI_SHORT, MPI_LONG, MPI_DOUBLE, MPI_LONG_DOUBLE};
    MPI_Aint len, written = 0, read = 0;
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, (MPI_Aint[]){0, 8, 16, 32}, parts, &type), MPI_Type_commit(&type);
    MPI_Pack_external_size("external32", 1, type, &len), MPI_Pack_external("external32", &sent, 1, type, packed, len, &written);
    MPI_Unpack_external("external32", packed, len, &read, &got, 1, type);
    CHECK(len == 30 && written == 30 && read == 30 && memcmp(packed, expected, 30) == 0);
    CHECK(got.small == sent.small && got.number == -2 && got.real == 1.5 && got.precise == sent.precise);
    /* The number just under 2 that has all 113 bits set. */
    memset(packed + 14, 0xff, 16), packed[14] = 0x3f, read = 0, MPI_Unpack_external("external32", packed, len, &read, &got, 1, type);
    CHECK(got.precise == (LDBL_MANT_DIG == 64 ? 2 : 2 - LDBL_EPSILON));
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    sent.number = 1L << 31, written = 0;
    FAILS(MPI_ERR_CONVERSION, MPI_Pack_external("external32", &sent, 1, type, packed, len, &written));
    FAILS(MPI_ERR_UNSUPPORTED_DATAREP, MPI_Pack_external_size("external64", 1, type, &len));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL), MPI_Type_free(&type);
}

MAIN(MPI_THREAD_SINGLE, messages_go_between_any_two_shapes, a_message_that_is_too_long_fills_its_buffer_and_no_more,
     a_send_with_gaps_can_be_cancelled, collectives_go_between_any_two_shapes, reductions_leave_the_gaps,
     an_allgather_tells_its_own_block_from_what_lies_in_a_gap,
     accesses_go_between_any_two_shapes_in_every_kind_of_window, a_dynamic_window_refuses_what_is_not_attached,
     a_list_of_irregular_blocks_is_accessed_whole, long_and_single_updates_of_one_place_exclude_each_other,
     a_datatype_may_be_nested_very_deeply, external32_has_the_standards_bytes)
