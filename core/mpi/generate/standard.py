"""The signatures of the library's procedures, from the MPI Forum's description of the standard."""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import pympistandard  # type: ignore[import-untyped]
from pympistandard.procedure import Procedure as Described  # type: ignore[import-untyped]

pympistandard.use_api_version(1)
TABLES = tomllib.loads(Path(__file__).with_name("procedures.toml").read_text())
ENTRIES = json.loads(files("pympistandard.data").joinpath("apis.json").read_text())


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
    # The library may use its memory after the call.
    is_asynchronous: bool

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
    # That of its plain form, in the standard's spelling.
    stem: str
    is_large: bool
    signature: Signature
    # The standard's description, which has the Fortran forms too. An extension may have none.
    described: Any

    @property
    def name(self) -> str:
        return self.stem + "_c" * self.is_large

    @property
    def short_name(self) -> str:
        return self.stem.partition("_")[2]

    @property
    def twin(self) -> str:
        """The short name of the procedure whose method it calls."""
        return str(TABLES["same_as"].get(self.short_name, self.short_name))

    @property
    def method(self) -> str:
        return self.twin.lower() + "_c" * (self.is_large and self.twin in TABLES["large_apart"])

    @property
    def is_for_fortran(self) -> bool:
        return self.stem.endswith(tuple(TABLES["for_fortran"]))

    @property
    def reaches_core(self) -> bool:
        return not self.is_for_fortran and not self.stem.endswith(tuple(TABLES["of_the_binding"]))


def signature(c: Any, entry: dict[str, Any]) -> Signature:
    lasting = {p["name"] for p in entry["parameters"] if p["asynchronous"]}
    parameters = (
        Parameter(
            p.name,
            p.kind.name,
            p.direction.name,
            p.base_type,
            bool(p.constant),
            # The description has `argv` of MPI_Info_create_env as an array of characters.
            p.pointer_level or int(p.kind.name == "ARGUMENT_LIST"),
            p.array,
            p.name in lasting,
        )
        for p in c.parameters
    )
    return Signature(c.return_type, tuple(parameters))


def other_entry(name: str, like: str | list[str]) -> dict[str, Any]:
    """An entry such as the standard's description would have for a row of `others`."""
    if isinstance(like, str):
        return {**ENTRIES[f"mpi_{like.lower()}"], "name": name}
    barrier = ENTRIES["mpi_barrier"]
    comm, ierror = barrier["parameters"]
    parameters = [
        {**comm, "name": word, "kind": kind, "lis_direction": way, "param_direction": way}
        | {"constant": kind in ("STRING", "BUFFER")}
        for way, kind, word in map(str.split, like)
    ]
    return {**barrier, "name": name, "parameters": [*parameters, ierror]}


def procedures() -> Iterator[Procedure]:
    """All that C has."""
    others = {name: other_entry(name, like) for name, like in (TABLES["others"] | TABLES["others_in_c"]).items()}
    standard = {ENTRIES[name]["name"]: ENTRIES[name] for name in pympistandard.PROCEDURES}
    for name, entry in sorted((standard | others).items()):
        described = Described(name, entry)
        if described.express.iso_c is not None:
            fortran = None if name in TABLES["others_in_c"] else described
            yield Procedure(name, False, signature(described.express.iso_c, entry), fortran)
            if described.has_embiggenment() and name in standard:
                yield Procedure(name, True, signature(described.express.embiggen.iso_c, entry), fortran)


def callbacks() -> Iterator[tuple[str, Signature]]:
    """The types of the program's functions."""
    for name, described in sorted(pympistandard.CALLBACKS.items()):
        forms = [described.express.iso_c, *([described.express.embiggen.iso_c] if described.has_embiggenment() else [])]
        for large, form in enumerate(forms):
            yield ENTRIES[name]["name"] + "_c" * large, signature(form, ENTRIES[name])
