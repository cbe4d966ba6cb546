"""Fills the template of a binding's header."""

from collections.abc import Iterable, Iterator
from string import Template

from abi import Abi
from standard import Procedure, callbacks


def constants(abi: Abi) -> Iterator[str]:
    for table in abi.numbers, *abi.choices.values():
        for name, value in table.items():
            yield f"#define {name} ({value})" if value < 0 else f"#define {name} {value}"
    for kind in abi.handles.values():
        for name, value in kind.named().items():
            yield f"#define {name} " + (f"{value:#010x}" if kind.type == "int" else f"(({kind.type}){value:#010x})")


def prototypes(procedures: Iterable[Procedure]) -> str:
    return "\n".join(
        f"NEMRA_MPI({it.signature.returns}, {it.name}, ({it.signature.parameters_in_c()}));" for it in procedures
    )


def generate(template: str, abi: Abi, procedures: list[Procedure]) -> str:
    return Template(template).substitute(
        callbacks="\n".join(f"typedef {it.returns} {name}({it.parameters_in_c()});" for name, it in callbacks()),
        constants="\n".join(constants(abi)),
        procedures=prototypes(it for it in procedures if not it.is_for_fortran),
        conversions=prototypes(it for it in procedures if it.is_for_fortran),
    )
