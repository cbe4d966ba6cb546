# shellcheck shell=bash disable=SC2154 # `ci/mpi` sets the variables.
# Part of `ci/mpi`: mpi4py, h5py, PETSc and the `mpi` crate, as their makers and conda-forge package them.

readonly MPI4PY=4.1.2
wheel=$cache/mpi4py-$MPI4PY conda=$cache/conda-mpich-5.0.1

# The tests come from its source package.
install_mpi4py() {
    [[ -e $wheel/complete ]] && return
    python3 -m venv "$wheel" && "$wheel/bin/pip" install -q --only-binary :all: mpi4py==$MPI4PY numpy mypy==1.18.2 &&
        "$wheel/bin/pip" download -q --no-deps --no-binary mpi4py mpi4py==$MPI4PY &&
        tar -xf mpi4py-$MPI4PY.tar.gz -C "$wheel" --strip-components 1 mpi4py-$MPI4PY/test && touch "$wheel/complete"
}

install_conda() {
    [[ -e $conda/complete ]] && return
    command -v micromamba || { echo "this needs micromamba: see mamba.readthedocs.io" && return 1; }
    micromamba create -qy -p "$conda" --override-channels -c conda-forge mpich=5.0.1 python=3.12 mpi4py=$MPI4PY \
        'h5py=3.16.0=mpi_mpich*' petsc4py=3.25.4 && touch "$conda/complete"
}

# mpi4py_suite NETMODS RANKS ARGUMENT...
mpi4py_suite() {
    isolated on_nemra "$1" "$2" "$wheel/bin/python" -B "$wheel/test/main.py" --no-builddir -q "${@:3}" 2>&1 | tee suite &&
        (($(grep -c '^OK' suite) == $2)) && ! grep -q '^Ran 0 tests' suite
}

# The guests share the file over 9p.
mpi4py_in_guests() {
    # shellcheck disable=SC2016 # The guests expand these.
    LD_LIBRARY_PATH=$prefix/lib NEMRA_NETMODS=verbs NEMRA_SIZE=2 NEMRA_KEY=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n') \
        "$OLDPWD/ci/testbed" --timeout 400 sh -c 'NEMRA_RANK=$GUEST NEMRA_MEET=$MEET_ADDRESS:7700 "$0" -B "$1" "$SHARED/file"' \
        "$wheel/bin/python" "$tests/software/threads_and_file.py" 2>&1 | tee guests && (($(grep -c 'passed on nemra' guests) == 2))
}

rsmpi() {
    local built=${work%/*}/rsmpi
    local -x MPICC=$prefix/bin/mpicc
    local options=(-q --locked --manifest-path "$tests/software/rsmpi/Cargo.toml" --target-dir "$built")
    cargo clippy "${options[@]}" -- -D warnings && cargo build "${options[@]}" &&
        semantics shm 3 "$built/debug/on-rsmpi"
}

# It needs the package's type annotations.
types_are_right() { "$wheel/bin/python" -m mypy --strict --cache-dir mypy "$OLDPWD/benches/peers/python.py"; }

check_software() {
    local netmods ranks files=(test_cco_nb_vec test_cco_ngh_buf test_comm_inter test_io test_p2p_buf_part test_session test_ulfm)
    attempt "mpi4py is installed" install_mpi4py || return
    check "mypy accepts the benchmark for mpi4py" types_are_right
    # The others start and join jobs, or test mpi4py's own loader.
    [[ $depth == quick ]] || mapfile -t files < <(basename -s .py "$wheel"/test/test_*.py | grep -vE '_(spawn|dynproc|mpiabi)$')
    for netmods in shm tcp; do
        for ranks in $([[ $depth == quick ]] || echo 2) 3; do
            check "mpi4py's suite over $netmods on $ranks ranks" mpi4py_suite $netmods "$ranks" --no-numpy "${files[@]}"
        done
        check "mpi4py.futures over $netmods" semantics $netmods 3 "$wheel/bin/python" -Bm mpi4py.futures "$tests/software/pool.py"
    done
    # NumPy's types make the suite several times as long.
    [[ $depth == quick ]] || check "mpi4py's suite with NumPy" mpi4py_suite shm 2 "${files[@]}"
    check "mpi4py with threads and a file" semantics shm 3 "$wheel/bin/python" -B "$tests/software/threads_and_file.py" file
    [[ $depth == full ]] || return
    check "mpi4py with threads and a file over verbs in the guests" mpi4py_in_guests
    check "rsmpi builds and runs" rsmpi
    attempt "conda-forge's packages are installed" install_conda || return
    for netmods in shm tcp; do
        check "h5py over $netmods" semantics $netmods 3 "$conda/bin/python" -B "$tests/software/hdf5.py"
        check "PETSc with MUMPS over $netmods" semantics $netmods 3 "$conda/bin/python" -B "$tests/software/mumps.py"
    done
    check_against_mpich5
}
