/* The routines of `mpif.h`, `use mpi` and `use mpi_f08`, for gfortran's conventions and with MPICH's names.
 *
 * This file is compiled twice. With PROFILED it gives the `pmpi_` routines, which call C's `PMPI_` functions. Without,
 * it gives the `mpi_` ones, which call the `MPI_` functions, so that a profiler for C sees Fortran's calls too. */
#include "attributes.h"
#include "convert.h"
#include "sections.h"

#include <stdlib.h>

#ifdef PROFILED
#define C(name) P##name
#define OWN(name) p##name
#define OWN_UPPER(name) P##name
#define PROFILED_ALIAS(symbol, routine) ALIAS_AS(symbol, routine)
#else
#define C(name) name
#define OWN(name) name
#define OWN_UPPER(name) name
#define PROFILED_ALIAS(symbol, routine)
#endif

#define QUOTED(name) #name
#define TEXT_OF(name) QUOTED(name)
#define ROUTINE(type, name, parameters) type OWN(name##_) parameters
#define RARE(name, parameters) static __attribute__((noinline, cold)) void name parameters
#define INTEROPERABLE(name, parameters) void OWN_UPPER(name) parameters
#define ALIAS_AS(symbol, routine) extern __typeof__(OWN(routine##_)) symbol __attribute__((alias(TEXT_OF(OWN(routine##_)))));
#define ALIAS(symbol, routine) ALIAS_AS(OWN(symbol), routine)
/* Other compilers, and other options, give a routine these names. */
#define SPELLINGS(lower, upper) ALIAS(lower, lower) ALIAS(lower##__, lower) ALIAS_AS(OWN_UPPER(upper), lower)

#include "by_hand.c"
#include "generated/calls.c"
