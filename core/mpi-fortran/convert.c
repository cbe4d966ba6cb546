/* The special variables, and strings. */
#include "convert.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* gfortran aligns common blocks so. */
#define BLOCK __attribute__((aligned(32)))

struct first_block mpipriv1_ BLOCK;
struct second_block mpipriv2_ BLOCK;
char mpiprivc_[2] BLOCK;
MPI_Fint mpifcmb5_ BLOCK, mpifcmb9_ BLOCK, mpifcmba_ BLOCK;
MPI_Fint MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE, f08_buffer_automatic, f08_unweighted, f08_weights_empty;
MPI_Fint f08_errcodes_ignore OF_F08(errcodes_ignore);
char f08_argv_null OF_F08(argv_null), f08_argvs_null OF_F08(argvs_null);
MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ BLOCK, MPIR_F08_MPI_STATUSES_IGNORE_OBJ BLOCK;

__attribute__((constructor)) static void tell_c(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_.status, MPI_F_STATUSES_IGNORE = mpipriv2_.statuses;
    MPI_F08_STATUS_IGNORE = &MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPI_F08_STATUSES_IGNORE = &MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
}

void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    if (memory) return memory;
    fprintf(stderr, "nemra: there is no memory for a copy of %zu bytes of a Fortran argument\n", bytes);
    exit(PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM));
}

void free_text(char **text) { free(*text); }

char *take_text(const char *text, size_t length, bool keeps_indent) {
    while (length && text[length - 1] == ' ') length--;
    while (length && !keeps_indent && *text == ' ') text++, length--;
    char *copy = memcpy(allocate(length + 1), text, length);
    copy[length] = 0;
    return copy;
}

void give_text(char *into, size_t length, const char *text) {
    if (strcmp(text, UNWRITTEN) == 0) return;
    size_t given = strnlen(text, length);
    memset((char *)memcpy(into, text, given) + given, ' ', length - given);
}
