"""Generates the bindings' headers, tables and Fortran from the standard's description and each ABI's numbers."""

import argparse
from pathlib import Path

import abi
import fortran_calls
import fortran_modules
import header
import rust
import standard

CORE = Path(__file__).parents[2]


def generated_files() -> dict[Path, str]:
    procedures = list(standard.procedures())
    files = {CORE / "mpi/binding/procedures.rs": rust.procedures(procedures)}
    for folder, name in (CORE / "mpi-mpich", "mpi.h"), (CORE / "mpi-abi", "mpi_abi.h"):
        numbers = abi.read(folder / "abi.toml")
        files[folder / "include" / name] = header.generate((folder / f"{name}.in").read_text(), numbers, procedures)
        files[folder / "src/generated/constants.rs"] = rust.constants(numbers)
    fortran = {
        "calls.c": fortran_calls.generate(procedures),
        **fortran_modules.generate(abi.read(CORE / "mpi-mpich/abi.toml"), procedures),
    }
    return files | {CORE / "mpi-fortran/generated" / name: text for name, text in fortran.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    options = parser.parse_args()
    for path, text in generated_files().items():
        # A file that is written again would be compiled again.
        if path.exists() and path.read_text() == text:
            continue
        if options.check:
            raise SystemExit(f"{path} is out of date; run `make bindings`")
        path.write_text(text)


if __name__ == "__main__":
    main()
