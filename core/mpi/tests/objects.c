/* Datatypes, groups, communicators, topologies, attributes and info objects. */
#include "check.h"

/* Checks and frees a datatype of ints: its bounds in ints, and the indices that one element picks. */
static void expect(MPI_Datatype type, int lb, int extent, int n, const int *picked) {
    int numbers[64], packed[64], position = 0, bytes;
    MPI_Aint got_lb, got_extent;
    EACH(i, 64) numbers[i] = i - 16;
    MPI_Type_commit(&type), MPI_Type_size(type, &bytes), MPI_Type_get_extent(type, &got_lb, &got_extent);
    CHECK(bytes == 4 * n && got_lb == 4 * lb && got_extent == 4 * extent);
    MPI_Pack(numbers + 16, 1, type, packed, sizeof packed, &position, WORLD);
    CHECK(position == bytes && memcmp(packed, picked, bytes) == 0);
    MPI_Type_free(&type);
}
#define INTS(...) ((int[]){__VA_ARGS__})

static void constructors_pick_the_right_elements(void) {
    MPI_Datatype type, spaced = spaced_int();
    MPI_Type_vector(3, 2, 4, MPI_INT, &type), expect(type, 0, 10, 6, INTS(0, 1, 4, 5, 8, 9));
    MPI_Type_vector(3, 1, -1, MPI_INT, &type), expect(type, -2, 3, 3, INTS(0, -1, -2));
    MPI_Type_indexed(3, INTS(1, 0, 2), INTS(2, 9, 0), MPI_INT, &type), expect(type, 0, 3, 3, INTS(2, 0, 1));
    MPI_Type_create_indexed_block(2, 2, INTS(1, 4), spaced, &type), expect(type, 2, 10, 4, INTS(2, 4, 8, 10));
    MPI_Type_create_hvector(2, 1, 12, spaced, &type), expect(type, 0, 5, 2, INTS(0, 3));
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 1), MPI_ORDER_C, MPI_INT, &type);
    expect(type, 0, 12, 4, INTS(5, 6, 9, 10));
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 1), MPI_ORDER_FORTRAN, MPI_INT, &type);
    expect(type, 0, 12, 4, INTS(4, 5, 7, 8));
    MPI_Type_create_darray(4, 3, 2, INTS(3, 7), INTS(MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC),
                           INTS(MPI_DISTRIBUTE_DFLT_DARG, 2), INTS(2, 2), MPI_ORDER_C, MPI_INT, &type);
    expect(type, 0, 21, 3, INTS(16, 17, 20));
    int integers, addresses, datatypes, combiner;
    MPI_Aint bounds[2];
    MPI_Type_get_envelope(spaced, &integers, &addresses, &datatypes, &combiner);
    MPI_Type_get_contents(spaced, 0, 2, 1, NULL, bounds, &type);
    CHECK(combiner == MPI_COMBINER_RESIZED && addresses == 2 && bounds[1] == 8 && type == MPI_INT);
    MPI_Type_free(&spaced);
}

static void structs_are_padded_and_travel_from_the_bottom(void) {
    struct { double real; char letter; } sent = {rank, 'x'}, got[2] = {{-1, '-'}, {-1, '-'}};
    MPI_Datatype fields[] = {MPI_DOUBLE, MPI_CHAR}, relative, absolute;
    MPI_Aint addresses[2], lb, extent;
    MPI_Status status;
    int elements;
    MPI_Get_address(&sent.real, &addresses[0]), MPI_Get_address(&sent.letter, &addresses[1]);
    MPI_Type_create_struct(2, INTS(1, 1), addresses, fields, &absolute), MPI_Type_commit(&absolute);
    MPI_Type_create_struct(2, INTS(1, 1), (MPI_Aint[]){0, 8}, fields, &relative), MPI_Type_commit(&relative);
    MPI_Type_get_extent(relative, &lb, &extent);
    MPI_Sendrecv(MPI_BOTTOM, 1, absolute, next, 0, got, 2, relative, previous, 0, WORLD, &status);
    CHECK(extent == sizeof sent && got[0].real == previous && got[0].letter == 'x' && got[1].real == -1);
    MPI_Sendrecv(&sent, 1, MPI_DOUBLE, next, 0, got, 2, relative, previous, 0, WORLD, &status);
    MPI_Get_elements(&status, relative, &elements);
    CHECK(elements == 1 && count_of(&status, relative) == MPI_UNDEFINED);
    MPI_Type_free(&absolute), MPI_Type_free(&relative);
}

static void groups_and_communicators_order_their_members(void) {
    MPI_Group world, reversed, rest, both;
    MPI_Comm split, created;
    int result, mine;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, 1, (int[][3]){{size - 1, 0, -1}}, &reversed);
    MPI_Comm_create(WORLD, reversed, &created), MPI_Comm_split(WORLD, 5, -rank, &split);
    MPI_Comm_compare(created, split, &result), MPI_Comm_rank(split, &mine);
    CHECK(result == MPI_CONGRUENT && mine == size - 1 - rank);
    MPI_Comm_free(&created), MPI_Comm_free(&split);
    MPI_Group_excl(world, 1, INTS(0), &rest), MPI_Group_union(rest, world, &both);
    MPI_Group_compare(both, world, &result), MPI_Group_translate_ranks(world, 1, INTS(0), both, &mine);
    CHECK(result == MPI_SIMILAR && mine == size - 1);
    MPI_Comm_create(WORLD, rest, &created);
    CHECK((created == MPI_COMM_NULL) == (rank == 0));
    if (rank) MPI_Comm_free(&created);
    MPI_Group_free(&world), MPI_Group_free(&reversed), MPI_Group_free(&rest), MPI_Group_free(&both);
}

static void grids_know_their_neighbours(void) {
    int dims[3] = {0}, source, dest, members;
    MPI_Comm grid, line;
    MPI_Dims_create(72, 2, dims);
    CHECK(dims[0] == 9 && dims[1] == 8);
    MPI_Cart_create(WORLD, 2, INTS(size, 1), INTS(0, 1), 0, &grid);
    MPI_Cart_shift(grid, 0, 1, &source, &dest);
    CHECK(source == (rank ? previous : MPI_PROC_NULL) && dest == (next ? next : MPI_PROC_NULL));
    MPI_Cart_rank(grid, INTS(1, -3), &dest), MPI_Cart_sub(grid, INTS(0, 1), &line), MPI_Comm_size(line, &members);
    CHECK(dest == 1 && members == 1);
    MPI_Comm_free(&grid), MPI_Comm_free(&line);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    return (void)comm, (void)key, (void)state, ++*(int *)value, MPI_SUCCESS;
}

static void attributes_are_copied_and_deleted(void) {
    int key, flag, deletions = 0, *value;
    MPI_Comm first, second;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &value, &flag);
    CHECK(flag && *value >= 32767);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, NULL);
    MPI_Comm_dup(WORLD, &first), MPI_Comm_set_attr(first, key, &deletions), MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, key, &value, &flag);
    MPI_Comm_free_keyval(&key), MPI_Comm_free(&first), MPI_Comm_free(&second);
    CHECK(flag && value == &deletions && deletions == 2);
}

static void infos_keep_their_last_value(void) {
    char value[4];
    int flag, keys;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "key", "old"), MPI_Info_set(info, "key", "new");
    MPI_Info_get(info, "key", 3, value, &flag), MPI_Info_get_nkeys(info, &keys), MPI_Info_free(&info);
    CHECK(flag && keys == 1 && strcmp(value, "new") == 0);
}

static void grids_are_as_even_as_can_be(void) {
    int three[3] = {0}, four[4] = {0};
    MPI_Dims_create(360, 3, three), MPI_Dims_create(14112, 4, four);
    CHECK(!memcmp(three, (int[]){10, 6, 6}, sizeof three) && !memcmp(four, (int[]){14, 14, 9, 8}, sizeof four));
    int five[5] = {0};
    MPI_Dims_create(98784, 5, five);
    CHECK(!memcmp(five, (int[]){14, 14, 9, 8, 7}, sizeof five));
}

static int refuse_to_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *flag) {
    (void)comm, (void)key, (void)state, (void)value, (void)copy, (void)flag;
    return MPI_ERR_DIMS;
}

static void a_failed_constructor_gives_a_null_handle_and_deletes_its_copies(void) {
    int good, bad, deletions = 0;
    MPI_Comm comm, copy = WORLD;
    MPI_Datatype type = MPI_INT;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &good, NULL);
    MPI_Comm_create_keyval(refuse_to_copy, MPI_COMM_NULL_DELETE_FN, &bad, NULL);
    MPI_Comm_set_attr(comm, good, &deletions), MPI_Comm_set_attr(comm, bad, NULL);
    FAILS(MPI_ERR_DIMS, MPI_Comm_dup(comm, &copy));
    MPI_Comm_free(&comm), MPI_Comm_free_keyval(&good), MPI_Comm_free_keyval(&bad);
    CHECK(copy == MPI_COMM_NULL);
    if (!on_nemra) return;
    CHECK(deletions == 2);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_COUNT, MPI_Type_contiguous(-1, MPI_INT, &type));
    CHECK(type == MPI_DATATYPE_NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

MAIN(MPI_THREAD_SINGLE, constructors_pick_the_right_elements, structs_are_padded_and_travel_from_the_bottom,
     groups_and_communicators_order_their_members, grids_know_their_neighbours, attributes_are_copied_and_deleted,
     infos_keep_their_last_value, grids_are_as_even_as_can_be,
     a_failed_constructor_gives_a_null_handle_and_deletes_its_copies)
