! One program in each of the three interfaces: compile it with -DF08, with -DMODULE, or with neither for mpif.h.
! -DOWN adds what needs nemra's own modules.
#ifdef F08
#define HANDLE(kind) type(kind)
#define STATUS type(MPI_Status) :: status
#define SOURCE status%MPI_SOURCE
#else
#define HANDLE(kind) integer
#define STATUS integer :: status(MPI_STATUS_SIZE)
#define SOURCE status(MPI_SOURCE)
#endif
#define CHECK(holds) if (.not. (holds)) error stop __LINE__

program interfaces
#if defined F08
  use mpi_f08
#elif defined MODULE
  use mpi
#endif
  implicit none
#if !defined F08 && !defined MODULE
  include "mpif.h"
#endif
  integer :: rank, ranks, next, previous, error, length, which, key, i, numbers(6), heard(6)
  integer(MPI_ADDRESS_KIND) :: attribute
  integer(MPI_OFFSET_KIND) :: offset
  logical :: flag
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: text
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Comm) :: copy
  HANDLE(MPI_File) :: file
  STATUS

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  numbers = [(10 * rank + i, i = 1, 6)]

  ! Requests count from 1.
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(heard, 6, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests(2), error)
  call MPI_Send(numbers, 6, MPI_INTEGER, next, 0, MPI_COMM_WORLD, error)
  call MPI_Waitany(2, requests, which, status, error)
  CHECK(which == 2 .and. SOURCE == previous .and. heard(6) == 10 * previous + 6)

  heard = 0
  call MPI_Sendrecv(numbers(1:6:2), 3, MPI_INTEGER, next, 1, heard(6:1:-2), 3, MPI_INTEGER, previous, 1, &
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  CHECK(all(heard(2:6:2) == 10 * previous + [5, 3, 1]) .and. all(heard(1:5:2) == 0))

  call MPI_Allreduce(MPI_IN_PLACE, numbers, 6, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error)
  CHECK(numbers(2) == 10 * (ranks - 1) + 2)

  attribute = 2_MPI_ADDRESS_KIND**40
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, attribute, error)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, attribute + 1, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Comm_get_attr(copy, key, attribute, flag, error)
  CHECK(flag .and. attribute == 2_MPI_ADDRESS_KIND**40 + 1)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, attribute, flag, error)
  CHECK(flag .and. attribute == huge(0))

  call MPI_Comm_set_name(copy, " a copy   ", error)
  call MPI_Comm_get_name(copy, text, length, error)
  CHECK(length == 7 .and. text(:20) == " a copy")

  call MPI_File_open(copy, "numbers ", MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, file, error)
  call MPI_File_write_ordered(file, numbers, 6, MPI_INTEGER, status, error)
  call MPI_File_sync(file, error)
  call MPI_File_get_size(file, offset, error)
  call MPI_File_close(file, error)
  CHECK(offset == 24 * ranks .and. file == MPI_FILE_NULL)

#if defined F08 && defined OWN
  call sections
#endif
  call MPI_Get_library_version(text, length, error)
  call MPI_Finalize(error)
  if (rank == 0) print "(2a)", "passed on ", text(:5)

#if defined F08 && defined OWN
contains
  subroutine sections
    type point
      integer :: x, y
    end type
    type(point), asynchronous :: points(6)
    type(MPI_Datatype) :: pair, spaced
    type(MPI_Session) :: session
    integer(MPI_ADDRESS_KIND) :: position
    character :: packed(8)

    points = point(0, 0)
    call MPI_Irecv(points%y, 6, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
    call MPI_Send(numbers, 6, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
    call MPI_Wait(requests(1), status)
    CHECK(all(points%y == numbers) .and. all(points%x == 0))

    call MPI_Type_contiguous(2, MPI_INTEGER, pair)
    call MPI_Type_commit(pair)
    position = 0
    call MPI_Pack_external("external32", numbers(1:3:2), 1, pair, packed, 8_MPI_ADDRESS_KIND, position)
    CHECK(all(ichar(packed(4:8:4)) == numbers(1:3:2)))

    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, spaced)
    call MPI_Type_commit(spaced)
    call MPI_Sendrecv(numbers(1:6:2), 1, spaced, 0, 0, heard, 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, status)
    CHECK(all(heard(:2) == numbers(1:5:4)))

    call MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN)
    call MPI_Iallreduce(points%x, heard, 6, MPI_INTEGER, MPI_SUM, copy, requests(1), error)
    CHECK(error /= MPI_SUCCESS)

    ! The errors must not reach the handler of MPI_COMM_WORLD, which is fatal.
    call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, session)
    call MPI_Session_attach_buffer(session, numbers(1:6:2), 12, error)
    CHECK(error /= MPI_SUCCESS)
    call MPI_Session_finalize(session)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Buffer_attach(numbers(1:6:2), 12, error)
    CHECK(error /= MPI_SUCCESS)
  end subroutine
#endif
end program
