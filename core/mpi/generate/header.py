"""Fills the template of a binding's `mpi.h`."""

from collections.abc import Iterator
from string import Template

from abi import Abi
from standard import Procedure, callbacks


def constants(abi: Abi) -> Iterator[str]:
    for table in abi.numbers, *abi.choices.values():
        for name, value in table.items():
            yield f"#define {name} ({value})" if value < 0 else f"#define {name} {value}"
    for kind in abi.handles.values():
        for name, value in (kind.null | kind.predefined | kind.others).items():
            if name.startswith("MPI_"):
                yield f"#define {name} " + (f"{value:#010x}" if kind.type == "int" else f"(({kind.type}){value:#010x})")


def prototypes(sections: dict[str, list[Procedure]]) -> Iterator[str]:
    for heading, procedures in sections.items():
        yield f"\n/* {heading} */"
        for procedure in procedures:
            signature = procedure.signature
            yield f"NEMRA_MPI({signature.returns}, {procedure.name}, ({signature.parameters_in_c()}));"


def generate(template: str, abi: Abi, sections: dict[str, list[Procedure]]) -> str:
    functions = callbacks([procedure for procedures in sections.values() for procedure in procedures])
    return Template(template).substitute(
        callbacks="\n".join(f"typedef {it.returns} {name}({it.parameters_in_c()});" for name, it in functions.items()),
        constants="\n".join(constants(abi)),
        procedures="\n".join(prototypes(sections)),
    )
