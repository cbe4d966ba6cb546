/* nemra's MPI library, with the MPICH ABI.
 * mpi.h is generated from mpi.h.in by `make bindings`. */
#ifndef NEMRA_MPI_H
#define NEMRA_MPI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message, MPI_Op, MPI_Request, MPI_Win;
typedef int MPI_Fint;
typedef long MPI_Aint;
typedef long long MPI_Count, MPI_Offset;
typedef struct MPI_Status { int count_lo, count_hi_and_cancelled, MPI_SOURCE, MPI_TAG, MPI_ERROR; } MPI_Status;

typedef int MPI_Comm_copy_attr_function(MPI_Comm oldcomm, int comm_keyval, void *extra_state, void *attribute_val_in, void *attribute_val_out, int *flag);
typedef int MPI_Comm_delete_attr_function(MPI_Comm comm, int comm_keyval, void *attribute_val, void *extra_state);
typedef void MPI_Comm_errhandler_function(MPI_Comm *comm, int *error_code, ...);
typedef int MPI_Copy_function(MPI_Comm oldcomm, int keyval, void *extra_state, void *attribute_val_in, void *attribute_val_out, int *flag);
typedef int MPI_Delete_function(MPI_Comm comm, int keyval, void *attribute_val, void *extra_state);
typedef int MPI_Type_copy_attr_function(MPI_Datatype oldtype, int type_keyval, void *extra_state, void *attribute_val_in, void *attribute_val_out, int *flag);
typedef int MPI_Type_delete_attr_function(MPI_Datatype datatype, int type_keyval, void *attribute_val, void *extra_state);
typedef void MPI_User_function(void *invec, void *inoutvec, int *len, MPI_Datatype *datatype);
typedef int MPI_Win_copy_attr_function(MPI_Win oldwin, int win_keyval, void *extra_state, void *attribute_val_in, void *attribute_val_out, int *flag);
typedef int MPI_Win_delete_attr_function(MPI_Win win, int win_keyval, void *attribute_val, void *extra_state);
typedef void MPI_Win_errhandler_function(MPI_Win *win, int *error_code, ...);

#define MPI_VERSION 3
#define MPI_SUBVERSION 1
#define MPI_ANY_SOURCE (-2)
#define MPI_ANY_TAG (-1)
#define MPI_PROC_NULL (-1)
#define MPI_ROOT (-3)
#define MPI_UNDEFINED (-32766)
#define MPI_BSEND_OVERHEAD 96
#define MPI_MAX_ERROR_STRING 512
#define MPI_MAX_INFO_KEY 255
#define MPI_MAX_INFO_VAL 1024
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_MAX_OBJECT_NAME 128
#define MPI_MAX_PROCESSOR_NAME 128
#define MPI_MODE_NOCHECK 1024
#define MPI_MODE_NOSTORE 2048
#define MPI_MODE_NOPUT 4096
#define MPI_MODE_NOPRECEDE 8192
#define MPI_MODE_NOSUCCEED 16384
#define MPI_DISTRIBUTE_DFLT_DARG (-49767)
#define MPI_ERR_LASTCODE 1073741823
#define MPI_SUCCESS 0
#define MPI_ERR_BUFFER 1
#define MPI_ERR_COUNT 2
#define MPI_ERR_TYPE 3
#define MPI_ERR_TAG 4
#define MPI_ERR_COMM 5
#define MPI_ERR_RANK 6
#define MPI_ERR_ROOT 7
#define MPI_ERR_GROUP 8
#define MPI_ERR_OP 9
#define MPI_ERR_TOPOLOGY 10
#define MPI_ERR_DIMS 11
#define MPI_ERR_ARG 12
#define MPI_ERR_UNKNOWN 13
#define MPI_ERR_TRUNCATE 14
#define MPI_ERR_OTHER 15
#define MPI_ERR_INTERN 16
#define MPI_ERR_IN_STATUS 17
#define MPI_ERR_PENDING 18
#define MPI_ERR_REQUEST 19
#define MPI_ERR_INFO 28
#define MPI_ERR_INFO_KEY 29
#define MPI_ERR_INFO_VALUE 30
#define MPI_ERR_INFO_NOKEY 31
#define MPI_ERR_IO 32
#define MPI_ERR_NO_MEM 34
#define MPI_ERR_NOT_SAME 35
#define MPI_ERR_UNSUPPORTED_OPERATION 44
#define MPI_ERR_WIN 45
#define MPI_ERR_BASE 46
#define MPI_ERR_LOCKTYPE 47
#define MPI_ERR_KEYVAL 48
#define MPI_ERR_RMA_CONFLICT 49
#define MPI_ERR_RMA_SYNC 50
#define MPI_ERR_SIZE 51
#define MPI_ERR_DISP 52
#define MPI_ERR_ASSERT 53
#define MPI_ERR_RMA_RANGE 55
#define MPI_ERR_RMA_ATTACH 56
#define MPI_ERR_RMA_SHARED 57
#define MPI_ERR_RMA_FLAVOR 58
#define MPI_ERR_CONVERSION 23
#define MPI_ERR_UNSUPPORTED_DATAREP 43
#define MPI_ERR_PROC_ABORTED 76
#define MPI_THREAD_SINGLE 0
#define MPI_THREAD_FUNNELED 1
#define MPI_THREAD_SERIALIZED 2
#define MPI_THREAD_MULTIPLE 3
#define MPI_IDENT 0
#define MPI_CONGRUENT 1
#define MPI_SIMILAR 2
#define MPI_UNEQUAL 3
#define MPI_COMM_TYPE_SHARED 1
#define MPI_GRAPH 1
#define MPI_CART 2
#define MPI_DIST_GRAPH 3
#define MPI_WIN_FLAVOR_CREATE 1
#define MPI_WIN_FLAVOR_ALLOCATE 2
#define MPI_WIN_FLAVOR_DYNAMIC 3
#define MPI_WIN_FLAVOR_SHARED 4
#define MPI_WIN_SEPARATE 1
#define MPI_WIN_UNIFIED 2
#define MPI_LOCK_EXCLUSIVE 234
#define MPI_LOCK_SHARED 235
#define MPI_ORDER_C 56
#define MPI_ORDER_FORTRAN 57
#define MPI_DISTRIBUTE_BLOCK 121
#define MPI_DISTRIBUTE_CYCLIC 122
#define MPI_DISTRIBUTE_NONE 123
#define MPI_TYPECLASS_REAL 1
#define MPI_TYPECLASS_INTEGER 2
#define MPI_TYPECLASS_COMPLEX 3
#define MPI_COMBINER_NAMED 1
#define MPI_COMBINER_DUP 2
#define MPI_COMBINER_CONTIGUOUS 3
#define MPI_COMBINER_VECTOR 4
#define MPI_COMBINER_HVECTOR 6
#define MPI_COMBINER_INDEXED 7
#define MPI_COMBINER_HINDEXED 9
#define MPI_COMBINER_INDEXED_BLOCK 10
#define MPI_COMBINER_STRUCT 12
#define MPI_COMBINER_SUBARRAY 13
#define MPI_COMBINER_DARRAY 14
#define MPI_COMBINER_RESIZED 18
#define MPI_COMBINER_HINDEXED_BLOCK 19
#define MPI_COMM_NULL ((MPI_Comm)0x04000000)
#define MPI_COMM_WORLD ((MPI_Comm)0x44000000)
#define MPI_COMM_SELF ((MPI_Comm)0x44000001)
#define MPI_DATATYPE_NULL ((MPI_Datatype)0x0c000000)
#define MPI_LB ((MPI_Datatype)0x4c000010)
#define MPI_UB ((MPI_Datatype)0x4c000011)
#define MPI_CHAR ((MPI_Datatype)0x4c000101)
#define MPI_SIGNED_CHAR ((MPI_Datatype)0x4c000118)
#define MPI_UNSIGNED_CHAR ((MPI_Datatype)0x4c000102)
#define MPI_WCHAR ((MPI_Datatype)0x4c00040e)
#define MPI_BYTE ((MPI_Datatype)0x4c00010d)
#define MPI_PACKED ((MPI_Datatype)0x4c00010f)
#define MPI_SHORT ((MPI_Datatype)0x4c000203)
#define MPI_UNSIGNED_SHORT ((MPI_Datatype)0x4c000204)
#define MPI_INT ((MPI_Datatype)0x4c000405)
#define MPI_UNSIGNED ((MPI_Datatype)0x4c000406)
#define MPI_LONG ((MPI_Datatype)0x4c000807)
#define MPI_UNSIGNED_LONG ((MPI_Datatype)0x4c000808)
#define MPI_LONG_LONG_INT ((MPI_Datatype)0x4c000809)
#define MPI_UNSIGNED_LONG_LONG ((MPI_Datatype)0x4c000819)
#define MPI_INT8_T ((MPI_Datatype)0x4c000137)
#define MPI_INT16_T ((MPI_Datatype)0x4c000238)
#define MPI_INT32_T ((MPI_Datatype)0x4c000439)
#define MPI_INT64_T ((MPI_Datatype)0x4c00083a)
#define MPI_UINT8_T ((MPI_Datatype)0x4c00013b)
#define MPI_UINT16_T ((MPI_Datatype)0x4c00023c)
#define MPI_UINT32_T ((MPI_Datatype)0x4c00043d)
#define MPI_UINT64_T ((MPI_Datatype)0x4c00083e)
#define MPI_AINT ((MPI_Datatype)0x4c000843)
#define MPI_OFFSET ((MPI_Datatype)0x4c000844)
#define MPI_COUNT ((MPI_Datatype)0x4c000845)
#define MPI_FLOAT ((MPI_Datatype)0x4c00040a)
#define MPI_DOUBLE ((MPI_Datatype)0x4c00080b)
#define MPI_LONG_DOUBLE ((MPI_Datatype)0x4c00100c)
#define MPI_C_BOOL ((MPI_Datatype)0x4c00013f)
#define MPI_C_FLOAT_COMPLEX ((MPI_Datatype)0x4c000840)
#define MPI_C_DOUBLE_COMPLEX ((MPI_Datatype)0x4c001041)
#define MPI_C_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x4c002042)
#define MPI_CXX_BOOL ((MPI_Datatype)0x4c000133)
#define MPI_CXX_FLOAT_COMPLEX ((MPI_Datatype)0x4c000834)
#define MPI_CXX_DOUBLE_COMPLEX ((MPI_Datatype)0x4c001035)
#define MPI_CXX_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x4c002036)
#define MPI_CHARACTER ((MPI_Datatype)0x4c00011a)
#define MPI_LOGICAL ((MPI_Datatype)0x4c00041d)
#define MPI_INTEGER ((MPI_Datatype)0x4c00041b)
#define MPI_INTEGER1 ((MPI_Datatype)0x4c00012d)
#define MPI_INTEGER2 ((MPI_Datatype)0x4c00022f)
#define MPI_INTEGER4 ((MPI_Datatype)0x4c000430)
#define MPI_INTEGER8 ((MPI_Datatype)0x4c000831)
#define MPI_REAL ((MPI_Datatype)0x4c00041c)
#define MPI_REAL4 ((MPI_Datatype)0x4c000427)
#define MPI_REAL8 ((MPI_Datatype)0x4c000829)
#define MPI_DOUBLE_PRECISION ((MPI_Datatype)0x4c00081f)
#define MPI_COMPLEX ((MPI_Datatype)0x4c00081e)
#define MPI_COMPLEX8 ((MPI_Datatype)0x4c000828)
#define MPI_COMPLEX16 ((MPI_Datatype)0x4c00102a)
#define MPI_DOUBLE_COMPLEX ((MPI_Datatype)0x4c001022)
#define MPI_2INT ((MPI_Datatype)0x4c000816)
#define MPI_2INTEGER ((MPI_Datatype)0x4c000820)
#define MPI_2REAL ((MPI_Datatype)0x4c000821)
#define MPI_2DOUBLE_PRECISION ((MPI_Datatype)0x4c001023)
#define MPI_FLOAT_INT ((MPI_Datatype)0x8c000000)
#define MPI_DOUBLE_INT ((MPI_Datatype)0x8c000001)
#define MPI_LONG_INT ((MPI_Datatype)0x8c000002)
#define MPI_SHORT_INT ((MPI_Datatype)0x8c000003)
#define MPI_LONG_DOUBLE_INT ((MPI_Datatype)0x8c000004)
#define MPI_LONG_LONG ((MPI_Datatype)0x4c000809)
#define MPI_C_COMPLEX ((MPI_Datatype)0x4c000840)
#define MPI_ERRHANDLER_NULL ((MPI_Errhandler)0x14000000)
#define MPI_ERRORS_ARE_FATAL ((MPI_Errhandler)0x54000000)
#define MPI_ERRORS_RETURN ((MPI_Errhandler)0x54000001)
#define MPI_ERRORS_ABORT ((MPI_Errhandler)0x54000003)
#define MPI_GROUP_NULL ((MPI_Group)0x08000000)
#define MPI_GROUP_EMPTY ((MPI_Group)0x48000000)
#define MPI_INFO_NULL ((MPI_Info)0x1c000000)
#define MPI_INFO_ENV ((MPI_Info)0x5c000001)
#define MPI_KEYVAL_INVALID 0x24000000
#define MPI_TAG_UB 0x64400001
#define MPI_HOST 0x64400003
#define MPI_IO 0x64400005
#define MPI_WTIME_IS_GLOBAL 0x64400007
#define MPI_UNIVERSE_SIZE 0x64400009
#define MPI_LASTUSEDCODE 0x6440000b
#define MPI_APPNUM 0x6440000d
#define MPI_WIN_BASE 0x66000001
#define MPI_WIN_SIZE 0x66000003
#define MPI_WIN_DISP_UNIT 0x66000005
#define MPI_WIN_CREATE_FLAVOR 0x66000007
#define MPI_WIN_MODEL 0x66000009
#define MPI_MESSAGE_NULL ((MPI_Message)0x2c000000)
#define MPI_MESSAGE_NO_PROC ((MPI_Message)0x6c000000)
#define MPI_OP_NULL ((MPI_Op)0x18000000)
#define MPI_MAX ((MPI_Op)0x58000001)
#define MPI_MIN ((MPI_Op)0x58000002)
#define MPI_SUM ((MPI_Op)0x58000003)
#define MPI_PROD ((MPI_Op)0x58000004)
#define MPI_LAND ((MPI_Op)0x58000005)
#define MPI_BAND ((MPI_Op)0x58000006)
#define MPI_LOR ((MPI_Op)0x58000007)
#define MPI_BOR ((MPI_Op)0x58000008)
#define MPI_LXOR ((MPI_Op)0x58000009)
#define MPI_BXOR ((MPI_Op)0x5800000a)
#define MPI_MINLOC ((MPI_Op)0x5800000b)
#define MPI_MAXLOC ((MPI_Op)0x5800000c)
#define MPI_REPLACE ((MPI_Op)0x5800000d)
#define MPI_NO_OP ((MPI_Op)0x5800000e)
#define MPI_REQUEST_NULL ((MPI_Request)0x2c000000)
#define MPI_WIN_NULL ((MPI_Win)0x20000000)

#define MPI_BOTTOM ((void *)0)
#define MPI_IN_PLACE ((void *)-1)
#define MPI_STATUS_IGNORE ((MPI_Status *)1)
#define MPI_STATUSES_IGNORE ((MPI_Status *)1)
#define MPI_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_DUP_FN MPIR_Dup_fn
#define MPI_COMM_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_COMM_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_COMM_DUP_FN MPIR_Dup_fn
#define MPI_TYPE_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_TYPE_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_TYPE_DUP_FN MPIR_Dup_fn
#define MPI_WIN_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_WIN_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_WIN_DUP_FN MPIR_Dup_fn
#define MPI_Comm_c2f(handle) ((int)(handle))
#define MPI_Comm_f2c(handle) ((int)(handle))
#define MPI_Errhandler_c2f(handle) ((int)(handle))
#define MPI_Errhandler_f2c(handle) ((int)(handle))
#define MPI_Group_c2f(handle) ((int)(handle))
#define MPI_Group_f2c(handle) ((int)(handle))
#define MPI_Info_c2f(handle) ((int)(handle))
#define MPI_Info_f2c(handle) ((int)(handle))
#define MPI_Message_c2f(handle) ((int)(handle))
#define MPI_Message_f2c(handle) ((int)(handle))
#define MPI_Op_c2f(handle) ((int)(handle))
#define MPI_Op_f2c(handle) ((int)(handle))
#define MPI_Request_c2f(handle) ((int)(handle))
#define MPI_Request_f2c(handle) ((int)(handle))
#define MPI_Type_c2f(handle) ((int)(handle))
#define MPI_Type_f2c(handle) ((int)(handle))
#define MPI_Win_c2f(handle) ((int)(handle))
#define MPI_Win_f2c(handle) ((int)(handle))

MPI_Copy_function MPIR_Dup_fn;

/* Declares a function under its own name and the profiling one. */
#define NEMRA_MPI(type, name, arguments) type name arguments; type P##name arguments

/* The environment */
NEMRA_MPI(int, MPI_Init, (int *argc, char ***argv));
NEMRA_MPI(int, MPI_Init_thread, (int *argc, char ***argv, int required, int *provided));
NEMRA_MPI(int, MPI_Finalize, (void));
NEMRA_MPI(int, MPI_Abort, (MPI_Comm comm, int errorcode));
NEMRA_MPI(int, MPI_Initialized, (int *flag));
NEMRA_MPI(int, MPI_Finalized, (int *flag));
NEMRA_MPI(int, MPI_Query_thread, (int *provided));
NEMRA_MPI(int, MPI_Is_thread_main, (int *flag));
NEMRA_MPI(int, MPI_Get_version, (int *version, int *subversion));
NEMRA_MPI(int, MPI_Get_library_version, (char *version, int *resultlen));
NEMRA_MPI(int, MPI_Get_processor_name, (char *name, int *resultlen));
NEMRA_MPI(double, MPI_Wtime, (void));
NEMRA_MPI(double, MPI_Wtick, (void));
NEMRA_MPI(int, MPI_Pcontrol, (const int level, ...));

/* Memory */
NEMRA_MPI(int, MPI_Alloc_mem, (MPI_Aint size, MPI_Info info, void *baseptr));
NEMRA_MPI(int, MPI_Free_mem, (void *base));

/* Errors */
NEMRA_MPI(int, MPI_Error_class, (int errorcode, int *errorclass));
NEMRA_MPI(int, MPI_Error_string, (int errorcode, char *string, int *resultlen));
NEMRA_MPI(int, MPI_Add_error_class, (int *errorclass));
NEMRA_MPI(int, MPI_Add_error_code, (int errorclass, int *errorcode));
NEMRA_MPI(int, MPI_Add_error_string, (int errorcode, const char *string));

/* Error handlers */
NEMRA_MPI(int, MPI_Comm_create_errhandler, (MPI_Comm_errhandler_function *comm_errhandler_fn, MPI_Errhandler *errhandler));
NEMRA_MPI(int, MPI_Comm_set_errhandler, (MPI_Comm comm, MPI_Errhandler errhandler));
NEMRA_MPI(int, MPI_Comm_get_errhandler, (MPI_Comm comm, MPI_Errhandler *errhandler));
NEMRA_MPI(int, MPI_Comm_call_errhandler, (MPI_Comm comm, int errorcode));
NEMRA_MPI(int, MPI_Win_create_errhandler, (MPI_Win_errhandler_function *win_errhandler_fn, MPI_Errhandler *errhandler));
NEMRA_MPI(int, MPI_Win_set_errhandler, (MPI_Win win, MPI_Errhandler errhandler));
NEMRA_MPI(int, MPI_Win_get_errhandler, (MPI_Win win, MPI_Errhandler *errhandler));
NEMRA_MPI(int, MPI_Win_call_errhandler, (MPI_Win win, int errorcode));
NEMRA_MPI(int, MPI_Errhandler_free, (MPI_Errhandler *errhandler));

/* Sends and receives */
NEMRA_MPI(int, MPI_Send, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm));
NEMRA_MPI(int, MPI_Isend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Send_init, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Rsend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm));
NEMRA_MPI(int, MPI_Irsend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Rsend_init, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Ssend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm));
NEMRA_MPI(int, MPI_Issend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Ssend_init, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Bsend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ibsend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Bsend_init, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Recv, (void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm, MPI_Status *status));
NEMRA_MPI(int, MPI_Irecv, (void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Recv_init, (void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Sendrecv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, int dest, int sendtag, void *recvbuf, int recvcount, MPI_Datatype recvtype, int source, int recvtag, MPI_Comm comm, MPI_Status *status));
NEMRA_MPI(int, MPI_Sendrecv_replace, (void *buf, int count, MPI_Datatype datatype, int dest, int sendtag, int source, int recvtag, MPI_Comm comm, MPI_Status *status));

/* Buffered sends */
NEMRA_MPI(int, MPI_Buffer_attach, (void *buffer, int size));
NEMRA_MPI(int, MPI_Buffer_detach, (void *buffer_addr, int *size));

/* Probes */
NEMRA_MPI(int, MPI_Probe, (int source, int tag, MPI_Comm comm, MPI_Status *status));
NEMRA_MPI(int, MPI_Iprobe, (int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status));
NEMRA_MPI(int, MPI_Mprobe, (int source, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status));
NEMRA_MPI(int, MPI_Improbe, (int source, int tag, MPI_Comm comm, int *flag, MPI_Message *message, MPI_Status *status));
NEMRA_MPI(int, MPI_Mrecv, (void *buf, int count, MPI_Datatype datatype, MPI_Message *message, MPI_Status *status));
NEMRA_MPI(int, MPI_Imrecv, (void *buf, int count, MPI_Datatype datatype, MPI_Message *message, MPI_Request *request));

/* Requests */
NEMRA_MPI(int, MPI_Start, (MPI_Request *request));
NEMRA_MPI(int, MPI_Startall, (int count, MPI_Request *array_of_requests));
NEMRA_MPI(int, MPI_Request_free, (MPI_Request *request));
NEMRA_MPI(int, MPI_Cancel, (MPI_Request *request));

/* Waiting and testing */
NEMRA_MPI(int, MPI_Wait, (MPI_Request *request, MPI_Status *status));
NEMRA_MPI(int, MPI_Waitall, (int count, MPI_Request *array_of_requests, MPI_Status *array_of_statuses));
NEMRA_MPI(int, MPI_Waitany, (int count, MPI_Request *array_of_requests, int *index, MPI_Status *status));
NEMRA_MPI(int, MPI_Waitsome, (int incount, MPI_Request *array_of_requests, int *outcount, int *array_of_indices, MPI_Status *array_of_statuses));
NEMRA_MPI(int, MPI_Test, (MPI_Request *request, int *flag, MPI_Status *status));
NEMRA_MPI(int, MPI_Testall, (int count, MPI_Request *array_of_requests, int *flag, MPI_Status *array_of_statuses));
NEMRA_MPI(int, MPI_Testany, (int count, MPI_Request *array_of_requests, int *index, int *flag, MPI_Status *status));
NEMRA_MPI(int, MPI_Testsome, (int incount, MPI_Request *array_of_requests, int *outcount, int *array_of_indices, MPI_Status *array_of_statuses));
NEMRA_MPI(int, MPI_Request_get_status, (MPI_Request request, int *flag, MPI_Status *status));

/* Statuses */
NEMRA_MPI(int, MPI_Get_count, (const MPI_Status *status, MPI_Datatype datatype, int *count));
NEMRA_MPI(int, MPI_Get_elements, (const MPI_Status *status, MPI_Datatype datatype, int *count));
NEMRA_MPI(int, MPI_Get_elements_x, (const MPI_Status *status, MPI_Datatype datatype, MPI_Count *count));
NEMRA_MPI(int, MPI_Test_cancelled, (const MPI_Status *status, int *flag));
NEMRA_MPI(int, MPI_Status_set_elements, (MPI_Status *status, MPI_Datatype datatype, int count));
NEMRA_MPI(int, MPI_Status_set_elements_x, (MPI_Status *status, MPI_Datatype datatype, MPI_Count count));
NEMRA_MPI(int, MPI_Status_set_cancelled, (MPI_Status *status, int flag));

/* Making datatypes */
NEMRA_MPI(int, MPI_Type_contiguous, (int count, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_vector, (int count, int blocklength, int stride, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_hvector, (int count, int blocklength, MPI_Aint stride, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_hvector, (int count, int blocklength, MPI_Aint stride, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_indexed, (int count, const int *array_of_blocklengths, const int *array_of_displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_hindexed, (int count, const int *array_of_blocklengths, const MPI_Aint *array_of_displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_hindexed, (int count, const int *array_of_blocklengths, const MPI_Aint *array_of_displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_indexed_block, (int count, int blocklength, const int *array_of_displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_hindexed_block, (int count, int blocklength, const MPI_Aint *array_of_displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_struct, (int count, const int *array_of_blocklengths, const MPI_Aint *array_of_displacements, const MPI_Datatype *array_of_types, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_struct, (int count, const int *array_of_blocklengths, const MPI_Aint *array_of_displacements, const MPI_Datatype *array_of_types, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_resized, (MPI_Datatype oldtype, MPI_Aint lb, MPI_Aint extent, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_dup, (MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_commit, (MPI_Datatype *datatype));
NEMRA_MPI(int, MPI_Type_free, (MPI_Datatype *datatype));

/* Datatypes of arrays */
NEMRA_MPI(int, MPI_Type_create_subarray, (int ndims, const int *array_of_sizes, const int *array_of_subsizes, const int *array_of_starts, int order, MPI_Datatype oldtype, MPI_Datatype *newtype));
NEMRA_MPI(int, MPI_Type_create_darray, (int size, int rank, int ndims, const int *array_of_gsizes, const int *array_of_distribs, const int *array_of_dargs, const int *array_of_psizes, int order, MPI_Datatype oldtype, MPI_Datatype *newtype));

/* Using datatypes */
NEMRA_MPI(int, MPI_Type_size, (MPI_Datatype datatype, int *size));
NEMRA_MPI(int, MPI_Type_size_x, (MPI_Datatype datatype, MPI_Count *size));
NEMRA_MPI(int, MPI_Type_get_extent, (MPI_Datatype datatype, MPI_Aint *lb, MPI_Aint *extent));
NEMRA_MPI(int, MPI_Type_get_extent_x, (MPI_Datatype datatype, MPI_Count *lb, MPI_Count *extent));
NEMRA_MPI(int, MPI_Type_get_true_extent, (MPI_Datatype datatype, MPI_Aint *true_lb, MPI_Aint *true_extent));
NEMRA_MPI(int, MPI_Type_get_true_extent_x, (MPI_Datatype datatype, MPI_Count *true_lb, MPI_Count *true_extent));
NEMRA_MPI(int, MPI_Type_extent, (MPI_Datatype datatype, MPI_Aint *extent));
NEMRA_MPI(int, MPI_Type_lb, (MPI_Datatype datatype, MPI_Aint *displacement));
NEMRA_MPI(int, MPI_Type_ub, (MPI_Datatype datatype, MPI_Aint *displacement));
NEMRA_MPI(int, MPI_Type_get_envelope, (MPI_Datatype datatype, int *num_integers, int *num_addresses, int *num_datatypes, int *combiner));
NEMRA_MPI(int, MPI_Type_get_contents, (MPI_Datatype datatype, int max_integers, int max_addresses, int max_datatypes, int *array_of_integers, MPI_Aint *array_of_addresses, MPI_Datatype *array_of_datatypes));
NEMRA_MPI(int, MPI_Type_match_size, (int typeclass, int size, MPI_Datatype *datatype));
NEMRA_MPI(int, MPI_Get_address, (const void *location, MPI_Aint *address));
NEMRA_MPI(int, MPI_Address, (const void *location, MPI_Aint *address));
NEMRA_MPI(MPI_Aint, MPI_Aint_add, (MPI_Aint base, MPI_Aint disp));
NEMRA_MPI(MPI_Aint, MPI_Aint_diff, (MPI_Aint addr1, MPI_Aint addr2));

/* Packing */
NEMRA_MPI(int, MPI_Pack_size, (int incount, MPI_Datatype datatype, MPI_Comm comm, int *size));
NEMRA_MPI(int, MPI_Pack, (const void *inbuf, int incount, MPI_Datatype datatype, void *outbuf, int outsize, int *position, MPI_Comm comm));
NEMRA_MPI(int, MPI_Unpack, (const void *inbuf, int insize, int *position, void *outbuf, int outcount, MPI_Datatype datatype, MPI_Comm comm));
NEMRA_MPI(int, MPI_Pack_external_size, (const char *datarep, int incount, MPI_Datatype datatype, MPI_Aint *size));
NEMRA_MPI(int, MPI_Pack_external, (const char *datarep, const void *inbuf, int incount, MPI_Datatype datatype, void *outbuf, MPI_Aint outsize, MPI_Aint *position));
NEMRA_MPI(int, MPI_Unpack_external, (const char *datarep, const void *inbuf, MPI_Aint insize, MPI_Aint *position, void *outbuf, int outcount, MPI_Datatype datatype));

/* Operations */
NEMRA_MPI(int, MPI_Op_create, (MPI_User_function *user_fn, int commute, MPI_Op *op));
NEMRA_MPI(int, MPI_Op_free, (MPI_Op *op));
NEMRA_MPI(int, MPI_Op_commutative, (MPI_Op op, int *commute));
NEMRA_MPI(int, MPI_Reduce_local, (const void *inbuf, void *inoutbuf, int count, MPI_Datatype datatype, MPI_Op op));

/* Collectives that move data */
NEMRA_MPI(int, MPI_Barrier, (MPI_Comm comm));
NEMRA_MPI(int, MPI_Ibarrier, (MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Barrier_init, (MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Bcast, (void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ibcast, (void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Bcast_init, (void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Gather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
NEMRA_MPI(int, MPI_Igather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Gather_init, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Gatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, int root, MPI_Comm comm));
NEMRA_MPI(int, MPI_Igatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Gatherv_init, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Allgather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iallgather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Allgather_init, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Allgatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iallgatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Allgatherv_init, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Scatter, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iscatter, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Scatter_init, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Scatterv, (const void *sendbuf, const int *sendcounts, const int *displs, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iscatterv, (const void *sendbuf, const int *sendcounts, const int *displs, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Scatterv_init, (const void *sendbuf, const int *sendcounts, const int *displs, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Alltoall, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ialltoall, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Alltoall_init, (const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Alltoallv, (const void *sendbuf, const int *sendcounts, const int *sdispls, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *rdispls, MPI_Datatype recvtype, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ialltoallv, (const void *sendbuf, const int *sendcounts, const int *sdispls, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *rdispls, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Alltoallv_init, (const void *sendbuf, const int *sendcounts, const int *sdispls, MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *rdispls, MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Alltoallw, (const void *sendbuf, const int *sendcounts, const int *sdispls, const MPI_Datatype *sendtypes, void *recvbuf, const int *recvcounts, const int *rdispls, const MPI_Datatype *recvtypes, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ialltoallw, (const void *sendbuf, const int *sendcounts, const int *sdispls, const MPI_Datatype *sendtypes, void *recvbuf, const int *recvcounts, const int *rdispls, const MPI_Datatype *recvtypes, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Alltoallw_init, (const void *sendbuf, const int *sendcounts, const int *sdispls, const MPI_Datatype *sendtypes, void *recvbuf, const int *recvcounts, const int *rdispls, const MPI_Datatype *recvtypes, MPI_Comm comm, MPI_Info info, MPI_Request *request));

/* Collectives that combine data */
NEMRA_MPI(int, MPI_Allreduce, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iallreduce, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Allreduce_init, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Reduce, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ireduce, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Reduce_init, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Scan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iscan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Scan_init, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Exscan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
NEMRA_MPI(int, MPI_Iexscan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Exscan_init, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Reduce_scatter_block, (const void *sendbuf, void *recvbuf, int recvcount, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ireduce_scatter_block, (const void *sendbuf, void *recvbuf, int recvcount, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Reduce_scatter_block_init, (const void *sendbuf, void *recvbuf, int recvcount, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request));
NEMRA_MPI(int, MPI_Reduce_scatter, (const void *sendbuf, void *recvbuf, const int *recvcounts, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
NEMRA_MPI(int, MPI_Ireduce_scatter, (const void *sendbuf, void *recvbuf, const int *recvcounts, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
NEMRA_MPI(int, MPI_Reduce_scatter_init, (const void *sendbuf, void *recvbuf, const int *recvcounts, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request));

/* Groups */
NEMRA_MPI(int, MPI_Group_size, (MPI_Group group, int *size));
NEMRA_MPI(int, MPI_Group_rank, (MPI_Group group, int *rank));
NEMRA_MPI(int, MPI_Group_translate_ranks, (MPI_Group group1, int n, const int *ranks1, MPI_Group group2, int *ranks2));
NEMRA_MPI(int, MPI_Group_compare, (MPI_Group group1, MPI_Group group2, int *result));
NEMRA_MPI(int, MPI_Group_union, (MPI_Group group1, MPI_Group group2, MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_intersection, (MPI_Group group1, MPI_Group group2, MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_difference, (MPI_Group group1, MPI_Group group2, MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_incl, (MPI_Group group, int n, const int *ranks, MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_excl, (MPI_Group group, int n, const int *ranks, MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_range_incl, (MPI_Group group, int n, int ranges[][3], MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_range_excl, (MPI_Group group, int n, int ranges[][3], MPI_Group *newgroup));
NEMRA_MPI(int, MPI_Group_free, (MPI_Group *group));

/* Communicators */
NEMRA_MPI(int, MPI_Comm_rank, (MPI_Comm comm, int *rank));
NEMRA_MPI(int, MPI_Comm_size, (MPI_Comm comm, int *size));
NEMRA_MPI(int, MPI_Comm_group, (MPI_Comm comm, MPI_Group *group));
NEMRA_MPI(int, MPI_Comm_compare, (MPI_Comm comm1, MPI_Comm comm2, int *result));
NEMRA_MPI(int, MPI_Comm_dup, (MPI_Comm comm, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Comm_dup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Comm_create, (MPI_Comm comm, MPI_Group group, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Comm_split, (MPI_Comm comm, int color, int key, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Comm_split_type, (MPI_Comm comm, int split_type, int key, MPI_Info info, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Comm_free, (MPI_Comm *comm));
NEMRA_MPI(int, MPI_Comm_disconnect, (MPI_Comm *comm));
NEMRA_MPI(int, MPI_Comm_test_inter, (MPI_Comm comm, int *flag));
NEMRA_MPI(int, MPI_Comm_get_parent, (MPI_Comm *parent));
NEMRA_MPI(int, MPI_Comm_set_info, (MPI_Comm comm, MPI_Info info));
NEMRA_MPI(int, MPI_Comm_get_info, (MPI_Comm comm, MPI_Info *info_used));

/* Topologies */
NEMRA_MPI(int, MPI_Dims_create, (int nnodes, int ndims, int *dims));
NEMRA_MPI(int, MPI_Cart_create, (MPI_Comm comm_old, int ndims, const int *dims, const int *periods, int reorder, MPI_Comm *comm_cart));
NEMRA_MPI(int, MPI_Cart_map, (MPI_Comm comm, int ndims, const int *dims, const int *periods, int *newrank));
NEMRA_MPI(int, MPI_Cart_sub, (MPI_Comm comm, const int *remain_dims, MPI_Comm *newcomm));
NEMRA_MPI(int, MPI_Topo_test, (MPI_Comm comm, int *status));
NEMRA_MPI(int, MPI_Cartdim_get, (MPI_Comm comm, int *ndims));
NEMRA_MPI(int, MPI_Cart_get, (MPI_Comm comm, int maxdims, int *dims, int *periods, int *coords));
NEMRA_MPI(int, MPI_Cart_coords, (MPI_Comm comm, int rank, int maxdims, int *coords));
NEMRA_MPI(int, MPI_Cart_rank, (MPI_Comm comm, const int *coords, int *rank));
NEMRA_MPI(int, MPI_Cart_shift, (MPI_Comm comm, int direction, int disp, int *rank_source, int *rank_dest));

/* Attributes and names */
NEMRA_MPI(int, MPI_Comm_create_keyval, (MPI_Comm_copy_attr_function *comm_copy_attr_fn, MPI_Comm_delete_attr_function *comm_delete_attr_fn, int *comm_keyval, void *extra_state));
NEMRA_MPI(int, MPI_Comm_free_keyval, (int *comm_keyval));
NEMRA_MPI(int, MPI_Comm_set_attr, (MPI_Comm comm, int comm_keyval, void *attribute_val));
NEMRA_MPI(int, MPI_Comm_get_attr, (MPI_Comm comm, int comm_keyval, void *attribute_val, int *flag));
NEMRA_MPI(int, MPI_Comm_delete_attr, (MPI_Comm comm, int comm_keyval));
NEMRA_MPI(int, MPI_Comm_set_name, (MPI_Comm comm, const char *comm_name));
NEMRA_MPI(int, MPI_Comm_get_name, (MPI_Comm comm, char *comm_name, int *resultlen));
NEMRA_MPI(int, MPI_Keyval_create, (MPI_Copy_function *copy_fn, MPI_Delete_function *delete_fn, int *keyval, void *extra_state));
NEMRA_MPI(int, MPI_Keyval_free, (int *keyval));
NEMRA_MPI(int, MPI_Attr_put, (MPI_Comm comm, int keyval, void *attribute_val));
NEMRA_MPI(int, MPI_Attr_get, (MPI_Comm comm, int keyval, void *attribute_val, int *flag));
NEMRA_MPI(int, MPI_Attr_delete, (MPI_Comm comm, int keyval));
NEMRA_MPI(int, MPI_Type_create_keyval, (MPI_Type_copy_attr_function *type_copy_attr_fn, MPI_Type_delete_attr_function *type_delete_attr_fn, int *type_keyval, void *extra_state));
NEMRA_MPI(int, MPI_Type_free_keyval, (int *type_keyval));
NEMRA_MPI(int, MPI_Type_set_attr, (MPI_Datatype datatype, int type_keyval, void *attribute_val));
NEMRA_MPI(int, MPI_Type_get_attr, (MPI_Datatype datatype, int type_keyval, void *attribute_val, int *flag));
NEMRA_MPI(int, MPI_Type_delete_attr, (MPI_Datatype datatype, int type_keyval));
NEMRA_MPI(int, MPI_Type_set_name, (MPI_Datatype datatype, const char *type_name));
NEMRA_MPI(int, MPI_Type_get_name, (MPI_Datatype datatype, char *type_name, int *resultlen));
NEMRA_MPI(int, MPI_Win_create_keyval, (MPI_Win_copy_attr_function *win_copy_attr_fn, MPI_Win_delete_attr_function *win_delete_attr_fn, int *win_keyval, void *extra_state));
NEMRA_MPI(int, MPI_Win_free_keyval, (int *win_keyval));
NEMRA_MPI(int, MPI_Win_set_attr, (MPI_Win win, int win_keyval, void *attribute_val));
NEMRA_MPI(int, MPI_Win_get_attr, (MPI_Win win, int win_keyval, void *attribute_val, int *flag));
NEMRA_MPI(int, MPI_Win_delete_attr, (MPI_Win win, int win_keyval));
NEMRA_MPI(int, MPI_Win_set_name, (MPI_Win win, const char *win_name));
NEMRA_MPI(int, MPI_Win_get_name, (MPI_Win win, char *win_name, int *resultlen));

/* Info objects */
NEMRA_MPI(int, MPI_Info_create, (MPI_Info *info));
NEMRA_MPI(int, MPI_Info_dup, (MPI_Info info, MPI_Info *newinfo));
NEMRA_MPI(int, MPI_Info_free, (MPI_Info *info));
NEMRA_MPI(int, MPI_Info_set, (MPI_Info info, const char *key, const char *value));
NEMRA_MPI(int, MPI_Info_delete, (MPI_Info info, const char *key));
NEMRA_MPI(int, MPI_Info_get, (MPI_Info info, const char *key, int valuelen, char *value, int *flag));
NEMRA_MPI(int, MPI_Info_get_string, (MPI_Info info, const char *key, int *buflen, char *value, int *flag));
NEMRA_MPI(int, MPI_Info_get_valuelen, (MPI_Info info, const char *key, int *valuelen, int *flag));
NEMRA_MPI(int, MPI_Info_get_nkeys, (MPI_Info info, int *nkeys));
NEMRA_MPI(int, MPI_Info_get_nthkey, (MPI_Info info, int n, char *key));

/* Windows */
NEMRA_MPI(int, MPI_Win_create, (void *base, MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm, MPI_Win *win));
NEMRA_MPI(int, MPI_Win_allocate, (MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm, void *baseptr, MPI_Win *win));
NEMRA_MPI(int, MPI_Win_allocate_shared, (MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm, void *baseptr, MPI_Win *win));
NEMRA_MPI(int, MPI_Win_shared_query, (MPI_Win win, int rank, MPI_Aint *size, int *disp_unit, void *baseptr));
NEMRA_MPI(int, MPI_Win_free, (MPI_Win *win));
NEMRA_MPI(int, MPI_Win_get_group, (MPI_Win win, MPI_Group *group));
NEMRA_MPI(int, MPI_Win_set_info, (MPI_Win win, MPI_Info info));
NEMRA_MPI(int, MPI_Win_get_info, (MPI_Win win, MPI_Info *info_used));
NEMRA_MPI(int, MPI_Win_create_dynamic, (MPI_Info info, MPI_Comm comm, MPI_Win *win));
NEMRA_MPI(int, MPI_Win_attach, (MPI_Win win, void *base, MPI_Aint size));
NEMRA_MPI(int, MPI_Win_detach, (MPI_Win win, const void *base));

/* Synchronising windows */
NEMRA_MPI(int, MPI_Win_fence, (int assert, MPI_Win win));
NEMRA_MPI(int, MPI_Win_lock, (int lock_type, int rank, int assert, MPI_Win win));
NEMRA_MPI(int, MPI_Win_unlock, (int rank, MPI_Win win));
NEMRA_MPI(int, MPI_Win_lock_all, (int assert, MPI_Win win));
NEMRA_MPI(int, MPI_Win_unlock_all, (MPI_Win win));
NEMRA_MPI(int, MPI_Win_flush, (int rank, MPI_Win win));
NEMRA_MPI(int, MPI_Win_flush_all, (MPI_Win win));
NEMRA_MPI(int, MPI_Win_flush_local, (int rank, MPI_Win win));
NEMRA_MPI(int, MPI_Win_flush_local_all, (MPI_Win win));
NEMRA_MPI(int, MPI_Win_sync, (MPI_Win win));
NEMRA_MPI(int, MPI_Win_post, (MPI_Group group, int assert, MPI_Win win));
NEMRA_MPI(int, MPI_Win_start, (MPI_Group group, int assert, MPI_Win win));
NEMRA_MPI(int, MPI_Win_complete, (MPI_Win win));
NEMRA_MPI(int, MPI_Win_wait, (MPI_Win win));
NEMRA_MPI(int, MPI_Win_test, (MPI_Win win, int *flag));

/* Remote memory access */
NEMRA_MPI(int, MPI_Put, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Win win));
NEMRA_MPI(int, MPI_Rput, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Win win, MPI_Request *request));
NEMRA_MPI(int, MPI_Get, (void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Win win));
NEMRA_MPI(int, MPI_Rget, (void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Win win, MPI_Request *request));
NEMRA_MPI(int, MPI_Accumulate, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Op op, MPI_Win win));
NEMRA_MPI(int, MPI_Raccumulate, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Op op, MPI_Win win, MPI_Request *request));
NEMRA_MPI(int, MPI_Get_accumulate, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, void *result_addr, int result_count, MPI_Datatype result_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Op op, MPI_Win win));
NEMRA_MPI(int, MPI_Rget_accumulate, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, void *result_addr, int result_count, MPI_Datatype result_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, MPI_Op op, MPI_Win win, MPI_Request *request));
NEMRA_MPI(int, MPI_Fetch_and_op, (const void *origin_addr, void *result_addr, MPI_Datatype datatype, int target_rank, MPI_Aint target_disp, MPI_Op op, MPI_Win win));
NEMRA_MPI(int, MPI_Compare_and_swap, (const void *origin_addr, const void *compare_addr, void *result_addr, MPI_Datatype datatype, int target_rank, MPI_Aint target_disp, MPI_Win win));

#undef NEMRA_MPI

#ifdef __cplusplus
}
#endif

#endif
