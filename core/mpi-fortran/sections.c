/* Describing and copying arrays with gaps. */
#include "sections.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* One is within an element. */
enum { MOST_LEVELS = MOST_AXES + 1 };

static MPI_Count length_of(const struct axis *axis) { return axis->last - axis->first + 1; }

/* A datatype for the array's first `count` units, of which an element has a whole number. It is null if there are fewer. */
static MPI_Datatype first_units(const struct array *array, MPI_Datatype unit, MPI_Count size, MPI_Count count) {
    /* Level `i` repeats `whole[i]`. What is left of `count` at each level lies behind what the levels above it take. */
    MPI_Datatype whole[MOST_LEVELS + 1] = {unit}, parts[MOST_LEVELS], result = MPI_DATATYPE_NULL;
    MPI_Count units[MOST_LEVELS + 1] = {1}, strides[MOST_LEVELS] = {size}, ones[MOST_LEVELS], offsets[MOST_LEVELS], offset = 0;
    int levels = array->rank + 1;
    for (int i = 0; i < levels; i++) {
        MPI_Count length = i ? length_of(&array->axes[i - 1]) : (MPI_Count)array->element / size;
        if (i) strides[i] = array->axes[i - 1].stride * array->span;
        units[i + 1] = units[i] * length;
        PMPI_Type_create_hvector_c(length, 1, strides[i], whole[i], &whole[i + 1]);
    }
    bool fits = count <= units[levels];
    for (int i = levels - 1, part = 0; i >= 0; i--, part++) {
        PMPI_Type_create_hvector_c(count / units[i], 1, strides[i], whole[i], &parts[part]);
        ones[part] = 1, offsets[part] = offset;
        offset += count / units[i] * strides[i], count %= units[i];
    }
    if (fits) PMPI_Type_create_struct_c(levels, ones, offsets, parts, &result), PMPI_Type_commit(&result);
    for (int i = 0; i < levels; i++) PMPI_Type_free(&parts[i]), PMPI_Type_free(&whole[i + 1]);
    return result;
}

struct bounds { MPI_Count extent, first, end; };

static struct bounds bounds_of(MPI_Datatype datatype) {
    MPI_Count lb, extent, first, length;
    PMPI_Type_get_extent_c(datatype, &lb, &extent), PMPI_Type_get_true_extent_c(datatype, &first, &length);
    return (struct bounds){extent, first, first + length};
}

struct envelope { MPI_Count integers, addresses, counts, datatypes; int combiner; };

static struct envelope envelope_of(MPI_Datatype datatype) {
    struct envelope it;
    return PMPI_Type_get_envelope_c(datatype, &it.integers, &it.addresses, &it.counts, &it.datatypes, &it.combiner), it;
}

/* A datatype for `count` of `datatype` in the array. It is null unless those are runs of something within an element. */
static MPI_Datatype describe(const struct array *array, MPI_Datatype datatype, MPI_Count count) {
    struct bounds bounds = bounds_of(datatype);
    if (bounds.extent > 0 && array->element % bounds.extent == 0 && bounds.first >= 0 && bounds.end <= bounds.extent)
        return first_units(array, datatype, bounds.extent, count);
    struct envelope made = envelope_of(datatype);
    if (made.combiner != MPI_COMBINER_CONTIGUOUS && made.combiner != MPI_COMBINER_DUP) return MPI_DATATYPE_NULL;
    int repeats = 1;
    MPI_Count large_repeats = 1;
    MPI_Datatype inner;
    PMPI_Type_get_contents_c(datatype, made.integers, 0, made.counts, 1, &repeats, NULL, &large_repeats, &inner);
    MPI_Datatype described = describe(array, inner, count * repeats * large_repeats);
    /* Only a derived datatype is made of others, and must be freed. */
    if (envelope_of(inner).datatypes) PMPI_Type_free(&inner);
    return described;
}

void describe_section(struct section *section) {
    MPI_Count size;
    /* The C function reports wrong arguments. */
    if (section->count <= 0 || section->datatype == MPI_DATATYPE_NULL) return;
    if (PMPI_Type_size_c(section->datatype, &size) != MPI_SUCCESS || size == 0) return;
    MPI_Datatype described = describe(section->array, section->datatype, section->count);
    if (described == MPI_DATATYPE_NULL) section->remains = REFUSED;
    else section->count = 1, section->datatype = described, section->remains = FREE_DATATYPE;
}

static MPI_Count bytes_of(const struct array *array) {
    MPI_Count bytes = array->element;
    for (int i = 0; i < array->rank; i++) bytes *= length_of(&array->axes[i]);
    return bytes;
}

void describe_or_copy_section(struct section *section, bool is_written) {
    describe_section(section);
    if (section->remains != REFUSED) return;
    struct bounds bounds = bounds_of(section->datatype);
    MPI_Count last = (section->count - 1) * bounds.extent;
    if (last >= 0 && bounds.first >= 0 && last + bounds.end <= bytes_of(section->array)) copy_section(section, is_written);
}

/* Copies the elements of the first `rank` axes between `at` and `packed`, and returns the end of the latter. */
static char *copy(const struct array *array, int rank, char *at, char *packed, bool packs) {
    if (rank == 0) return memcpy(packs ? packed : at, packs ? at : packed, array->element), packed + array->element;
    const struct axis *axis = &array->axes[rank - 1];
    for (MPI_Count i = 0; i < length_of(axis); i++) packed = copy(array, rank - 1, at + i * axis->stride * array->span, packed, packs);
    return packed;
}

void copy_section(struct section *section, bool is_written) {
    const struct array *array = section->array;
    section->start = allocate(bytes_of(array)), section->remains = is_written ? COPY_BACK : FREE_COPY;
    copy(array, array->rank, array->start, section->start, true);
}

void clean_up_section(struct section *section) {
    if (section->remains == FREE_DATATYPE) PMPI_Type_free(&section->datatype);
    if (section->remains == COPY_BACK) copy(section->array, section->array->rank, section->array->start, section->start, false);
    if (section->remains == COPY_BACK || section->remains == FREE_COPY) free(section->start);
}

static int refusal;

static void add_refusal(void) {
    PMPI_Add_error_code(MPI_ERR_BUFFER, &refusal);
    PMPI_Add_error_string(refusal, "invalid buffer: an array section with gaps is too short, does not suit its datatype, or "
                                   "is given to a nonblocking call that needs a contiguous array");
}

int section_refusal(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return pthread_once(&once, add_refusal), refusal;
}
