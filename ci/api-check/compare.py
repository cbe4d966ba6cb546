"""Fails if a crate has lost part of its API. Usage: compare.py CRATE OLD_JSON_FOLDER NEW_JSON_FOLDER"""

import sys
from pathlib import Path

from crates import Crates
from promises import Promises


def compare(crate: str, old_folder: Path, new_folder: Path) -> tuple[set[str], set[str]]:
    """What the old crate promised, and which of that the new one does not."""
    old, new = Crates(old_folder), Crates(new_folder)
    old_exports = old.exports(crate)
    # An added path must not become the name of an item that was there before.
    new_exports = {path: key for path, key in new.exports(crate).items() if path in old_exports}
    promised = Promises(old, old_exports).lines()
    return promised, promised - Promises(new, new_exports).lines()


if __name__ == "__main__":
    promised, broken = compare(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    for line in sorted(broken):
        print(f"no longer true: {line}")
    print(f"{len(promised) - len(broken)} of {len(promised)} statements about the API of `{sys.argv[1]}` still hold")
    sys.exit(1 if broken or not promised else 0)
