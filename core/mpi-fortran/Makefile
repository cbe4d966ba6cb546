# Builds the Fortran library in OUT, beside a libmpi.so.12. Its modules need gfortran; prebuilt programs that use none do not.

OUT ?= .
FC := $(if $(filter default,$(origin FC)),gfortran,$(FC))
has_compiler := $(shell $(FC) --version 2>/dev/null | grep -c 'GNU Fortran')
objects := routines.o profiled.o convert.o sections.o attributes.o module_procedures.o
objects += $(if $(filter 1,$(has_compiler)),modules.o)
headers := $(wildcard *.h) ../mpi-mpich/include/mpi.h
compile := $(CC) -O2 -Wall -Wextra -Wno-unused-parameter -fPIC -fno-plt -I../mpi-mpich/include -c

$(OUT)/libmpifort.so.12: $(addprefix $(OUT)/,$(objects))
	$(CC) -shared $^ -o $@ -Wl,-z,defs,-soname,libmpifort.so.12,-rpath,'$$ORIGIN' -L$(OUT) -l:libmpi.so.12 -pthread

$(OUT)/routines.o $(OUT)/profiled.o: routines.c by_hand.c generated/calls.c $(headers)
	$(compile) $(if $(findstring profiled,$@),-DPROFILED) $< -o $@

$(OUT)/%.o: %.c $(headers)
	$(compile) $< -o $@

$(OUT)/modules.o: modules.F90 $(wildcard generated/*)
	$(FC) -O2 -fPIC -ffree-line-length-none -Igenerated -J$(OUT) -c $< -o $@
