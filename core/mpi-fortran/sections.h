/* The buffers of `mpi_f08`, which are arrays that may have gaps, such as `a(1:n:2)`. */
#pragma once
#include "convert.h"

enum { MOST_AXES = 15 };

/* gfortran's descriptor of an array, since version 8. */
struct array {
    char *start;
    size_t offset, element;
    int version;
    signed char rank, type;
    short attribute;
    /* The bytes that a stride of 1 stands for. */
    ptrdiff_t span;
    struct axis { ptrdiff_t stride, first, last; } axes[MOST_AXES];
};

/* The standard's descriptor, `CFI_cdesc_t`, as gfortran lays it out. Its header comes only with the compiler. */
struct standard_array {
    char *start;
    size_t element;
    int version;
    signed char rank, attribute;
    short type;
    struct { ptrdiff_t first, length, stride_in_bytes; } axes[];
};

static inline struct array *from_standard(const struct standard_array *it, struct array *into) {
    into->start = it->start, into->offset = 0, into->element = it->element, into->span = 1;
    into->version = 0, into->rank = it->rank, into->type = 0, into->attribute = 0;
    for (int i = 0; i < it->rank; i++) into->axes[i] = (struct axis){it->axes[i].stride_in_bytes, 1, it->axes[i].length};
    return into;
}

/* What the C function is given for an array. */
struct section {
    void *start;
    MPI_Count count;
    MPI_Datatype datatype;
    /* What is to be done afterwards. */
    enum { NOTHING, FREE_DATATYPE, FREE_COPY, COPY_BACK, REFUSED } remains;
    const struct array *array;
};

static inline void *start_of(const struct array *array) {
    void *start = array->start;
    if (UNLIKELY(start == &MPIR_F08_MPI_BOTTOM)) return MPI_BOTTOM;
    if (UNLIKELY(start == &MPIR_F08_MPI_IN_PLACE)) return MPI_IN_PLACE;
    return UNLIKELY(start == &f08_buffer_automatic) ? MPI_BUFFER_AUTOMATIC : start;
}

static __attribute__((noinline, pure, unused)) bool has_gaps(const struct array *array) {
    ptrdiff_t next = array->element;
    bool found = false;
    for (const struct axis *axis = array->axes; axis < array->axes + array->rank; axis++) {
        /* It is empty, or of assumed size. */
        if (axis->last < axis->first) return false;
        found |= axis->last > axis->first && axis->stride * array->span != next;
        next *= axis->last - axis->first + 1;
    }
    return found;
}

/* If so, it has no gaps. It is quick for a scalar or a vector. */
static inline __attribute__((always_inline)) bool is_plain(const struct array *array) {
    if (UNLIKELY(array->rank > 1)) return !has_gaps(array);
    return array->rank == 0 || array->axes[0].stride * array->span == (ptrdiff_t)array->element;
}

/* Replaces the count and the datatype by some that pick the same elements out of the array, or refuses it. */
HIDDEN void describe_section(struct section *section);
/* Likewise for a blocking call, which can have a copy where no datatype will do. */
HIDDEN void describe_or_copy_section(struct section *section, bool is_written);
HIDDEN void copy_section(struct section *section, bool is_written);
HIDDEN void clean_up_section(struct section *section);
/* The code for a section that can be neither described nor copied. */
HIDDEN int section_refusal(void);

static inline void end_section(struct section *section) {
    if (UNLIKELY(section->remains != NOTHING)) clean_up_section(section);
}

/* For a call that concerns no object with an error handler. */
static inline void raise_without_owner(int code) {
    MPI_Errhandler handler = MPI_ERRORS_ARE_FATAL;
    PMPI_Comm_get_errhandler(MPI_COMM_SELF, &handler);
    MPI_Comm owner = handler == MPI_ERRORS_ARE_FATAL ? MPI_COMM_WORLD : MPI_COMM_SELF;
    PMPI_Errhandler_free(&handler);
    PMPI_Comm_call_errhandler(owner, code);
}

/* `raise` calls the right error handler with `code`. */
#define SECTION(name, count, datatype, with_gaps, raise)                                                               \
    struct section name##_section __attribute__((cleanup(end_section))) = {start_of(name), count, datatype, NOTHING, name}; \
    if (UNLIKELY(has_gaps(name))) {                                                                                    \
        with_gaps;                                                                                                     \
        if (name##_section.remains == REFUSED) {                                                                       \
            int code = section_refusal();                                                                              \
            return raise, report(ierror, code);                                                                        \
        }                                                                                                              \
    }
#define DESCRIBED(name, type, count, datatype, raise) \
    SECTION(name, *(type *)count, *(MPI_Datatype *)datatype, describe_section(&name##_section), raise)
#define DESCRIBED_OR_COPIED(name, type, count, datatype, is_written, raise) \
    SECTION(name, *(type *)count, *(MPI_Datatype *)datatype, describe_or_copy_section(&name##_section, is_written), raise)
#define COPIED(name, is_written) SECTION(name, 0, 0, copy_section(&name##_section, is_written), (void)0)
#define CONTIGUOUS(name, raise) SECTION(name, 0, 0, name##_section.remains = REFUSED, raise)
