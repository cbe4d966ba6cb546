"""Fails if a crate has lost part of its API. Usage: compare.py CRATE OLD_JSON_FOLDER NEW_JSON_FOLDER"""

import re
import sys
from pathlib import Path

from crates import Crates
from promises import Promises

# Every type that meets the first bound meets the second.
IMPLIED = {"bytemuck::Pod": "nemra::Plain"}


def split_bounds(line: str) -> tuple[str, set[str]]:
    found = re.search(r" where \[(.*?)\](?= method\(| \()", line)
    return (line.replace(found[0], ""), set(found[1].split(", "))) if found else (line, set())


def is_widened(line: str, new_lines: set[str]) -> bool:
    """A method may ask less of its callers' types than it did."""
    signature, bounds = split_bounds(line)
    bounds |= {bound.replace(strong, weak) for bound in bounds for strong, weak in IMPLIED.items()}
    candidates = map(split_bounds, new_lines) if line.startswith("function <impl") else ()
    return any(same == signature and asked <= bounds for same, asked in candidates)


def compare(crate: str, old_folder: Path, new_folder: Path) -> tuple[set[str], set[str]]:
    """What the old crate promised, and which of that the new one does not."""
    old, new = Crates(old_folder), Crates(new_folder)
    old_exports = old.exports(crate)
    # An added path must not become the name of an item that was there before.
    new_exports = {path: key for path, key in new.exports(crate).items() if path in old_exports}
    promised = Promises(old, old_exports).lines()
    new_exports |= {path: key for path, key in new.exports(crate).items() if path in IMPLIED.values()}
    new_lines = Promises(new, new_exports).lines()
    return promised, {line for line in promised - new_lines if not is_widened(line, new_lines)}


if __name__ == "__main__":
    promised, broken = compare(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    for line in sorted(broken):
        print(f"no longer true: {line}")
    print(f"{len(promised) - len(broken)} of {len(promised)} statements about the API of `{sys.argv[1]}` still hold")
    sys.exit(1 if broken or not promised else 0)
