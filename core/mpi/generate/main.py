"""Generates a C binding's header and tables from the standard's description and the binding's `abi.toml`."""

import argparse
from pathlib import Path

import abi
import header
import rust
import standard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binding", type=Path, help="the folder of its crate")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    options = parser.parse_args()
    folder: Path = options.binding
    numbers, sections = abi.read(folder / "abi.toml"), standard.procedures()
    files = {
        folder / "include/mpi.h": header.generate((folder / "mpi.h.in").read_text(), numbers, sections),
        folder / "src/generated/constants.rs": rust.constants(numbers),
        folder / "src/generated/procedures.rs": rust.procedures(sections),
    }
    for path, text in files.items():
        if not options.check:
            path.write_text(text)
        elif path.read_text() != text:
            raise SystemExit(f"{path} is out of date; run `make bindings`")


if __name__ == "__main__":
    main()
