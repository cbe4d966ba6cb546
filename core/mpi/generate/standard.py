"""The signatures of the library's procedures, from the MPI Forum's description of the standard."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pympistandard  # type: ignore[import-untyped]

pympistandard.use_api_version(1)


@dataclass(frozen=True)
class Parameter:
    name: str
    # The standard's word for what it means, such as RANK.
    kind: str
    # IN, OUT or INOUT
    direction: str
    base_type: str
    is_const: bool
    pointers: int
    # The brackets after its name, if any.
    array: str

    def in_c(self) -> str:
        if self.kind == "VARARGS":
            return "..."
        # GCC warns where MPI_STATUSES_IGNORE is passed for an array, but not for a pointer.
        declarator = f"*{self.name}" if self.array == "[]" else self.name + self.array
        return f"{'const ' * self.is_const}{self.base_type} {'*' * self.pointers}{declarator}"


@dataclass(frozen=True)
class Signature:
    returns: str
    parameters: tuple[Parameter, ...]

    def parameters_in_c(self) -> str:
        return ", ".join(parameter.in_c() for parameter in self.parameters) or "void"


@dataclass(frozen=True)
class Procedure:
    name: str
    # The method of the core's `Library`.
    method: str
    # The method to try before it, if any.
    short_path: str | None
    signature: Signature


def signature(described: Any) -> Signature:
    c = described.express.iso_c
    parameters = (
        Parameter(p.name, p.kind.name, p.direction.name, p.base_type, p.constant, p.pointer_level, p.array)
        for p in c.parameters
    )
    return Signature(c.return_type, tuple(parameters))


def procedures() -> dict[str, list[Procedure]]:
    """Those of `procedures.toml`, by heading."""
    listed = tomllib.loads(Path(__file__).with_name("procedures.toml").read_text())

    def procedure(name: str) -> Procedure:
        twin = listed["same_as"].get(name, name)
        if name in listed["removed"]:
            datatype = Parameter("datatype", "DATATYPE", "IN", "MPI_Datatype", False, 0, "")
            result = Parameter(listed["removed"][name], "DISPLACEMENT", "OUT", "MPI_Aint", False, 1, "")
            found = Signature("int", (datatype, result))
        else:
            described = pympistandard.PROCEDURES
            found = signature(described.get(f"mpi_{name.lower()}") or described[f"mpi_{twin.lower()}"])
        return Procedure(f"MPI_{name}", twin.lower(), listed["short_paths"].get(name), found)

    return {heading: [procedure(name) for name in names] for heading, names in listed["sections"].items()}


def callbacks(users: list[Procedure]) -> dict[str, Signature]:
    """The types of function that `users` take."""
    names = {p.base_type for user in users for p in user.signature.parameters if p.kind.endswith("FUNCTION")}
    return {name: signature(pympistandard.CALLBACKS[name.lower()]) for name in sorted(names)}
