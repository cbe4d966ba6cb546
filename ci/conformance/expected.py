"""The list of tests that may fail, and the comparison of results with it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

LIST = Path(__file__).with_name("failures.txt")


@dataclass(frozen=True)
class Entry:
    pattern: str
    reason: str


def read() -> list[Entry]:
    entries, reason = [], ""
    for line in LIST.read_text().splitlines():
        if line.startswith("["):
            reason = line.strip("[]")
        elif not line.startswith("#"):
            entries += [Entry(pattern, reason) for pattern in line.split()]
    return entries


def entry_for(test: str, entries: list[Entry]) -> Entry | None:
    return next((entry for entry in entries if fnmatchcase(test, entry.pattern)), None)


def surprise(entry: Entry | None, failures: list[str]) -> str | None:
    """What is wrong with a test, given what each of its failed runs printed."""
    if entry is None:
        return f"fails:\n{failures[0]}" if failures else None
    return None if failures else f"passes; take it off {LIST.name}"
