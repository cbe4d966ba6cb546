/* Each rank's argument is the number that its program has on the launcher's command line. */
#include "check.h"

int main(int count, char **arguments) {
    int flag, *number;
    MPI_Init(&count, &arguments);
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &flag);
    CHECK(flag && *number == atoi(arguments[1]));
    return MPI_Finalize();
}
