! The modules `mpi` and `mpi_f08`. They only declare: the routines are in C.
! The modules that these two are made of have MPICH's names, since prebuilt programs import symbols from them.

! The preprocessor is a traditional one, which joins words around an empty comment.
#define HANDLES(X) X(Comm) X(Datatype) X(Errhandler) X(File) X(Group) X(Info) X(Message) X(Op) X(Request) X(Session) X(Win)
#define SIZES(X) X(character, character) X(logical, logical) X(xint8, integer(1)) X(xint16, integer(2)) \
  X(xint32, integer(4)) X(xint64, integer(8)) X(xreal32, real(4)) X(xreal64, real(8)) X(xreal128, real(16)) \
  X(xcomplex32, complex(4)) X(xcomplex64, complex(8)) X(xcomplex128, complex(16))

module mpi_f08_types
  implicit none

#define DECLARE(k) type, bind(C) :: MPI_/**/k; integer(4) :: MPI_VAL; end type;
  HANDLES(DECLARE)

  type, bind(C) :: MPI_Status
    integer(4) :: count_lo, count_hi_and_cancelled, MPI_SOURCE, MPI_TAG, MPI_ERROR
  end type

#define LIST(k, op) module procedure MPI_/**/k/**/_/**/op, MPI_/**/k/**/_f08_/**/op/**/_f, MPI_/**/k/**/_f_/**/op/**/_f08;
#define LIST_EQUAL(k) LIST(k,eq)
#define LIST_UNEQUAL(k) LIST(k,neq)
#define LIST_SIZE(name, declared) module procedure MPI_Sizeof_/**/name;
  interface operator(==)
    HANDLES(LIST_EQUAL)
  end interface
  interface operator(/=)
    HANDLES(LIST_UNEQUAL)
  end interface
  interface MPI_Sizeof
    SIZES(LIST_SIZE)
  end interface

contains

#define COMPARISON(name, left, right, result) \
  elemental logical function name(a, b); left, intent(in) :: a; right, intent(in) :: b; name = result; end function;
#define COMPARISONS(k, op, sign) \
  COMPARISON(MPI_/**/k/**/_/**/op, type(MPI_/**/k), type(MPI_/**/k), a%MPI_VAL sign b%MPI_VAL) \
  COMPARISON(MPI_/**/k/**/_f08_/**/op/**/_f, type(MPI_/**/k), integer, a%MPI_VAL sign b) \
  COMPARISON(MPI_/**/k/**/_f_/**/op/**/_f08, integer, type(MPI_/**/k), a sign b%MPI_VAL)
#define DEFINE(k) COMPARISONS(k,eq,==) COMPARISONS(k,neq,/=)
  HANDLES(DEFINE)

#define DEFINE_SIZE(name, declared) subroutine MPI_Sizeof_/**/name(x, size, ierror); declared :: x(..); \
  integer, intent(out) :: size; integer, optional, intent(out) :: ierror; \
  size = storage_size(x) / 8; if (present(ierror)) ierror = 0; end subroutine;
  SIZES(DEFINE_SIZE)
end module

module mpi_f08_compile_constants
  use mpi_f08_types
  implicit none
  include "f08_constants.inc"
  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .true., MPI_ASYNC_PROTECTS_NONBLOCKING = .true.
end module

module mpi_f08_link_constants
  use mpi_f08_types
  implicit none
#define NAMED(symbol) bind(C, name = symbol), target
  integer(4), NAMED("MPIR_F08_MPI_BOTTOM") :: MPI_BOTTOM
  integer(4), NAMED("MPIR_F08_MPI_IN_PLACE") :: MPI_IN_PLACE
  type(MPI_Status), NAMED("MPIR_F08_MPI_STATUS_IGNORE_OBJ") :: MPI_STATUS_IGNORE
  type(MPI_Status), NAMED("MPIR_F08_MPI_STATUSES_IGNORE_OBJ") :: MPI_STATUSES_IGNORE(1)
  integer(4), NAMED("__mpi_f08_link_constants_MOD_mpi_buffer_automatic") :: MPI_BUFFER_AUTOMATIC
  integer(4), NAMED("__mpi_f08_link_constants_MOD_mpi_unweighted") :: MPI_UNWEIGHTED(1)
  integer(4), NAMED("__mpi_f08_link_constants_MOD_mpi_weights_empty") :: MPI_WEIGHTS_EMPTY(1)
  integer(4), NAMED("__mpi_f08_link_constants_MOD_mpi_errcodes_ignore") :: MPI_ERRCODES_IGNORE(1)
  character, NAMED("__mpi_f08_link_constants_MOD_mpi_argv_null") :: MPI_ARGV_NULL(1)
  character, NAMED("__mpi_f08_link_constants_MOD_mpi_argvs_null") :: MPI_ARGVS_NULL(1, 1)
end module

module mpi_f08
  use mpi_f08_types
  use mpi_f08_compile_constants
  use mpi_f08_link_constants
  implicit none
  include "f08_callbacks.inc"
  include "f08_interfaces.inc"

#define PREDEFINED(k) procedure(MPI_/**/k/**/_copy_attr_function) :: MPI_/**/k/**/_DUP_FN, MPI_/**/k/**/_NULL_COPY_FN; \
  procedure(MPI_/**/k/**/_delete_attr_function) :: MPI_/**/k/**/_NULL_DELETE_FN
  PREDEFINED(Comm)
  PREDEFINED(Type)
  PREDEFINED(Win)
  procedure(MPI_Datarep_conversion_function) :: MPI_CONVERSION_FN_NULL
  procedure(MPI_Datarep_conversion_function_c) :: MPI_CONVERSION_FN_NULL_C

  interface MPI_F_sync_reg
    subroutine MPI_F_sync_reg_f08ts(buf)
      type(*), dimension(..), asynchronous :: buf
    end subroutine
  end interface
end module

module mpi
  use mpi_f08_types
  implicit none
  include "mpif.h"
  include "mpi_interfaces.inc"

  interface
    subroutine MPI_F_sync_reg(buf)
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
      type(*) :: buf(*)
    end subroutine
  end interface
end module
