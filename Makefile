# Installs the nemra command and the MPI library:
#   make install PREFIX=DIR [PROFILE=quick] [VERBS=yes|no] [DESTDIR=DIR]

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
# The verbs driver's bindings are built with cmake and libclang.
VERBS ?= $(shell command -v cmake >/dev/null && \
	{ /sbin/ldconfig -p; ls "$$LIBCLANG_PATH" /usr/lib/llvm*/lib; } 2>/dev/null | \
	grep -Eq 'libclang(-[0-9.]+)?\.so' && echo yes || echo no)

export CARGO_TARGET_DIR
# The shell leaves the tilde of PREFIX=~/dir alone. Make's own functions would split the path at its spaces.
prefix := $(shell path="$(PREFIX)"; [ "$${path#\~/}" = "$$path" ] || path="$$HOME/$${path#\~/}"; realpath -ms "$${path:-/}")
root := $(DESTDIR)$(prefix)
built := $(CARGO_TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
verbs := $(filter yes,$(VERBS))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
space := $() $()
fill = sed -e 's|@PREFIX@|$(subst $(space),\\ ,$(prefix))|' -e 's|@VERSION@|$(version)|'

.PHONY: build install header

build:
	$(CARGO) build --profile $(PROFILE) -p nemra-cli -p nemra-mpi $(if $(verbs),--features nemra-mpi/verbs)

install: build
	install -d "$(root)/bin" "$(root)/include" "$(root)/lib/pkgconfig"
	install "$(built)/nemra" core/mpi/install/mpicc "$(root)/bin"
	install "$(built)/libnemra_mpi.so" "$(root)/lib/libmpi.so.12"
	core/cli/redirect/install "$(root)/lib"
	install -m 644 core/mpi/include/mpi.h "$(root)/include"
	$(fill) core/mpi/install/nemra-mpi.pc > "$(root)/lib/pkgconfig/nemra-mpi.pc"
	cd "$(root)/bin" && ln -sf nemra mpiexec && ln -sf mpicc mpicxx
	cd "$(root)/lib" && ln -sf libmpi.so.12 libmpi.so && ln -sf libmpi.so.12 libmpich.so.12
	@echo "Installed nemra $(version) in $(root), $(if $(verbs),with verbs,without verbs (which need cmake and libclang))."

# Regenerates core/mpi/include/mpi.h.
header:
	WRITE_MPI_HEADER=1 $(CARGO) test -p nemra-mpi --lib header
