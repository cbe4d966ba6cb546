//! The types and constants of the MPICH ABI. The header is generated from these.
#![allow(non_camel_case_types, non_snake_case)]

pub(crate) use std::ffi::{c_char, c_int as int, c_void as void};

/// Defines each alias, and records how C declares it.
macro_rules! types {
    ($($name:ident = $type:ty, $declaration:literal;)*) => {
        $(#[allow(dead_code, reason = "some are only for the header")] pub(crate) type $name = $type;)*
        #[cfg(test)]
        pub(crate) const TYPES: &[(&str, &str)] = &[$((stringify!($name), $declaration)),*];
    };
}

/// Defines each constant, and records its C type. A handle's bits need not fit a signed integer.
macro_rules! constants {
    ($($type:ident { $($name:ident = $value:expr,)* })*) => {
        $($(#[allow(dead_code, reason = "some are only for the header")]
        pub(crate) const $name: $type = { let value: i64 = $value; value as $type };)*)*
        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, &str, int)] = &[$($((stringify!($type), stringify!($name), $name),)*)*];
    };
}

types! {
    MPI_Comm = int, "int @";
    MPI_Datatype = int, "int @";
    MPI_Errhandler = int, "int @";
    MPI_Fint = int, "int @";
    MPI_Group = int, "int @";
    MPI_Info = int, "int @";
    MPI_Message = int, "int @";
    MPI_Op = int, "int @";
    MPI_Request = int, "int @";
    MPI_Win = int, "int @";
    MPI_Aint = isize, "long @";
    MPI_Count = i64, "long long @";
    MPI_Offset = i64, "long long @";
    MPI_User_function = unsafe extern "C" fn(*mut void, *mut void, *mut int, *mut MPI_Datatype),
        "void @(void *, void *, int *, MPI_Datatype *)";
    MPI_Comm_errhandler_function = unsafe extern "C" fn(*mut MPI_Comm, *mut int, ...), "void @(MPI_Comm *, int *, ...)";
    MPI_Win_errhandler_function = MPI_Comm_errhandler_function, "MPI_Comm_errhandler_function @";
    MPI_Copy_function = unsafe extern "C" fn(int, int, *mut void, *mut void, *mut void, *mut int) -> int,
        "int @(int, int, void *, void *, void *, int *)";
    MPI_Delete_function = unsafe extern "C" fn(int, int, *mut void, *mut void) -> int,
        "int @(int, int, void *, void *)";
    MPI_Comm_copy_attr_function = MPI_Copy_function, "MPI_Copy_function @";
    MPI_Comm_delete_attr_function = MPI_Delete_function, "MPI_Delete_function @";
    MPI_Type_copy_attr_function = MPI_Copy_function, "MPI_Copy_function @";
    MPI_Type_delete_attr_function = MPI_Delete_function, "MPI_Delete_function @";
    MPI_Win_copy_attr_function = MPI_Copy_function, "MPI_Copy_function @";
    MPI_Win_delete_attr_function = MPI_Delete_function, "MPI_Delete_function @";
}

/// The length in bytes is split over the first two fields, and the second's lowest bit means "cancelled".
#[repr(C)]
pub(crate) struct MPI_Status {
    pub(crate) count_lo: int,
    pub(crate) count_hi_and_cancelled: int,
    pub(crate) MPI_SOURCE: int,
    pub(crate) MPI_TAG: int,
    pub(crate) MPI_ERROR: int,
}

pub(crate) const MPI_IN_PLACE: *mut void = usize::MAX as *mut void;
pub(crate) const MPI_STATUS_IGNORE: *mut MPI_Status = std::ptr::without_provenance_mut(1);

constants! {
    int {
        MPI_VERSION = 3,
        MPI_SUBVERSION = 1,
        MPI_ANY_SOURCE = -2,
        MPI_ANY_TAG = -1,
        MPI_PROC_NULL = -1,
        MPI_ROOT = -3,
        MPI_UNDEFINED = -32766,
        MPI_BSEND_OVERHEAD = 96,
        MPI_MAX_ERROR_STRING = 512,
        MPI_MAX_INFO_KEY = 255,
        MPI_MAX_INFO_VAL = 1024,
        MPI_MAX_LIBRARY_VERSION_STRING = 8192,
        MPI_MAX_OBJECT_NAME = 128,
        MPI_MAX_PROCESSOR_NAME = 128,
        MPI_THREAD_SINGLE = 0,
        MPI_THREAD_FUNNELED = 1,
        MPI_THREAD_SERIALIZED = 2,
        MPI_THREAD_MULTIPLE = 3,
        MPI_IDENT = 0,
        MPI_CONGRUENT = 1,
        MPI_SIMILAR = 2,
        MPI_UNEQUAL = 3,
        MPI_COMM_TYPE_SHARED = 1,
        MPI_GRAPH = 1,
        MPI_CART = 2,
        MPI_DIST_GRAPH = 3,
        MPI_KEYVAL_INVALID = 0x2400_0000,
        MPI_TAG_UB = 0x6440_0001,
        MPI_HOST = 0x6440_0003,
        MPI_IO = 0x6440_0005,
        MPI_WTIME_IS_GLOBAL = 0x6440_0007,
        MPI_UNIVERSE_SIZE = 0x6440_0009,
        MPI_LASTUSEDCODE = 0x6440_000b,
        MPI_APPNUM = 0x6440_000d,
        MPI_WIN_BASE = 0x6600_0001,
        MPI_WIN_SIZE = 0x6600_0003,
        MPI_WIN_DISP_UNIT = 0x6600_0005,
        MPI_WIN_CREATE_FLAVOR = 0x6600_0007,
        MPI_WIN_MODEL = 0x6600_0009,
        MPI_WIN_FLAVOR_CREATE = 1,
        MPI_WIN_FLAVOR_ALLOCATE = 2,
        MPI_WIN_FLAVOR_DYNAMIC = 3,
        MPI_WIN_FLAVOR_SHARED = 4,
        MPI_WIN_SEPARATE = 1,
        MPI_WIN_UNIFIED = 2,
        MPI_LOCK_EXCLUSIVE = 234,
        MPI_LOCK_SHARED = 235,
        MPI_MODE_NOCHECK = 1024,
        MPI_MODE_NOSTORE = 2048,
        MPI_MODE_NOPUT = 4096,
        MPI_MODE_NOPRECEDE = 8192,
        MPI_MODE_NOSUCCEED = 16384,
        MPI_ORDER_C = 56,
        MPI_ORDER_FORTRAN = 57,
        MPI_DISTRIBUTE_BLOCK = 121,
        MPI_DISTRIBUTE_CYCLIC = 122,
        MPI_DISTRIBUTE_NONE = 123,
        MPI_DISTRIBUTE_DFLT_DARG = -49767,
        MPI_TYPECLASS_REAL = 1,
        MPI_TYPECLASS_INTEGER = 2,
        MPI_TYPECLASS_COMPLEX = 3,
        MPI_COMBINER_NAMED = 1,
        MPI_COMBINER_DUP = 2,
        MPI_COMBINER_CONTIGUOUS = 3,
        MPI_COMBINER_VECTOR = 4,
        MPI_COMBINER_HVECTOR = 6,
        MPI_COMBINER_INDEXED = 7,
        MPI_COMBINER_HINDEXED = 9,
        MPI_COMBINER_INDEXED_BLOCK = 10,
        MPI_COMBINER_STRUCT = 12,
        MPI_COMBINER_SUBARRAY = 13,
        MPI_COMBINER_DARRAY = 14,
        MPI_COMBINER_RESIZED = 18,
        MPI_COMBINER_HINDEXED_BLOCK = 19,
        MPI_SUCCESS = 0,
        MPI_ERR_BUFFER = 1,
        MPI_ERR_COUNT = 2,
        MPI_ERR_TYPE = 3,
        MPI_ERR_TAG = 4,
        MPI_ERR_COMM = 5,
        MPI_ERR_RANK = 6,
        MPI_ERR_ROOT = 7,
        MPI_ERR_GROUP = 8,
        MPI_ERR_OP = 9,
        MPI_ERR_TOPOLOGY = 10,
        MPI_ERR_DIMS = 11,
        MPI_ERR_ARG = 12,
        MPI_ERR_UNKNOWN = 13,
        MPI_ERR_TRUNCATE = 14,
        MPI_ERR_OTHER = 15,
        MPI_ERR_INTERN = 16,
        MPI_ERR_IN_STATUS = 17,
        MPI_ERR_PENDING = 18,
        MPI_ERR_REQUEST = 19,
        MPI_ERR_INFO = 28,
        MPI_ERR_INFO_KEY = 29,
        MPI_ERR_INFO_VALUE = 30,
        MPI_ERR_INFO_NOKEY = 31,
        MPI_ERR_IO = 32,
        MPI_ERR_NO_MEM = 34,
        MPI_ERR_NOT_SAME = 35,
        MPI_ERR_UNSUPPORTED_OPERATION = 44,
        MPI_ERR_WIN = 45,
        MPI_ERR_BASE = 46,
        MPI_ERR_LOCKTYPE = 47,
        MPI_ERR_KEYVAL = 48,
        MPI_ERR_RMA_CONFLICT = 49,
        MPI_ERR_RMA_SYNC = 50,
        MPI_ERR_SIZE = 51,
        MPI_ERR_DISP = 52,
        MPI_ERR_ASSERT = 53,
        MPI_ERR_RMA_RANGE = 55,
        MPI_ERR_RMA_ATTACH = 56,
        MPI_ERR_RMA_SHARED = 57,
        MPI_ERR_RMA_FLAVOR = 58,
        MPI_ERR_PROC_ABORTED = 76,
        MPI_ERR_LASTCODE = 0x3fff_ffff,
    }
    MPI_Comm {
        MPI_COMM_NULL = 0x0400_0000,
        MPI_COMM_WORLD = 0x4400_0000,
        MPI_COMM_SELF = 0x4400_0001,
    }
    MPI_Group {
        MPI_GROUP_NULL = 0x0800_0000,
        MPI_GROUP_EMPTY = 0x4800_0000,
    }
    MPI_Errhandler {
        MPI_ERRHANDLER_NULL = 0x1400_0000,
        MPI_ERRORS_ARE_FATAL = 0x5400_0000,
        MPI_ERRORS_RETURN = 0x5400_0001,
        MPI_ERRORS_ABORT = 0x5400_0003,
    }
    MPI_Info {
        MPI_INFO_NULL = 0x1c00_0000,
        MPI_INFO_ENV = 0x5c00_0001,
    }
    MPI_Request {
        MPI_REQUEST_NULL = 0x2c00_0000,
    }
    MPI_Message {
        MPI_MESSAGE_NULL = 0x2c00_0000,
        MPI_MESSAGE_NO_PROC = 0x6c00_0000,
    }
    MPI_Win {
        MPI_WIN_NULL = 0x2000_0000,
    }
    MPI_Op {
        MPI_OP_NULL = 0x1800_0000,
        MPI_MAX = 0x5800_0001,
        MPI_MIN = 0x5800_0002,
        MPI_SUM = 0x5800_0003,
        MPI_PROD = 0x5800_0004,
        MPI_LAND = 0x5800_0005,
        MPI_BAND = 0x5800_0006,
        MPI_LOR = 0x5800_0007,
        MPI_BOR = 0x5800_0008,
        MPI_LXOR = 0x5800_0009,
        MPI_BXOR = 0x5800_000a,
        MPI_MINLOC = 0x5800_000b,
        MPI_MAXLOC = 0x5800_000c,
        MPI_REPLACE = 0x5800_000d,
        MPI_NO_OP = 0x5800_000e,
    }
    MPI_Datatype {
        MPI_DATATYPE_NULL = 0x0c00_0000,
        MPI_LONG_LONG = 0x4c00_0809,
        MPI_C_COMPLEX = 0x4c00_0840,
    }
}
