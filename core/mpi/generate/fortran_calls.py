"""Writes the Fortran library's routines in C. Each converts its arguments with `convert.h`, and calls the C library."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from standard import TABLES, Parameter, Procedure

# These kinds, and these procedures, need more than a conversion. They are written by hand.
CALLBACK_KINDS = {"ATTRIBUTE_VAL", "ATTRIBUTE_VAL_10", "EXTRA_STATE", "EXTRA_STATE2"}
BY_HAND = {"Info_get_string", "Session_get_nth_pset", "Pcontrol"}
BY_HAND |= {"Address", "Type_extent", "Type_hindexed", "Type_hvector", "Type_lb", "Type_struct", "Type_ub"}
# They use only where their buffer starts.
ADDRESS_ONLY = ("Get_address", "Free_mem", "Win_detach", "_end")
# The buffers that hold `count` elements for each of many members, by the collective's name.
DIVIDED = {"gather": ("recvbuf",), "scatter": ("sendbuf",), "alltoall": ("sendbuf", "recvbuf")}
STRINGS = ("STRING", "STRING_ARRAY", "STRING_2DARRAY")
# Fortran counts requests from 1.
COUNTS_REQUESTS = ("any", "some")


@dataclass
class Routine:
    """The parts of a routine's definition."""

    parameters: list[str] = field(default_factory=list)
    # Those of strings follow all other parameters.
    lengths: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    arguments: dict[str, str] = field(default_factory=dict)
    after: list[str] = field(default_factory=list)


def has_buffer(procedure: Procedure) -> bool:
    return any(p.kind == "BUFFER" for p in procedure.signature.parameters)


def keeps_buffer(procedure: Procedure) -> bool:
    """Whether a buffer is in use after the call, or only its address counts. A copy will then not do."""
    parameters = procedure.signature.parameters
    is_lasting = any(p.kind == "REQUEST" or (p.kind == "BUFFER" and p.is_asynchronous) for p in parameters)
    return has_buffer(procedure) and is_lasting


def f08_name(procedure: Procedure) -> str:
    """The name of its specific procedure in `mpi_f08`."""
    return procedure.name + ("_f08ts" if has_buffer(procedure) else "_f08")


def has_f08(procedure: Procedure) -> bool:
    is_removed = procedure.stem in TABLES["others"] and not procedure.stem.startswith("MPIX_")
    return procedure.described is not None and procedure.described.express.f08 is not None and not is_removed


def has_f77(procedure: Procedure) -> bool:
    return procedure.described is not None and procedure.described.express.f90 is not None and not procedure.is_large


def raising(procedure: Procedure) -> str:
    """The call that gives `code` to the error handler of the procedure's object."""
    calls = {
        "COMMUNICATOR": "PMPI_Comm_call_errhandler(*(MPI_Comm *){}, code)",
        "SESSION": "PMPI_Session_call_errhandler(*(MPI_Session *){}, code)",
        "WINDOW": "PMPI_Win_call_errhandler(*(MPI_Win *){}, code)",
        "FILE": "PMPI_File_call_errhandler(PMPI_File_f2c(*(MPI_Fint *){}), code)",
    }
    owners = (p for p in procedure.signature.parameters if p.kind in calls and not p.pointers)
    return next((calls[p.kind].format(p.name) for p in owners), "raise_without_owner(code)")


def add_section(routine: Routine, procedure: Procedure, buffer: Parameter) -> None:
    """An array of `mpi_f08` may have gaps. A datatype describes them if one can, and else the elements are copied."""
    parameters, name, lower = procedure.signature.parameters, buffer.name, procedure.short_name.lower()
    following = parameters[parameters.index(buffer) + 1 :][:2]
    is_counted = [p.kind == "DATATYPE" for p in following if not p.array and p.kind != "BUFFER"] == [False, True]
    is_divided = any(word in lower and name in names for word, names in DIVIDED.items())
    is_reduced = any(p.kind == "OPERATION" for p in parameters) and "accumulate" not in lower
    is_written, refuse = str(not buffer.is_const).lower(), raising(procedure)
    if is_counted and not is_divided and not is_reduced:
        count, datatype = following
        macro, more = ("DESCRIBED", "") if keeps_buffer(procedure) else ("DESCRIBED_OR_COPIED", f"{is_written}, ")
        routine.before.append(f"{macro}({name}, {count.base_type}, {count.name}, {datatype.name}, {more}{refuse});")
        routine.arguments |= {count.name: f"{name}_section.count", datatype.name: f"{name}_section.datatype"}
    elif keeps_buffer(procedure):
        routine.before.append(f"CONTIGUOUS({name}, {refuse});")
    else:
        routine.before.append(f"COPIED({name}, {is_written});")
    routine.arguments[name] = f"{name}_section.start"


def add(routine: Routine, procedure: Procedure, p: Parameter, is_f08: bool, with_gaps: bool) -> None:
    name, argument = p.name, p.name
    if p.kind.startswith("ARGUMENT_"):
        routine.arguments[name] = "0"
        return
    routine.parameters.append(f"void *{name}")
    if p.kind == "BUFFER" and with_gaps:
        add_section(routine, procedure, p)
    elif p.kind == "BUFFER" and is_f08:
        argument = f"start_of({name})"
    elif p.kind == "BUFFER":
        argument = f"as_buffer({name})"
    elif p.kind == "C_BUFFER2":
        routine.before.append(f"void *{name}_c = NULL;")
        routine.after += [f"*(void **){name} = as_fortran_buffer({name}_c);"] * is_f08
        argument = f"&{name}_c"
    elif p.kind in STRINGS:
        routine.lengths.append(f"size_t {name}_length")
        macro = "NAME" if procedure.short_name.endswith("_set_name") else "TEXT"
        routine.before += [f"{macro}_{p.direction}({name});"] * (p.kind == "STRING")
        # Only spawning takes arrays of them, and it is refused.
        argument = f"{name}_c" if p.kind == "STRING" else "NULL"
        routine.after += [f"give_text({name}, {name}_length, {name}_c);"] * (p.direction == "OUT")
    elif p.kind == "FILE":
        routine.before.append(f"MPI_File {name}_c = PMPI_File_f2c(*(MPI_Fint *){name});")
        argument = "&" * p.pointers + f"{name}_c"
        routine.after += [f"*(MPI_Fint *){name} = PMPI_File_c2f({name}_c);"] * p.pointers
    elif p.kind == "STATUS":
        argument = f"as_status({name})"
    elif p.kind == "WEIGHT":
        argument = f"as_weights({name})"
    elif p.kind == "INDEX" and p.direction == "OUT" and procedure.short_name.endswith(COUNTS_REQUESTS):
        routine.after.append(f"count_from_one({name}, {'*(int *)outcount' if p.array else 1});")
        routine.before.append(f"*(int *){'outcount' if p.array else name} = MPI_UNDEFINED;")
    elif not p.pointers and not p.array:
        argument = f"*({p.base_type} *){name}"
    routine.arguments.setdefault(name, argument)


def definition(procedure: Procedure, symbol: str, is_f08: bool, with_gaps: bool = False) -> str:
    routine, signature = Routine(), procedure.signature
    for parameter in signature.parameters:
        add(routine, procedure, parameter, is_f08, with_gaps)
    call = f"C({procedure.name})({', '.join(routine.arguments[p.name] for p in signature.parameters)})"
    if signature.returns != "int":
        return (
            f"ROUTINE({signature.returns}, {symbol}, ({', '.join(routine.parameters) or 'void'})) {{ return {call}; }}"
        )
    parameters = [*routine.parameters, "int *ierror", *routine.lengths]
    body = [*routine.before, f"report(ierror, {call});", *routine.after]
    head, buffers = f"ROUTINE(void, {symbol}, ", [p.name for p in signature.parameters if p.kind == "BUFFER"]
    if with_gaps:
        head = f"RARE({symbol}_with_gaps, "
    elif is_f08 and buffers and not procedure.short_name.endswith(ADDRESS_ONLY):
        # Gaps have a routine of their own, so that the usual one is short.
        head = f"{definition(procedure, symbol, is_f08, with_gaps=True)}\n{head}"
        test = " || ".join(f"!is_plain({name})" for name in buffers)
        names = ", ".join(parameter.split()[-1].lstrip("*") for parameter in parameters)
        body.insert(0, f"if (UNLIKELY({test})) return {symbol}_with_gaps({names});")
    return f"{head}({', '.join(parameters)})) {{\n" + "".join(f"    {line}\n" for line in body) + "}"


def interoperable(procedure: Procedure) -> str:
    """Its BIND(C) form, which nemra's `mpi_f08` calls: for any other, gfortran copies a section such as `points%x`."""
    parameters, symbol = procedure.signature.parameters, f08_name(procedure)
    arrays = ", ".join(f"{p.name}_array" for p in parameters if p.kind == "BUFFER")
    arguments = (f"from_standard({p.name}, &{p.name}_array)" if p.kind == "BUFFER" else p.name for p in parameters)
    head = f"INTEROPERABLE({symbol}, ({''.join(f'void *{p.name}, ' for p in parameters)}int *ierror))"
    return f"{head} {{\n    struct array {arrays};\n    OWN({symbol.lower()}_)({', '.join(arguments)}, ierror);\n}}"


def routines(procedure: Procedure) -> Iterator[str]:
    """One that is written by hand only gets its other names."""
    kinds = {p.kind for p in procedure.signature.parameters}
    is_by_hand = procedure.short_name in BY_HAND or bool(kinds & CALLBACK_KINDS)
    plain, f08 = procedure.name.lower(), f08_name(procedure).lower()
    is_same_in_f08 = not kinds & {"BUFFER", "C_BUFFER2"}
    if (has_f77(procedure) or (has_f08(procedure) and is_same_in_f08)) and not is_by_hand:
        yield definition(procedure, plain, is_f08=False)
    if has_f77(procedure):
        yield f"SPELLINGS({plain}, {plain.upper()})"
        if "C_BUFFER" in kinds:
            yield f"ALIAS({plain}_cptr_, {plain})"
    if has_f08(procedure):
        yield f"ALIAS({f08}_, {plain})" if is_same_in_f08 else definition(procedure, f08, is_f08=True)
        defined, prefix, rest = plain if is_same_in_f08 else f08, *f08.split("_", 1)
        # MPICH has its own names for the profiling forms, and version 4 for the large-count ones.
        yield f"PROFILED_ALIAS(p{prefix}r_{rest}_, {defined})"
        if keeps_buffer(procedure):
            yield interoperable(procedure)
        if procedure.is_large:
            yield f"ALIAS({f08.replace('_c_f08', '_f08')}_large_, {defined})"


def generate(procedures: list[Procedure]) -> str:
    lines = (line for procedure in procedures for line in routines(procedure))
    return "/* Generated by `make bindings`: do not edit. It is part of `routines.c`. */\n" + "\n".join(lines) + "\n"
