/* Prints which MPI library it has loaded. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    puts(version);
    return 0;
}
