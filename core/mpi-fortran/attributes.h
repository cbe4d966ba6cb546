/* Attributes, which are integers in Fortran and pointers in C. */
#pragma once
#include "convert.h"

/* A pointer to `value`, which is what C gets for an attribute that Fortran has set. */
HIDDEN void *keep_attribute(MPI_Aint value);
/* Frees what that has made, and leaves any other pointer alone. */
HIDDEN void free_attribute(void *attribute);
/* What Fortran gets for an attribute: the integer that it has set, or else the address. */
HIDDEN MPI_Aint attribute_value(void *attribute);
HIDDEN int get_attribute(MPI_Fint object, int key, MPI_Aint *value, int *flag, int get(int, int, void *, int *));

/* The extra state under which the next two call a key's Fortran functions. Before MPI 2, values were default integers. */
HIDDEN void *key_state(void *copy, void *delete, MPI_Aint extra_state, bool is_short);
HIDDEN MPI_Copy_function copy_attribute;
HIDDEN MPI_Delete_function delete_attribute;
