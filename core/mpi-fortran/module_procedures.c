/* Procedures of modules that are defined here, so that prebuilt programs find them even if nemra's own were not built. */
#include <mpi.h>

#define UNUSED __attribute__((unused))

/* They are known by their addresses, so each must differ from every other function. */
#define NO_CONVERSION(name) \
    __attribute__((noipa)) void name(void) {}
NO_CONVERSION(mpi_conversion_fn_null_)
NO_CONVERSION(mpi_conversion_fn_null_c_)
NO_CONVERSION(__mpi_f08_callbacks_MOD_mpi_conversion_fn_null)
NO_CONVERSION(__mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c)

/* MPI_SIZEOF and the comparisons of handles, as `use mpi` has them in MPICH 4 and 5. */
#define SIZEOF_AS(name, bytes) \
    void __mpi_sizeofs_MOD_mpi_sizeof_##name(UNUSED void *x, int *size, int *ierror) { *size = bytes, *ierror = MPI_SUCCESS; }
#define SIZEOF(name, bytes) SIZEOF_AS(name, bytes) SIZEOF_AS(name##v, bytes)
SIZEOF(ch, 1) SIZEOF(ch1, 1) SIZEOF(l, 4) SIZEOF(l4, 4)
SIZEOF(i, 4) SIZEOF(i1, 1) SIZEOF(i2, 2) SIZEOF(i4, 4) SIZEOF(i8, 8)
SIZEOF(r, 4) SIZEOF(r4, 4) SIZEOF(d, 8) SIZEOF(r8, 8) SIZEOF(cx, 8) SIZEOF(cx8, 8) SIZEOF(cx16, 16)

#define COMPARE(kind)                                                                                    \
    int __mpi_constants_MOD_##kind##eq(MPI_Fint *one, MPI_Fint *other) { return *one == *other; }        \
    int __mpi_constants_MOD_##kind##neq(MPI_Fint *one, MPI_Fint *other) { return *one != *other; }
COMPARE(comm) COMPARE(datatype) COMPARE(errhandler) COMPARE(file) COMPARE(group) COMPARE(info) COMPARE(message)
COMPARE(op) COMPARE(request) COMPARE(session) COMPARE(win)
