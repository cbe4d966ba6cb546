"""A binding's `abi.toml`: the numbers that it gives to constants and handles."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

Numbers = dict[str, int]


@dataclass(frozen=True)
class HandleKind:
    type: str
    null: Numbers
    first: int
    predefined: Numbers = field(default_factory=dict)
    fixed: Numbers = field(default_factory=dict)
    others: Numbers = field(default_factory=dict)

    def named(self) -> Numbers:
        """Those that programs can name."""
        everything = self.null | self.fixed | self.predefined | self.others
        return {name: value for name, value in everything.items() if name.startswith("MPI")}


@dataclass(frozen=True)
class Abi:
    numbers: Numbers
    choices: dict[str, Numbers]
    handles: dict[str, HandleKind]


def read(path: Path) -> Abi:
    tables = tomllib.loads(path.read_text())
    handles = {name: HandleKind(**table) for name, table in tables["handles"].items()}
    return Abi(tables["numbers"], tables["choices"], handles)
