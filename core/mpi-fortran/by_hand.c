/* The routines that need more than a conversion of each argument. It is part of `routines.c`. */

#define KEYS(name, function, type)                                                                               \
    ROUTINE(void, name, (void *copy, void *delete, int *keyval, type *extra_state, int *ierror)) {               \
        void *state = key_state(copy, delete, *extra_state, sizeof(type) == sizeof(MPI_Fint));                   \
        report(ierror, C(function)(copy_attribute, delete_attribute, keyval, state));                            \
    }
#define ATTRIBUTES(set, Set, get, Get, type)                                                     \
    ROUTINE(void, set, (MPI_Fint * object, int *keyval, type *value, int *ierror)) {             \
        void *attribute = keep_attribute(*value);                                                \
        int code = C(Set)(*object, *keyval, attribute);                                          \
        if (code != MPI_SUCCESS) free_attribute(attribute);                                      \
        report(ierror, code);                                                                    \
    }                                                                                            \
    ROUTINE(void, get, (MPI_Fint * object, int *keyval, type *value, int *flag, int *ierror)) {  \
        MPI_Aint found = *value;                                                                 \
        report(ierror, get_attribute(*object, *keyval, &found, flag, C(Get)));                   \
        *value = (type)found;                                                                    \
    }

KEYS(mpi_keyval_create, MPI_Keyval_create, MPI_Fint)
KEYS(mpi_comm_create_keyval, MPI_Comm_create_keyval, MPI_Aint)
KEYS(mpi_type_create_keyval, MPI_Type_create_keyval, MPI_Aint)
KEYS(mpi_win_create_keyval, MPI_Win_create_keyval, MPI_Aint)
ATTRIBUTES(mpi_attr_put, MPI_Attr_put, mpi_attr_get, MPI_Attr_get, MPI_Fint)
ATTRIBUTES(mpi_comm_set_attr, MPI_Comm_set_attr, mpi_comm_get_attr, MPI_Comm_get_attr, MPI_Aint)
ATTRIBUTES(mpi_type_set_attr, MPI_Type_set_attr, mpi_type_get_attr, MPI_Type_get_attr, MPI_Aint)
ATTRIBUTES(mpi_win_set_attr, MPI_Win_set_attr, mpi_win_get_attr, MPI_Win_get_attr, MPI_Aint)

struct request {
    void (*query)(MPI_Aint *, MPI_Status *, int *);
    void (*free)(MPI_Aint *, int *);
    void (*cancel)(MPI_Aint *, int *, int *);
    MPI_Aint extra_state;
};

static int query_request(void *state, MPI_Status *status) {
    struct request *request = state;
    int code = MPI_SUCCESS;
    return request->query(&request->extra_state, status, &code), code;
}

static int free_request(void *state) {
    struct request *request = state;
    int code = MPI_SUCCESS;
    return request->free(&request->extra_state, &code), free(request), code;
}

static int cancel_request(void *state, int is_complete) {
    struct request *request = state;
    int code = MPI_SUCCESS;
    return request->cancel(&request->extra_state, &is_complete, &code), code;
}

ROUTINE(void, mpi_grequest_start, (void *query, void *free_fn, void *cancel, MPI_Aint *extra_state, int *request, int *ierror)) {
    struct request *state = allocate(sizeof *state);
    *state = (struct request){query, free_fn, cancel, *extra_state};
    int code = C(MPI_Grequest_start)(query_request, free_request, cancel_request, state, request);
    if (code != MPI_SUCCESS) free(state);
    report(ierror, code);
}

typedef void conversion(void *, MPI_Datatype *, MPI_Count *, void *, MPI_Offset *, MPI_Aint *, int *);
conversion mpi_conversion_fn_null_, mpi_conversion_fn_null_c_, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null,
    __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c;

struct representation {
    conversion *read, *write;
    void (*extent)(MPI_Datatype *, MPI_Aint *, MPI_Aint *, int *);
    MPI_Aint extra_state;
};

/* The library converts few elements at a time, so the count also reads as a default integer. */
#define CONVERTER(way)                                                                                                     \
    static int way##_elements(void *own, MPI_Datatype type, MPI_Count count, void *stored, MPI_Offset position, void *state) { \
        struct representation *it = state;                                                                                 \
        int code = MPI_SUCCESS;                                                                                            \
        return it->way(own, &type, &count, stored, &position, &it->extra_state, &code), code;                              \
    }
CONVERTER(read)
CONVERTER(write)

static int measure_element(MPI_Datatype datatype, MPI_Aint *extent, void *state) {
    struct representation *it = state;
    int code = MPI_SUCCESS;
    return it->extent(&datatype, extent, &it->extra_state, &code), code;
}

static bool converts(conversion *function) {
    return function != mpi_conversion_fn_null_ && function != mpi_conversion_fn_null_c_ &&
           function != __mpi_f08_callbacks_MOD_mpi_conversion_fn_null &&
           function != __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c;
}

ROUTINE(void, mpi_register_datarep,
        (char *name, conversion *read, conversion *write, void *extent, MPI_Aint *extra_state, int *ierror, size_t name_length)) {
    TEXT_IN(name);
    struct representation *state = allocate(sizeof *state);
    *state = (struct representation){read, write, extent, *extra_state};
    int code = C(MPI_Register_datarep_c)(name_c, converts(read) ? read_elements : NULL, converts(write) ? write_elements : NULL,
                                         measure_element, state);
    if (code != MPI_SUCCESS) free(state);
    report(ierror, code);
}
ALIAS(mpi_register_datarep_c_, mpi_register_datarep)

/* In these two, the length of the result has no terminator. With a length of zero, only that is asked for. */
#define COUNTED_TEXT(text, length, call)                                         \
    TEXT_OUT(text);                                                              \
    int asked = *length, length##_c = asked > 0 ? asked + 1 : asked;             \
    report(ierror, call);                                                        \
    give_text(text, text##_length, text##_c);                                    \
    if (asked > 0 || length##_c != asked) *length = length##_c - 1

ROUTINE(void, mpi_info_get_string,
        (int *info, char *key, int *buflen, char *value, int *flag, int *ierror, size_t key_length, size_t value_length)) {
    TEXT_IN(key);
    COUNTED_TEXT(value, buflen, C(MPI_Info_get_string)(*info, key_c, &buflen_c, value_c, flag));
}

ROUTINE(void, mpi_session_get_nth_pset, (int *session, int *info, int *n, int *len, char *name, int *ierror, size_t name_length)) {
    COUNTED_TEXT(name, len, C(MPI_Session_get_nth_pset)(*session, *info, *n, &len_c, name_c));
}

ROUTINE(void, mpi_pcontrol, (int *level)) { C(MPI_Pcontrol)(*level); }

/* The compiler must assume that it changes the buffer, which is all that it is for. */
ROUTINE(void, mpi_f_sync_reg, (__attribute__((unused)) void *buffer)) {}
SPELLINGS(mpi_f_sync_reg, MPI_F_SYNC_REG)
ALIAS(mpi_f_sync_reg_f08ts_, mpi_f_sync_reg)

/* What the standard has removed had default integers for addresses. */
#define NARROWED(name, function, type, given)                                  \
    ROUTINE(void, name, (type * argument, MPI_Fint * result, int *ierror)) {   \
        MPI_Aint wide = 0;                                                     \
        report(ierror, C(function)(given, &wide));                             \
        *result = (MPI_Fint)wide;                                              \
    }
NARROWED(mpi_address, MPI_Address, void, as_buffer(argument))
NARROWED(mpi_type_extent, MPI_Type_extent, MPI_Fint, *argument)
NARROWED(mpi_type_lb, MPI_Type_lb, MPI_Fint, *argument)
NARROWED(mpi_type_ub, MPI_Type_ub, MPI_Fint, *argument)

static MPI_Aint *widened(const MPI_Fint *numbers, int count) {
    MPI_Aint *wide = allocate((count > 0 ? count : 0) * sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = numbers[i];
    return wide;
}

ROUTINE(void, mpi_type_hvector, (int *count, int *length, int *stride, int *oldtype, int *newtype, int *ierror)) {
    report(ierror, C(MPI_Type_hvector)(*count, *length, *stride, *oldtype, newtype));
}

ROUTINE(void, mpi_type_hindexed, (int *count, int *lengths, int *offsets, int *oldtype, int *newtype, int *ierror)) {
    MPI_Aint *wide = widened(offsets, *count);
    report(ierror, C(MPI_Type_hindexed)(*count, lengths, wide, *oldtype, newtype));
    free(wide);
}

ROUTINE(void, mpi_type_struct, (int *count, int *lengths, int *offsets, int *types, int *newtype, int *ierror)) {
    MPI_Aint *wide = widened(offsets, *count);
    report(ierror, C(MPI_Type_struct)(*count, lengths, wide, types, newtype));
    free(wide);
}
