# shellcheck shell=bash disable=SC2154 # `ci/mpi` sets the variables.
# Part of `ci/mpi`: the installed launcher and compiler wrappers, as scripts for MPICH call them.

programs_are_numbered() {
    "$prefix/bin/mpicc" "$tests/appnum.c" -o appnum &&
        isolated timeout 60 "$prefix/bin/mpirun" "$@" -n 1 ./appnum 0 : -n 2 ./appnum 1 : ./appnum 2
}

wrappers_take_mpichs_options() (
    PATH=$prefix/bin:$PATH
    MPICH_CC=one mpicc -compile_info -c a.c | grep -x "one -I$prefix/include -c a.c" &&
        MPICH_CXX=one mpic++ -cxx=two -link-info | grep '^two .* -lmpi$' &&
        MPICH_F77=three mpif77 -show | grep '^three .* -lmpifort -lmpi$' &&
        mpicc -profile=tool -show-link-info | grep -e '^-L.* -ltool -lmpi$' &&
        mpicc -v | grep '^mpicc for nemra ' &&
        { MPICH_CC=mpicc timeout 10 mpicc a.c 2>&1 || true; } | grep 'this wrapper itself'
)

check_commands() {
    check "several programs get their MPI_APPNUM" programs_are_numbered
    check "they get it under Hydra too" programs_are_numbered --via hydra
    check "the wrappers take MPICH's options" wrappers_take_mpichs_options
}
