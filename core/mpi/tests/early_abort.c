/* A rank that aborts before it has joined says why in one write, since its launcher may kill it between two. */
#include <mpi.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
    int ends[2];
    char first_write[1024];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) return 2;
    if (fork() == 0) dup2(ends[1], STDERR_FILENO), MPI_Abort(MPI_COMM_WORLD, 7);
    close(ends[1]);
    ssize_t len = read(ends[0], first_write, sizeof first_write);
    return !(len > 8 && memcmp(first_write, "nemra: ", 7) == 0 && first_write[len - 1] == '\n');
}
