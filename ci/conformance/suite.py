"""Configuring MPICH's test suite, and compiling its programs. No source of the suite is changed."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from lists import FORTRAN

# What the suite's `configure` would find on Linux.
FEATURES = [
    "DOUBLE__COMPLEX",
    "FLOAT__COMPLEX",
    "LONG_DOUBLE__COMPLEX",
    "LONG_DOUBLE",
    "LONG_LONG",
    "_BOOL",
    "GETRUSAGE",
    "INTTYPES_H",
    "LIMITS_H",
    "MPI_IO",
    "MPI_WIN_CREATE",
    "PTHREAD_H",
    "STDARG_H",
    "STDINT_H",
    "STDLIB_H",
    "STRDUP",
    "STRINGS_H",
    "STRING_H",
    "SYS_RESOURCE_H",
    "SYS_TIME_H",
    "SYS_TYPES_H",
    "UNISTD_H",
    "USLEEP",
]
SETTINGS = {
    "USE_LONG_DOUBLE_COMPLEX": "1",
    "THREAD_PACKAGE_NAME": "THREAD_PACKAGE_POSIX",
    "POINTERINT_t": "long",
    "SIZEOF_SHORT": "2",
    "SIZEOF_INT": "4",
    "SIZEOF_LONG": "8",
    "SIZEOF_LONG_LONG": "8",
    "SIZEOF_MPI_OFFSET": "8",
    "SIZEOF_VOID_P": "8",
    "HAVE_MPI_SPAWN": "1",
    "F77_NAME_LOWER_USCORE": "1",
}
POOLED_TYPES = "MPI_INT,MPI_INT:4+MPI_DOUBLE:8"
FORTRAN_HELPERS = {"f77": "mtest_f77.f", "f90": "mtest_f90.f90", "f08": "mtest_f08.f90"}


def quietly(command: list[str | Path], folder: Path) -> None:
    subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL)


class Suite:
    """C programs are built for Debian's MPICH, so they outlast changes to nemra. Fortran's need a library's modules."""

    def __init__(self, root: Path, fortran_compiler: Path) -> None:
        self.root, self.built = root, root / "built"
        self.fortran_compiler = [str(fortran_compiler), "-w", "-O0", "-fallow-argument-mismatch", "-fcray-pointer"]
        headers = fortran_compiler.parent.parent / "include"
        interfaces = [path.read_bytes() for path in [*headers.glob("mpif.h"), *sorted(headers.glob("mpi*.mod"))]]
        self.fortran = self.built / hashlib.sha256(b"".join(interfaces)).hexdigest()[:12]

    def prepare(self) -> None:
        """Configures the suite and compiles its helpers, unless that is up to date."""
        stamp = self.built / "stamp"
        if not stamp.exists() or stamp.read_bytes() != Path(__file__).read_bytes():
            shutil.rmtree(self.built, ignore_errors=True)
            self.built.mkdir()
            self._configure()
            helpers = [self.root / f"util/{name}.c" for name in ("mtest", "mtest_common", "mtest_thread", "dtypes")]
            quietly([*self._compiler(), "-O2", "-c", *helpers, *self.root.glob("dtpools/src/*.c")], self.built)
            quietly(["ar", "rcs", "helpers.a", *self.built.glob("*.o")], self.built)
            stamp.write_bytes(Path(__file__).read_bytes())
        self.fortran.mkdir(exist_ok=True)
        for language, helper in FORTRAN_HELPERS.items():
            quietly([*self.fortran_compiler, "-c", self.root / "util" / helper, "-o", f"{language}.o"], self.fortran)

    def _configure(self) -> None:
        settings = {f"HAVE_{feature}": "1" for feature in FEATURES} | SETTINGS
        for header in "include/mpitestconf.h", "dtpools/dtpoolsconf.h":
            (self.root / header).write_text("".join(f"#define {name} {value}\n" for name, value in settings.items()))
        for template in self.root.glob("**/f77/*/*.h.in"):
            template.with_suffix("").write_text(re.sub(r"@F77_MPI_\w+@", "integer*8", template.read_text()))
        quietly(["bash", "maint/gentests_dtp.sh", f"--with-dtpools-datatypes={POOLED_TYPES}"], self.root)
        quietly(["perl", "maint/f77tof90", "f77/io", "f90/io"], self.root)
        quietly(["make", "-f", "Makefile.ap", "srcdir=.", "ioharness.defn", "ioharness.tlt"], self.root / "f90/io")
        for shared in "f90/ext/c2f902c.c", "f77/ext/ctypesfromc.c":
            shutil.copy(self.root / shared, self.root / "f08/ext")
        merge = self.built / "testmerge"
        merge.write_text((self.root / "maint/testmerge.in").read_text().replace("@PERL@", "perl"))
        for language in FORTRAN:
            quietly(
                ["perl", merge, "-defn=../../maint/common.defn", "ioharness.defn", "ioharness.tlt"],
                self.root / language / "io",
            )

    def program(self, test: str) -> Path:
        return (self.fortran if language_of(test) else self.built) / test

    def compile(self, test: str) -> str | None:
        """Returns the compiler's complaint, if it has one."""
        program, (directory, name) = self.program(test), os.path.split(test)
        if program.exists():
            return None
        program.parent.mkdir(parents=True, exist_ok=True)
        rules = (self.root / directory / "Makefile.am").read_text().replace("\\\n", " ")

        def words(variable: str) -> list[str]:
            found = re.search(rf"^{re.escape(name)}_{variable}\s*=(.*)", rules, re.MULTILINE)
            return [word for word in found[1].split() if not word.startswith("$")] if found else []

        if language := language_of(test):
            # Programs define modules of the same names.
            modules = program.with_suffix(".modules")
            modules.mkdir(exist_ok=True)
            command = [*self.fortran_compiler, f"-J{modules}", "-I.", "-I../attr", f"-I{self.root}/include"]
            command += words("SOURCES") or [name + (".f" if language == "f77" else ".f90")]
            command += [f"{self.fortran}/{language}.o"]
        else:
            command = [*self._compiler(), *words("CPPFLAGS"), *(words("SOURCES") or [f"{name}.c"])]
        command += [f"{self.built}/helpers.a", "-lm", "-Wl,-z,now", "-o", str(program)]
        result = subprocess.run(command, check=False, cwd=self.root / directory, capture_output=True, text=True)
        return result.stderr if result.returncode else None

    def _compiler(self) -> list[str]:
        folders = [self.root / folder for folder in ("include", "util", "dtpools/include")]
        return ["mpicc.mpich", "-w", "-pthread", "-fno-lto", *(f"-I{folder}" for folder in folders)]


def language_of(test: str) -> str | None:
    """The kind of Fortran that a test is written in, if any."""
    return next((folder for folder in test.split("/") if folder in FORTRAN), None)
