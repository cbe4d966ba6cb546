! What round.c measures. INTERFACE names the module.
program round_trip
  use INTERFACE
  implicit none
  integer, parameter :: batches = 200, rounds = 10000
  integer :: batch, round, error
  double precision :: value(1) = 1, best = 1, began

  call MPI_Init(error)
  do batch = 1, batches
    began = MPI_Wtime()
    do round = 1, rounds
      call MPI_Send(value, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, error)
      call MPI_Recv(value, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end do
    best = min(best, MPI_Wtime() - began)
  end do
  print "(f0.1)", best * 1e9 / rounds
  call MPI_Finalize(error)
end program
