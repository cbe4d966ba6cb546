"""The suite's own lists of what to run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The longest that one run may take.
SECONDS = 120
# From this many elements on, the suite's own filling and checking of buffers takes many seconds.
LONG_COUNT = 60_000

# Left out: C++, MPICH's internals (impls), and what its own default configuration leaves out.
DIRECTORIES = [
    "attr",
    "coll",
    "comm",
    "datatype",
    "errhan",
    "group",
    "info",
    "init",
    "io",
    "mpi_t",
    "part",
    "pt2pt",
    "rma",
    "spawn",
    "topo",
    "errors/attr",
    "errors/coll",
    "errors/comm",
    "errors/datatype",
    "errors/group",
    "errors/io",
    "errors/pt2pt",
    "errors/rma",
    "errors/spawn",
    "errors/topo",
    "threads/coll",
    "threads/comm",
    "threads/init",
    "threads/mpi_t",
    "threads/part",
    "threads/pt2pt",
    "threads/rma",
    "threads/spawn",
    "errors/f77/io",
    "errors/f90/io",
]
FORTRAN = "f77", "f90", "f08"
FILLED_IN = {"@ALLOCMEMF@": "allocmemf 1", "@ALLOCMEMFC@": "allocmemf90 1"}


@dataclass(frozen=True)
class Run:
    """One line of a directory's list."""

    directory: str
    program: str
    ranks: int
    arguments: tuple[str, ...]
    variables: tuple[str, ...]
    # The launcher is to report a failure.
    must_fail: bool
    # The suite itself says that it takes gigabytes or minutes.
    is_large: bool
    seconds: int

    @property
    def test(self) -> str:
        return f"{self.directory}/{self.program}"

    @property
    def is_long(self) -> bool:
        counts = (re.fullmatch(r"-(?:count|sendcnt)=(\d+)", argument) for argument in self.arguments)
        return any(found and int(found[1]) >= LONG_COUNT for found in counts)


def runs(root: Path) -> list[Run]:
    """Each run once. Some lines differ only in MPICH's own tuning variables."""
    fortran = [str(path.parent.relative_to(root)) for name in FORTRAN for path in root.glob(f"{name}/*/Makefile.am")]
    return list(dict.fromkeys(run for directory in DIRECTORIES + sorted(fortran) for run in listed(root, directory)))


def listed(root: Path, directory: str) -> Iterator[Run]:
    paths = [root / directory / name for name in ("testlist", "testlist.in", "testlist.dtp")]
    for line in (line for path in paths if path.exists() for line in path.read_text().splitlines()):
        # `configure` would put nothing, or a comment sign, in place of a leading @name@.
        words = re.sub(r"^@\w+@", "", FILLED_IN.get(line, line)).partition("#")[0].split()
        if len(words) < 2:
            continue
        options = [word.partition("=")[::2] for word in words[2:]]
        given = dict(options)
        yield Run(
            directory,
            program=words[0],
            ranks=int(words[1]),
            arguments=tuple(value for name, value in options if name == "arg"),
            variables=tuple(value for name, value in options if name == "env" and not value.startswith("MPIR_")),
            must_fail="resultTest" in given,
            is_large="mem" in given or int(given.get("timeLimit", 0)) > 600 or line.startswith("@largetest@"),
            seconds=min(int(given.get("timeLimit", SECONDS)), SECONDS),
        )
