# shellcheck shell=bash disable=SC2154 # `ci/mpi` sets the variables.
# Part of `ci/mpi`: the headers and symbols against MPICH's, and the other languages.

# describe HEADER: a program that prints the constants which both our HEADER and the compiler's have, and each type's layout.
describe() {
    printf '#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n'
    printf '#define SHOW(x) printf("%%s %%lld\\n", #x, (long long)(x));\nint main(void) {\n'
    grep -oP '^#define \KMPIX?_\w+(?= )' "$prefix/include/$1" | grep -Fwf known | grep -vE "^($2)$" | sed 's/.*/SHOW(&)/'
    grep -oP '^typedef .*[ *]\KMPI_(?!\w*(function|_fn))\w+(?=;)' "$prefix/include/$1" | grep -Fwf known |
        sed 's/.*/SHOW(sizeof(&)) SHOW(_Alignof(&))/'
    printf 'SHOW(offsetof(MPI_Status, %s))\n' MPI_SOURCE MPI_TAG MPI_ERROR
    echo '}'
}

# names COMPILER...: the names that its header declares or defines.
names() { echo '#include <mpi.h>' | "$@" -E -dD -x c - | grep -oP '\bMPIX?_\w+' | sort -u; }

# same_values HEADER EXCEPTIONS OUR_COMPILER THEIR_COMPILER...
same_values() {
    local header=$1 exceptions=$2 ours=$3
    shift 3
    names "$@" >known && describe "$header" "$exceptions" >abi.c &&
        "$ours" abi.c -o abi && ./abi >ours && "$@" abi.c -o abi && ./abi >theirs &&
        grep -q MPI_COMM_WORLD ours && grep -qF 'sizeof(MPI_Status)' ours && diff ours theirs
}

# These are addresses, or tell the version.
readonly NOT_CONSTANT='.*DUP_FN|MPI_UNWEIGHTED|MPI_WEIGHTS_EMPTY|MPI_(SUB)?VERSION|MPI_F(08)?_STATUS(ES)?_IGNORE|MPI_T_PVAR_ALL_HANDLES'

# MPICH 5 has changed two.
same_as_debians() { same_values mpi.h "$NOT_CONSTANT|MPIX_COMM_TYPE_NEIGHBORHOOD|MPI_INTEGER16" "$prefix/bin/mpicc" mpicc.mpich; }

mpich5() { cc "-I$conda/include" "$@" "-L$conda/lib" "-Wl,-rpath,$conda/lib"; }
mpich5_own() { mpich5 "$@" -lmpi; }
mpich5_standard() { mpich5 -DMPI_ABI "$@" -lmpi_abi; }

same_as_mpich5() { same_values mpi.h "$NOT_CONSTANT" "$prefix/bin/mpicc" mpich5_own; }

same_standard_abi() {
    same_values mpi_abi.h '' "$prefix/bin/mpicc_abi" mpich5_standard &&
        ! comm -13 <(names "$prefix/bin/mpicc_abi") known | grep -v '^MPIX_\|^MPI_ABI_\|_INCLUDED$\|^MPI_H_ABI$'
}

# same_prototypes HEADER COMPILER...: C refuses a second declaration of a function that differs from the first.
# MPICH leaves `const` off three functions that MPI 3 removed, and has macros for Fortran's handles.
same_prototypes() {
    local header=$1
    shift
    { echo '#include <mpi.h>' && grep -E '^(#define )?NEMRA_MPI\(' "$prefix/include/$header"; } |
        grep -vE 'MPI_(Address|Type_(hindexed|struct)|[A-Za-z]+_(c2f|f2c)),' >prototypes.c && "$@" -fsyntax-only prototypes.c
}

functions() { nm -D --defined-only "$1" | awk '$2 ~ /[TW]/ { print $3 }' | grep -P "$2" | sort; }

# exports_match HEADER LIBRARY
exports_match() {
    diff <(sed -nE 's/^NEMRA_MPI\(\w+, (\w+),.*/\1\nP\1/p' "$prefix/include/$1" | sort) <(functions "$prefix/lib/$2" '^P?MPIX?_')
}

# exports_all OURS THEIRS PATTERN: none of their functions that match is missing.
exports_all() {
    functions "$2" "$3" >theirs && [[ -s theirs ]] && ! comm -13 <(functions "$prefix/lib/$1" "$3") theirs | grep .
}

# on_standard_abi PROGRAM COMPILER...
on_standard_abi() { "${@:2}" -pthread "$tests/$1.c" -o "$1-abi" && semantics shm 2 "./$1-abi"; }

# in_fortran COMPILER OPTION...
in_fortran() { "$@" -w "$tests/fortran.F90" -o fortran && semantics shm 3 ./fortran; }

with_the_cxx_library() {
    mpicc.mpich "$tests/objects.c" -Wl,--no-as-needed -lmpichcxx -lstdc++ -o with-cxx && semantics shm 2 ./with-cxx
}

check_interfaces() {
    local program interface
    check "constants and layouts are those of Debian's MPICH" same_as_debians
    check "the header declares what is exported" exports_match mpi.h libmpi.so.12
    check "the standard ABI's header declares what is exported" exports_match mpi_abi.h libmpi_abi.so.1
    check "all of the C functions of Debian's MPICH are there" \
        exports_all libmpi.so.12 "$(cc -print-file-name=libmpich.so.12)" '^P?MPI_'
    check "a program with MPICH's C++ library starts" with_the_cxx_library
    for program in messages objects collectives windows files additions; do
        check "$program on the standard ABI" on_standard_abi "$program" "$prefix/bin/mpicc_abi"
    done
    for interface in -DHEADER -DMODULE -DF08; do
        check "Fortran with $interface" in_fortran "$prefix/bin/mpifort" $interface -DOWN
        check "Fortran with $interface, built for Debian's MPICH" in_fortran mpifort.mpich $interface
    done
}

check_against_mpich5() {
    local program
    check "constants and layouts are MPICH 5's" same_as_mpich5
    check "prototypes are MPICH 5's" same_prototypes mpi.h mpich5_own
    check "all of the C functions of MPICH 5 are there" exports_all libmpi.so.12 "$conda/lib/libmpi.so.12" '^P?MPI_'
    # MPICH also has profiling names for the predefined callbacks, which no header declares.
    check "all of the Fortran routines of MPICH 5 are there" \
        exports_all libmpifort.so.12 "$conda/lib/libmpifort.so.12" '^(p(?!.*_fn))?mpi_[a-z0-9_]*[a-z0-9]_$'
    check "the standard ABI's constants and layouts are MPICH 5's" same_standard_abi
    check "the standard ABI's prototypes are MPICH 5's" same_prototypes mpi_abi.h mpich5_standard
    for program in "${programs[@]}"; do
        check "$program, built for MPICH 5's standard ABI" on_standard_abi "$program" mpich5_standard
    done
}
