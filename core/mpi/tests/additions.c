/* What MPI 4 and 5 have added, where other people's suites leave it out or cannot know nemra's answer. */
#include "check.h"

static void what_is_unsupported_says_so(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Comm children;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int code = MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
    MPI_Error_string(code, text, &length);
    CHECK(class_of(code) == MPI_ERR_UNSUPPORTED_OPERATION && strstr(text, "cannot start or join other jobs"));
}

static void null_handles_have_names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    CHECK(MPI_Comm_get_name(MPI_COMM_NULL, name, &length) == MPI_SUCCESS && strcmp(name, "MPI_COMM_NULL") == 0);
}

static void a_send_to_oneself_is_cancelled_at_once(void) {
    MPI_Request request;
    MPI_Status status;
    int flag;
    MPI_Issend(NULL, 0, MPI_INT, rank, 0, WORLD, &request), MPI_Cancel(&request), MPI_Test(&request, &flag, &status);
    CHECK(flag && (MPI_Test_cancelled(&status, &flag), flag));
}

static void a_matched_message_from_oneself_arrives_at_once(void) {
    MPI_Request requests[2];
    MPI_Message message;
    int out = 7, in = 0;
    MPI_Issend(&out, 1, MPI_INT, rank, 0, WORLD, &requests[0]), MPI_Mprobe(rank, 0, WORLD, &message, IGNORE);
    MPI_Imrecv(&in, 1, MPI_INT, &message, &requests[1]);
    CHECK(in == 7);
    MPI_Wait(&requests[0], IGNORE), MPI_Wait(&requests[1], IGNORE);
}

/* The standard forbids this order, but mpi4py's stand-in for an agreement has it. */
static void a_blocking_collective_may_overtake_a_nonblocking_one(void) {
    MPI_Request request;
    int ranks = 1;
    if (rank != 0) MPI_Barrier(WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank == 0) MPI_Barrier(WORLD);
    MPI_Wait(&request, IGNORE);
    CHECK(ranks == size);
}

static void an_info_object_reports_only_what_is_in_use(void) {
    char value[MPI_MAX_INFO_VAL];
    int length = sizeof value, flag;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_assert_no_any_tag", "true"), MPI_Info_set(info, "unheard_of", "1");
    MPI_Comm_dup_with_info(WORLD, info, &comm), MPI_Info_free(&info), MPI_Comm_get_info(comm, &info);
    MPI_Info_get_string(info, "mpi_assert_no_any_tag", &length, value, &flag);
    CHECK(flag && strcmp(value, "true") == 0);
    MPI_Info_get_string(info, "unheard_of", &length, value, &flag);
    CHECK(!flag);
    MPI_Info_free(&info), MPI_Comm_free(&comm);
}

static void a_session_makes_its_own_world(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int sum;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm), MPI_Group_free(&group);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == size * (size - 1) / 2);
    MPI_Comm_free(&comm), MPI_Session_finalize(&session);
}

static void counts_pass_two_billion(void) {
    const MPI_Count many = 5000000000;
    MPI_Count length, elements;
    MPI_Datatype type;
    MPI_Status status;
    int short_length;
    MPI_Type_contiguous_c(many, MPI_CHAR, &type), MPI_Type_size_c(type, &length), MPI_Type_size(type, &short_length);
    MPI_Status_set_elements_c(&status, MPI_CHAR, many), MPI_Get_count_c(&status, MPI_CHAR, &elements);
    CHECK(length == many && short_length == MPI_UNDEFINED && elements == many && count_of(&status, MPI_CHAR) == MPI_UNDEFINED);
    MPI_Type_free(&type);
}

static MPI_T_cvar_handle spin;

static void tools_see_parameters_and_counters(void) {
    char value[512];
    int counters, count;
    unsigned long long counted, total = 0;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handles[200];
    CHECK(MPI_T_cvar_read(spin, value) == MPI_SUCCESS && strcmp(value, "77us") == 0);
    CHECK(MPI_T_cvar_write(spin, "1ms") == MPI_T_ERR_CVAR_SET_NEVER);
    MPI_T_pvar_get_num(&counters), MPI_T_pvar_session_create(&session);
    CHECK(counters > 0 && counters <= 200);
    EACH(i, counters) MPI_T_pvar_handle_alloc(session, i, NULL, &handles[i], &count);
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    static char out[1 << 20], in[1 << 20];
    MPI_Sendrecv(out, sizeof out, MPI_CHAR, next, 0, in, sizeof in, MPI_CHAR, previous, 0, WORLD, IGNORE);
    EACH(i, counters) CHECK(MPI_T_pvar_read(session, handles[i], &counted) == MPI_SUCCESS), total += counted;
    CHECK(total > 0);
    MPI_T_pvar_session_free(&session), MPI_T_cvar_handle_free(&spin), MPI_T_finalize();
}

int main(void) {
    int provided, index, count;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_T_cvar_get_index("NEMRA_SPIN", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &spin, &count), MPI_T_cvar_write(spin, "77us");
    void (*const tests[])(void) = {what_is_unsupported_says_so, null_handles_have_names, a_send_to_oneself_is_cancelled_at_once,
                                   a_matched_message_from_oneself_arrives_at_once,
                                   an_info_object_reports_only_what_is_in_use, a_session_makes_its_own_world,
                                   a_blocking_collective_may_overtake_a_nonblocking_one, counts_pass_two_billion,
                                   tools_see_parameters_and_counters, NULL};
    return run(MPI_THREAD_SINGLE, tests);
}
