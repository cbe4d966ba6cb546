/* How Fortran's arguments become C's. Handles, integers, logicals and statuses have the same form in both. */
#pragma once
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define UNLIKELY(condition) __builtin_expect(condition, 0)

/* Fortran has no null pointer, so its special arguments are variables that are known by their addresses. The first
 * ones are the common blocks of `mpif.h`. */
extern struct first_block { MPI_Fint bottom, in_place, status[MPI_F_STATUS_SIZE]; } mpipriv1_;
extern struct second_block { MPI_Fint statuses[MPI_F_STATUS_SIZE], errcodes; } mpipriv2_;
extern MPI_Fint mpifcmb5_, mpifcmb9_, mpifcmba_;
#define OF_F08(name) __asm__("__mpi_f08_link_constants_MOD_mpi_" #name)
extern MPI_Fint MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE, f08_buffer_automatic OF_F08(buffer_automatic);
extern MPI_Fint f08_unweighted OF_F08(unweighted), f08_weights_empty OF_F08(weights_empty);
extern MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ;

/* In `mpi_f08`, the argument is optional. */
static inline void report(int *ierror, int code) {
    if (ierror) *ierror = code;
}

static inline void *as_buffer(void *start) {
    if (UNLIKELY(start == &mpipriv1_.bottom)) return MPI_BOTTOM;
    if (UNLIKELY(start == &mpipriv1_.in_place)) return MPI_IN_PLACE;
    return UNLIKELY(start == &mpifcmba_) ? MPI_BUFFER_AUTOMATIC : start;
}

static inline void *as_fortran_buffer(void *start) { return start == MPI_BUFFER_AUTOMATIC ? &f08_buffer_automatic : start; }

static inline MPI_Status *as_status(void *status) {
    bool is_ignored = status == mpipriv1_.status || status == mpipriv2_.statuses;
    is_ignored |= status == &MPIR_F08_MPI_STATUS_IGNORE_OBJ || status == &MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
    return is_ignored ? MPI_STATUS_IGNORE : status;
}

static inline int *as_weights(int *weights) {
    if (weights == &mpifcmb5_ || weights == &f08_unweighted) return MPI_UNWEIGHTED;
    return weights == &mpifcmb9_ || weights == &f08_weights_empty ? MPI_WEIGHTS_EMPTY : weights;
}

/* `count` may be MPI_UNDEFINED, and so may an index. */
static inline void count_from_one(int *indices, int count) {
    for (int i = 0; i < count; i++) indices[i] += indices[i] != MPI_UNDEFINED;
}

/* Like `malloc`, but the job ends if there is no memory. */
HIDDEN void *allocate(size_t bytes);
HIDDEN void free_text(char **text);
/* A new C string, without the blanks behind it, and mostly without those before. */
HIDDEN char *take_text(const char *text, size_t length, bool keeps_indent);
/* Fills a Fortran string, unless the C function has left `text` as TEXT_OUT made it. */
HIDDEN void give_text(char *into, size_t length, const char *text);

#define UNWRITTEN "\377"
#define TEXT_IN(name) char *name##_c __attribute__((cleanup(free_text))) = take_text(name, name##_length, false)
#define NAME_IN(name) char *name##_c __attribute__((cleanup(free_text))) = take_text(name, name##_length, true)
#define TEXT_OUT(name) char name##_c[MPI_MAX_LIBRARY_VERSION_STRING] = UNWRITTEN
