/* Survivors go on as ULFM has it. The last rank dies, and then the first. It takes four ranks and `--keep-going`. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static MPI_Comm comm;
static int much[LONG];

static int size_of(MPI_Group group) {
    int members;
    MPI_Group_size(group, &members), MPI_Group_free(&group);
    return members;
}

static void copy_world(void) {
    int flag = 1;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), MPIX_Comm_agree(comm, &flag);
}

/* The pause only makes it likely that the others wait by then. */
static void revoke_soon(void) { usleep(50000), MPIX_Comm_revoke(comm); }

static void a_revocation_fails_sends_that_wait(void) {
    copy_world();
    if (rank == 1) MPI_Comm_free(&comm);
    if (rank == 0) FAILS(MPIX_ERR_REVOKED, MPI_Ssend(much, LONG, MPI_INT, 1, 0, comm));
    if (rank == 2) FAILS(MPIX_ERR_REVOKED, MPI_Ssend(much, 1, MPI_INT, 3, 0, comm));
    if (rank == 3) revoke_soon();
    MPI_Barrier(WORLD);
}

static void a_revocation_fails_the_making_of_communicators(void) {
    MPI_Comm made;
    MPI_Group all;
    copy_world(), MPI_Comm_group(comm, &all);
    if (rank == 3) revoke_soon();
    else FAILS(MPIX_ERR_REVOKED, MPI_Comm_create_group(comm, all, 0, &made));
    MPI_Barrier(WORLD);

    MPI_Comm half;
    MPI_Comm_split(WORLD, rank / 2, 0, &half), MPI_Comm_set_errhandler(half, MPI_ERRORS_RETURN), copy_world();
    if (rank == 3) revoke_soon();
    if (rank < 2) FAILS(MPIX_ERR_REVOKED, MPI_Intercomm_create(half, 0, comm, 2, 0, &made));
    MPI_Barrier(WORLD);
}

static void a_receive_from_any_source_outlasts_a_death(void) {
    MPI_Request request, later, persistent;
    MPI_Status status;
    MPI_Group failed_ranks;
    int heard = -1, acknowledged, which, flag = ~(1 << rank);
    copy_world();
    MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    MPI_Irecv(NULL, 0, MPI_INT, (rank + 2) % 3, 0, comm, &later);
    MPI_Recv_init(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, comm, &persistent), MPI_Start(&persistent);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0), MPI_Bsend(much, LONG, MPI_INT, 3, 2, comm);
    CHECK(MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag == ~0xF);
    if (rank == 3) raise(SIGKILL);
    FAILS(MPIX_ERR_PROC_FAILED_PENDING, MPI_Wait(&request, IGNORE));
    FAILS(MPIX_ERR_PROC_FAILED_PENDING, MPI_Wait(&persistent, IGNORE));
    FAILS(MPIX_ERR_PROC_FAILED_PENDING, MPI_Testany(1, &request, &which, &flag, IGNORE));
    CHECK(!flag);
    MPI_Cancel(&persistent), MPI_Wait(&persistent, &status), MPI_Test_cancelled(&status, &flag);
    CHECK(flag);
    EACH(i, 2) FAILS(MPIX_ERR_PROC_FAILED, MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, comm, IGNORE));
    FAILS(MPIX_ERR_PROC_FAILED, MPI_Probe(MPI_ANY_SOURCE, 1, comm, IGNORE));
    FAILS(MPIX_ERR_PROC_FAILED, MPI_Recv(NULL, 0, MPI_INT, 3, 0, comm, IGNORE));
    flag = ~(1 << rank);
    FAILS(MPIX_ERR_PROC_FAILED, MPIX_Comm_agree(comm, &flag));
    CHECK(flag == ~0x7);

    MPIX_Comm_get_failed(comm, &failed_ranks), MPIX_Comm_ack_failed(comm, size, &acknowledged);
    CHECK(size_of(failed_ranks) == 1 && acknowledged == 1 && MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS);
    /* It has kept its place before the later receive. */
    MPI_Ssend(&rank, 1, MPI_INT, (rank + 1) % 3, 0, comm), MPI_Send(NULL, 0, MPI_INT, (rank + 1) % 3, 0, comm);
    CHECK(MPI_Wait(&later, IGNORE) == MPI_SUCCESS);
    CHECK(MPI_Wait(&request, IGNORE) == MPI_SUCCESS && heard == (rank + 2) % 3);
    /* Nobody may revoke it before all have received. */
    MPIX_Comm_agree(comm, &flag);
}

static void survivors_shrink_until_a_sum_succeeds(void) {
    int sum = 0, members, revoked;
    for (int round = 0; round < 20; round++) {
        if (rank == 0 && round == 10) raise(SIGKILL);
        int is_good = MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS;
        if (!is_good) MPIX_Comm_revoke(comm);
        MPIX_Comm_agree(comm, &is_good);
        if (is_good) continue;
        MPI_Comm smaller;
        MPI_Request request;
        FAILS(MPIX_ERR_REVOKED, (MPIX_Comm_revoke(comm), MPI_Send(NULL, 0, MPI_INT, 1, 0, comm)));
        CHECK(MPIX_Comm_is_revoked(comm, &revoked) == MPI_SUCCESS && revoked);
        if (round == 0) MPIX_Comm_shrink(comm, &smaller);
        else MPIX_Comm_ishrink(comm, &smaller, &request), MPI_Wait(&request, IGNORE);
        MPI_Comm_free(&comm), comm = smaller;
    }
    MPI_Comm_size(comm, &members);
    CHECK(members == 2 && sum == 1 + 2);
}

int main(void) {
    MPI_Init(NULL, NULL), MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CHECK(size == 4);
    a_revocation_fails_sends_that_wait(), a_revocation_fails_the_making_of_communicators();
    a_receive_from_any_source_outlasts_a_death(), survivors_shrink_until_a_sum_succeeds();
    /* The buffered send to the dead is still there. */
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    printf("rank %d has survived\n", rank);
}
