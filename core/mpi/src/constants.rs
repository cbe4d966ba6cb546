//! The standard's named constants, as enums. Their numbers are each ABI's own.
#![allow(non_camel_case_types, reason = "the variants have the standard's names")]

/// The longest texts that the library writes, with their terminators. An ABI's constants must not be smaller.
pub mod limits {
    /// `MPI_MAX_DATAREP_STRING`
    pub const DATAREP: usize = 128;
    /// `MPI_MAX_ERROR_STRING`
    pub const ERROR_STRING: usize = 512;
    /// `MPI_MAX_INFO_KEY`, which leaves the terminator out.
    pub const INFO_KEY: usize = 255;
    /// `MPI_MAX_INFO_VAL`, which leaves the terminator out.
    pub const INFO_VALUE: usize = 1024;
    /// `MPI_MAX_LIBRARY_VERSION_STRING`
    pub const LIBRARY_VERSION: usize = 8192;
    /// `MPI_MAX_OBJECT_NAME`
    pub const OBJECT_NAME: usize = 128;
    /// `MPI_MAX_PROCESSOR_NAME`
    pub const PROCESSOR_NAME: usize = 128;
}

/// `MPI_VERSION` and `MPI_SUBVERSION`.
pub const VERSION: [usize; 2] = [5, 0];
/// What a buffered send takes of the attached buffer, beside its data.
pub const BSEND_OVERHEAD: usize = 96;

/// What a program promises as it synchronises a window. The library has no use for the other assertions.
#[derive(Clone, Copy, Debug)]
pub struct Assertions {
    /// `MPI_MODE_NOCHECK`
    pub no_check: bool,
    /// `MPI_MODE_NOSUCCEED`
    pub no_succeed: bool,
}

/// None: the world and `MPI_COMM_SELF` are created like other communicators, so that finding them takes no branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PredefinedComm {}

macro_rules! none_predefined {
    ($($name:ident)*) => {$(
        /// There are none.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {}
    )*};
}

none_predefined!(PredefinedWindow PredefinedFile PredefinedSession PredefinedControl PredefinedEnumeration PredefinedExperiment);

// Each is as wide as a place in a table, so that a handle is two plain numbers, which stay in registers.
macro_rules! enums {
    ($($(#[$doc:meta])* $name:ident: $($variant:ident)*;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(missing_docs, reason = "the standard says what each means")]
        #[repr(u32)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            /// Every value, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    )*};
}

enums! {
    /// The kinds of error.
    ErrorClass: MPI_SUCCESS MPI_ERR_BUFFER MPI_ERR_COUNT MPI_ERR_TYPE MPI_ERR_TAG MPI_ERR_COMM MPI_ERR_RANK MPI_ERR_ROOT
        MPI_ERR_GROUP MPI_ERR_OP MPI_ERR_TOPOLOGY MPI_ERR_DIMS MPI_ERR_ARG MPI_ERR_UNKNOWN MPI_ERR_TRUNCATE
        MPI_ERR_OTHER MPI_ERR_INTERN MPI_ERR_IN_STATUS MPI_ERR_PENDING MPI_ERR_REQUEST MPI_ERR_INFO MPI_ERR_INFO_KEY
        MPI_ERR_INFO_VALUE MPI_ERR_INFO_NOKEY MPI_ERR_IO MPI_ERR_NO_MEM MPI_ERR_NOT_SAME MPI_ERR_UNSUPPORTED_OPERATION
        MPI_ERR_WIN MPI_ERR_BASE MPI_ERR_LOCKTYPE MPI_ERR_KEYVAL MPI_ERR_RMA_CONFLICT MPI_ERR_RMA_SYNC MPI_ERR_SIZE
        MPI_ERR_DISP MPI_ERR_ASSERT MPI_ERR_RMA_RANGE MPI_ERR_RMA_ATTACH MPI_ERR_RMA_SHARED MPI_ERR_RMA_FLAVOR
        MPI_ERR_CONVERSION MPI_ERR_UNSUPPORTED_DATAREP MPI_ERR_PROC_ABORTED MPI_ERR_ACCESS MPI_ERR_AMODE
        MPI_ERR_BAD_FILE MPI_ERR_DUP_DATAREP MPI_ERR_FILE_EXISTS MPI_ERR_FILE_IN_USE MPI_ERR_FILE MPI_ERR_NO_SPACE
        MPI_ERR_NO_SUCH_FILE MPI_ERR_READ_ONLY MPI_ERR_NAME MPI_ERR_PORT MPI_ERR_QUOTA MPI_ERR_SERVICE MPI_ERR_SPAWN
        MPI_ERR_SESSION MPI_ERR_VALUE_TOO_LARGE MPI_ERR_ERRHANDLER MPI_ERR_ABI MPIX_ERR_PROC_FAILED
        MPIX_ERR_PROC_FAILED_PENDING MPIX_ERR_REVOKED MPI_T_ERR_MEMORY MPI_T_ERR_NOT_INITIALIZED MPI_T_ERR_CANNOT_INIT
        MPI_T_ERR_INVALID_INDEX MPI_T_ERR_INVALID_ITEM MPI_T_ERR_INVALID_HANDLE MPI_T_ERR_OUT_OF_HANDLES
        MPI_T_ERR_OUT_OF_SESSIONS MPI_T_ERR_INVALID_SESSION MPI_T_ERR_CVAR_SET_NOT_NOW MPI_T_ERR_CVAR_SET_NEVER
        MPI_T_ERR_PVAR_NO_STARTSTOP MPI_T_ERR_PVAR_NO_WRITE MPI_T_ERR_PVAR_NO_ATOMIC MPI_T_ERR_INVALID_NAME
        MPI_T_ERR_INVALID MPI_T_ERR_NOT_SUPPORTED MPI_T_ERR_NOT_ACCESSIBLE;
    /// How many threads may call, from the fewest up.
    ThreadLevel: MPI_THREAD_SINGLE MPI_THREAD_FUNNELED MPI_THREAD_SERIALIZED MPI_THREAD_MULTIPLE;
    /// How two groups or communicators are related.
    Comparison: MPI_IDENT MPI_CONGRUENT MPI_SIMILAR MPI_UNEQUAL;
    /// What the members of a new communicator have in common.
    SplitType: MPI_COMM_TYPE_SHARED MPI_COMM_TYPE_HW_GUIDED MPI_COMM_TYPE_HW_UNGUIDED MPI_COMM_TYPE_RESOURCE_GUIDED
        MPIX_COMM_TYPE_NEIGHBORHOOD;
    /// What a file pointer is moved from.
    Whence: MPI_SEEK_SET MPI_SEEK_CUR MPI_SEEK_END;
    /// Whom a tool variable is for.
    Verbosity: MPI_T_VERBOSITY_USER_BASIC MPI_T_VERBOSITY_TUNER_BASIC;
    /// What a tool variable belongs to.
    Binding: MPI_T_BIND_NO_OBJECT;
    /// Who must change a control variable together.
    Scope: MPI_T_SCOPE_LOCAL MPI_T_SCOPE_ALL_EQ;
    /// How a performance variable behaves.
    VariableClass: MPI_T_PVAR_CLASS_COUNTER;
    /// The handles of performance variables that always exist.
    PredefinedCounter: MPI_T_PVAR_ALL_HANDLES;
    /// The kinds of topology.
    Topology: MPI_GRAPH MPI_CART MPI_DIST_GRAPH;
    /// The attributes that the library sets.
    PredefinedKey: MPI_TAG_UB MPI_HOST MPI_IO MPI_WTIME_IS_GLOBAL MPI_UNIVERSE_SIZE MPI_LASTUSEDCODE MPI_APPNUM
        MPI_WIN_BASE MPI_WIN_SIZE MPI_WIN_DISP_UNIT MPI_WIN_CREATE_FLAVOR MPI_WIN_MODEL;
    /// How a window was made.
    Flavor: MPI_WIN_FLAVOR_CREATE MPI_WIN_FLAVOR_ALLOCATE MPI_WIN_FLAVOR_DYNAMIC MPI_WIN_FLAVOR_SHARED;
    /// The memory models of windows.
    Model: MPI_WIN_SEPARATE MPI_WIN_UNIFIED;
    /// The ways to lock a window.
    LockType: MPI_LOCK_EXCLUSIVE MPI_LOCK_SHARED;
    /// Which index of an array runs fastest.
    Order: MPI_ORDER_C MPI_ORDER_FORTRAN;
    /// How one dimension of an array is divided among processes.
    Distribution: MPI_DISTRIBUTE_BLOCK MPI_DISTRIBUTE_CYCLIC MPI_DISTRIBUTE_NONE;
    /// The kinds of number.
    TypeClass: MPI_TYPECLASS_REAL MPI_TYPECLASS_INTEGER MPI_TYPECLASS_COMPLEX;
    /// The constructors of datatypes.
    Combiner: MPI_COMBINER_NAMED MPI_COMBINER_DUP MPI_COMBINER_CONTIGUOUS MPI_COMBINER_VECTOR MPI_COMBINER_HVECTOR
        MPI_COMBINER_INDEXED MPI_COMBINER_HINDEXED MPI_COMBINER_INDEXED_BLOCK MPI_COMBINER_STRUCT MPI_COMBINER_SUBARRAY
        MPI_COMBINER_DARRAY MPI_COMBINER_RESIZED MPI_COMBINER_HINDEXED_BLOCK MPI_COMBINER_F90_REAL
        MPI_COMBINER_F90_COMPLEX MPI_COMBINER_F90_INTEGER;
    /// The requests of operations that finished as they started, which need no place in the table. The first has an
    /// empty status, and the second is a receive from `MPI_PROC_NULL`.
    PredefinedRequest: Finished FromNobody;
    /// The groups that always exist.
    PredefinedGroup: MPI_GROUP_EMPTY;
    /// The error handlers that always exist.
    PredefinedHandler: MPI_ERRORS_ARE_FATAL MPI_ERRORS_RETURN MPI_ERRORS_ABORT;
    /// The info objects that always exist.
    PredefinedInfo: MPI_INFO_ENV;
    /// The messages that always exist.
    PredefinedMessage: MPI_MESSAGE_NO_PROC;
    /// The operations that always exist.
    PredefinedOp: MPI_MAX MPI_MIN MPI_SUM MPI_PROD MPI_LAND MPI_BAND MPI_LOR MPI_BOR MPI_LXOR MPI_BXOR MPI_MINLOC
        MPI_MAXLOC MPI_REPLACE MPI_NO_OP;
    /// The datatypes that always exist.
    PredefinedType: MPI_LB MPI_UB MPI_CHAR MPI_SIGNED_CHAR MPI_UNSIGNED_CHAR MPI_WCHAR MPI_BYTE MPI_PACKED MPI_SHORT
        MPI_UNSIGNED_SHORT MPI_INT MPI_UNSIGNED MPI_LONG MPI_UNSIGNED_LONG MPI_LONG_LONG_INT MPI_UNSIGNED_LONG_LONG
        MPI_INT8_T MPI_INT16_T MPI_INT32_T MPI_INT64_T MPI_UINT8_T MPI_UINT16_T MPI_UINT32_T MPI_UINT64_T MPI_AINT
        MPI_OFFSET MPI_COUNT MPI_FLOAT MPI_DOUBLE MPI_LONG_DOUBLE MPI_C_BOOL MPI_C_FLOAT_COMPLEX MPI_C_DOUBLE_COMPLEX
        MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_BOOL MPI_CXX_FLOAT_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX
        MPI_CHARACTER MPI_LOGICAL MPI_INTEGER MPI_INTEGER1 MPI_INTEGER2 MPI_INTEGER4 MPI_INTEGER8 MPI_REAL MPI_REAL4
        MPI_REAL8 MPI_DOUBLE_PRECISION MPI_COMPLEX MPI_COMPLEX8 MPI_COMPLEX16 MPI_DOUBLE_COMPLEX MPI_2INT MPI_2INTEGER
        MPI_2REAL MPI_2DOUBLE_PRECISION MPI_FLOAT_INT MPI_DOUBLE_INT MPI_LONG_INT MPI_SHORT_INT MPI_LONG_DOUBLE_INT
        MPI_INTEGER16 MPI_REAL2 MPI_REAL16 MPI_COMPLEX4 MPI_COMPLEX32 MPI_LOGICAL1 MPI_LOGICAL2 MPI_LOGICAL4 MPI_LOGICAL8
        MPI_LOGICAL16 MPIX_C_FLOAT16 MPIX_BFLOAT16;
}
