# Installs the nemra command and the MPI library. No installed file holds the prefix, so the tree can be moved.
#   make install PREFIX=DIR [PROFILE=quick] [VERBS=yes|no] [DESTDIR=DIR]

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
VERBS ?= yes

export CARGO_TARGET_DIR
# The shell leaves the tilde of PREFIX=~/dir alone. Make's own functions would split the path at its spaces.
prefix := $(shell path="$(PREFIX)"; [ "$${path#\~/}" = "$$path" ] || path="$$HOME/$${path#\~/}"; realpath -ms "$${path:-/}")
root := $(DESTDIR)$(prefix)
built := $(CARGO_TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
fortran := $(abspath $(built))/fortran
verbs := $(filter yes,$(VERBS))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
fill = sed 's|@VERSION@|$(version)|'

.PHONY: build install bindings

build:
	$(CARGO) build --profile $(PROFILE) -p nemra-cli -p nemra-mpi-mpich -p nemra-mpi-abi $(if $(verbs),,--no-default-features)
	mkdir -p "$(fortran)" && ln -sf ../libnemra_mpi_mpich.so "$(fortran)/libmpi.so.12"
	$(MAKE) -j2 --no-print-directory -C core/mpi-fortran OUT="$(fortran)"

install: build
	install -d "$(root)/bin" "$(root)/include" "$(root)/lib/pkgconfig" "$(root)/share/modulefiles/nemra"
	install "$(built)/nemra" core/mpi-mpich/install/mpicc "$(root)/bin"
	install "$(built)/libnemra_mpi_mpich.so" "$(root)/lib/libmpi.so.12"
	install "$(built)/libnemra_mpi_abi.so" "$(root)/lib/libmpi_abi.so.1"
	install "$(fortran)/libmpifort.so.12" "$(root)/lib"
	$(CC) -shared -x c /dev/null -o "$(root)/lib/libmpicxx.so.12" -Wl,-soname,libmpicxx.so.12
	core/cli/redirect/install "$(root)/lib"
	install -m 644 core/mpi-mpich/include/mpi.h core/mpi-abi/include/mpi_abi.h "$(root)/include"
	install -m 644 core/mpi-fortran/generated/mpif.h "$(root)/include"
	find "$(fortran)" -name '*.mod' -exec install -m 644 -t "$(root)/include" {} +
	$(fill) core/mpi-mpich/install/nemra-mpi.pc > "$(root)/lib/pkgconfig/nemra-mpi.pc"
	$(fill) core/mpi-mpich/install/modulefile > "$(root)/share/modulefiles/nemra/$(version)"
	umask 022 && "$(built)/nemra" manual "$(root)/share"
	install -D -m 644 -t "$(root)/share/doc/nemra" LICENSE-APACHE LICENSE-MIT
	cd "$(root)/bin" && ln -sf nemra mpiexec && ln -sf nemra mpirun && \
	    for name in mpicxx mpic++ mpicc_abi mpicxx_abi mpifort mpif90 mpif77; do ln -sf mpicc $$name; done
	cd "$(root)/lib" && ln -sf libmpi.so.12 libmpi.so && ln -sf libmpi.so.12 libmpich.so.12 && \
	    ln -sf libmpi_abi.so.1 libmpi_abi.so && ln -sf libmpicxx.so.12 libmpichcxx.so.12 && \
	    ln -sf libmpifort.so.12 libmpifort.so && ln -sf libmpifort.so.12 libmpichfort.so.12
	@echo "Installed nemra $(version) in $(root), $(if $(verbs),with,without) verbs."

# Regenerates the MPI bindings' headers, tables and Fortran. With CHECK=--check it only fails if they are out of date.
bindings:
	python3 -m venv "$(CARGO_TARGET_DIR)/python"
	"$(CARGO_TARGET_DIR)/python/bin/pip" install -q -r core/mpi/generate/requirements.txt
	"$(CARGO_TARGET_DIR)/python/bin/python" -B core/mpi/generate/main.py $(CHECK)
