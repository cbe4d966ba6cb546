/* Attributes, and the predefined functions of their keys. */
#include "attributes.h"

#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct key {
    void (*copy)(MPI_Fint *, MPI_Fint *, MPI_Aint *, MPI_Aint *, MPI_Aint *, int *, int *);
    void (*delete)(MPI_Fint *, MPI_Fint *, MPI_Aint *, MPI_Aint *, int *);
    MPI_Aint extra_state, is_short;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Trees of the integers that Fortran has set, by address, and of the keys' states. Nothing says when a key's is no longer
 * needed, so equal ones are shared. */
static void *values, *keys;

static int by_address(const void *one, const void *other) { return (one > other) - (one < other); }
static int by_content(const void *one, const void *other) { return memcmp(one, other, sizeof(struct key)); }

void *keep_attribute(MPI_Aint value) {
    MPI_Aint *kept = memcpy(allocate(sizeof value), &value, sizeof value);
    pthread_mutex_lock(&lock);
    tsearch(kept, &values, by_address);
    pthread_mutex_unlock(&lock);
    return kept;
}

void free_attribute(void *attribute) {
    pthread_mutex_lock(&lock);
    if (tdelete(attribute, &values, by_address)) free(attribute);
    pthread_mutex_unlock(&lock);
}

MPI_Aint attribute_value(void *attribute) {
    pthread_mutex_lock(&lock);
    MPI_Aint value = tfind(attribute, &values, by_address) ? *(MPI_Aint *)attribute : (MPI_Aint)attribute;
    pthread_mutex_unlock(&lock);
    return value;
}

int get_attribute(MPI_Fint object, int key, MPI_Aint *value, int *flag, int get(int, int, void *, int *)) {
    /* Fortran's number of a predefined key is one more than C's, which is odd. */
    bool is_predefined = key >= MPI_TAG_UB && key <= MPI_WIN_MODEL + 1;
    if (is_predefined) key -= key % 2 == 0;
    void *attribute;
    int code = get(object, key, &attribute, flag);
    if (code != MPI_SUCCESS || !*flag) return code;
    if (!is_predefined || key == MPI_WIN_BASE) *value = attribute_value(attribute);
    else *value = key == MPI_WIN_SIZE ? *(MPI_Aint *)attribute : *(int *)attribute;
    return code;
}

void *key_state(void *copy, void *delete, MPI_Aint extra_state, bool is_short) {
    struct key *wanted = memcpy(allocate(sizeof *wanted), &(struct key){copy, delete, extra_state, is_short}, sizeof *wanted);
    pthread_mutex_lock(&lock);
    struct key **found = tsearch(wanted, &keys, by_content), *state = found ? *found : wanted;
    pthread_mutex_unlock(&lock);
    if (state != wanted) free(wanted);
    return state;
}

/* A default integer is the start of a long one, in little-endian memory. */
int copy_attribute(MPI_Comm object, int keyval, void *state, void *attribute, void *copied, int *flag) {
    struct key key = *(struct key *)state;
    MPI_Aint given = attribute_value(attribute), made = 0;
    int code = MPI_SUCCESS;
    key.copy(&object, &keyval, &key.extra_state, &given, &made, flag, &code);
    if (code == MPI_SUCCESS && *flag) *(void **)copied = keep_attribute(key.is_short ? (int32_t)made : made);
    return code;
}

int delete_attribute(MPI_Comm object, int keyval, void *attribute, void *state) {
    struct key key = *(struct key *)state;
    MPI_Aint given = attribute_value(attribute);
    int code = MPI_SUCCESS;
    key.delete(&object, &keyval, &given, &key.extra_state, &code);
    if (code == MPI_SUCCESS) free_attribute(attribute);
    return code;
}

#define UNUSED __attribute__((unused)) void *
#define COPY(name, type, keeps)                                                                          \
    void name(UNUSED object, UNUSED keyval, UNUSED state, type *given, type *made, int *flag, int *code) { \
        if ((*flag = keeps)) *made = *given;                                                             \
        *code = MPI_SUCCESS;                                                                             \
    }
#define DELETE(name) \
    void name(UNUSED object, UNUSED keyval, UNUSED value, UNUSED state, int *code) { *code = MPI_SUCCESS; }
#define PREDEFINED(prefix, suffix, type) \
    COPY(prefix##dup_fn##suffix, type, 1) COPY(prefix##null_copy_fn##suffix, type, 0) DELETE(prefix##null_delete_fn##suffix)
/* Each kind of object has them under a second name, which MPICH's `mpi_f08` gives them. */
#define FOR_KIND(kind) PREDEFINED(mpi_##kind##_, _, MPI_Aint) PREDEFINED(__mpi_f08_callbacks_MOD_mpi_##kind##_, , MPI_Aint)

PREDEFINED(mpi_, _, MPI_Fint)
FOR_KIND(comm)
FOR_KIND(type)
FOR_KIND(win)
