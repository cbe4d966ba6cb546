"""MPICH's test suite: getting it from Debian's source package, reading its lists, and compiling its C programs."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The list of failures describes this version's tests.
VERSION = "4.0.2"
# The longest that one run may take.
SECONDS = 120

# Left out: other languages, MPICH's internals (impls), and what its own default configuration leaves out.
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
]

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
    # The version that nemra reports. The suite leaves out what came later.
    "MTEST_MPI_VERSION": "3",
    "MTEST_MPI_SUBVERSION": "1",
}
# Many tests loop over communicators of both kinds, and nemra has no intercommunicators.
ONLY_INTRACOMMUNICATORS = "-DMTestGetComm=MTestGetIntracomm"
STAND_INS = "-DMPI_Intercomm_create=stand_in_create", "-DMPI_Intercomm_merge=stand_in_merge"
POOLED_TYPES = "MPI_INT,MPI_INT:4+MPI_DOUBLE:8"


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


def download(into: Path) -> Path:
    """Returns the upstream archive. The system's own lists of packages stay as they are."""
    for folder in "lists/partial", "cache/archives/partial", "sources":
        (into / folder).mkdir(parents=True)
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Origin: Debian", "Label: Debian"]
    mirrors = subprocess.run(query, check=True, capture_output=True, text=True).stdout.split()
    if not mirrors:
        raise SystemExit("the suite comes from a Debian mirror, and apt knows none; run `apt-get update` on Debian")
    (into / "sources.list").write_text(f"deb-src {mirrors[0]} bookworm main\n")
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "sources", "State::Lists": "lists"}
    apt = ["apt-get", "-qq", f"-oDir::Cache={into}/cache", "-oAPT::Sandbox::User=root"]
    apt += [f"-oDir::{name}={into / place}" for name, place in places.items()]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "source", "--download-only", "mpich"], check=True, cwd=into)
    return into / f"mpich_{VERSION}.orig.tar.xz"


class Suite:
    """The suite in a folder of its own. Programs are built for Debian's MPICH, so they outlast changes to nemra."""

    def __init__(self, cache: Path) -> None:
        self.root = cache / f"mpich-{VERSION}-tests"
        if not self.root.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as scratch, tarfile.open(download(Path(scratch))) as archive:
                wanted = (member for member in archive if "/test/mpi/" in member.name and member.isfile())
                archive.extractall(scratch, wanted)
                (Path(scratch) / f"mpich-{VERSION}/test/mpi").rename(self.root)
        self.built = self.root / "built"

    def prepare(self) -> None:
        """Writes the configuration and the generated lists, and compiles the helpers, unless that is up to date."""
        stamp = self.built / "stamp"
        if stamp.exists() and stamp.read_bytes() == Path(__file__).read_bytes():
            return
        shutil.rmtree(self.built, ignore_errors=True)
        self.built.mkdir()
        settings = {f"HAVE_{feature}": "1" for feature in FEATURES} | SETTINGS
        for header in "include/mpitestconf.h", "dtpools/dtpoolsconf.h":
            (self.root / header).write_text("".join(f"#define {name} {value}\n" for name, value in settings.items()))
        generate = ["bash", "maint/gentests_dtp.sh", f"--with-dtpools-datatypes={POOLED_TYPES}"]
        subprocess.run(generate, check=True, cwd=self.root, stdout=subprocess.DEVNULL)
        helpers = [self.root / f"util/{name}.c" for name in ("mtest", "mtest_common", "mtest_thread", "dtypes")]
        helpers += self.root.glob("dtpools/src/*.c")
        subprocess.run([*self._compiler(), *STAND_INS, "-O1", "-c", *helpers], check=True, cwd=self.built)
        subprocess.run([*self._compiler(), "-c", Path(__file__).with_name("stand_ins.c")], check=True, cwd=self.built)
        subprocess.run(["ar", "rcs", "helpers.a", *self.built.glob("*.o")], check=True, cwd=self.built)
        stamp.write_bytes(Path(__file__).read_bytes())

    def runs(self) -> list[Run]:
        """Each run once. Some lines differ only in MPICH's own tuning variables."""
        return list(dict.fromkeys(run for directory in DIRECTORIES for run in self._listed(directory)))

    def program(self, test: str) -> Path:
        return self.built / test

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

        command = [*self._compiler(), ONLY_INTRACOMMUNICATORS, *words("CPPFLAGS"), *(words("SOURCES") or [f"{name}.c"])]
        # Bound lazily, so that a test runs unless it really calls a function that is missing.
        command += [f"{self.built}/helpers.a", "-lm", "-Wl,-z,lazy", "-o", str(program)]
        result = subprocess.run(command, check=False, cwd=self.root / directory, capture_output=True, text=True)
        return result.stderr if result.returncode else None

    def _compiler(self) -> list[str]:
        folders = [self.root / folder for folder in ("include", "util", "dtpools/include")]
        return ["mpicc.mpich", "-w", "-pthread", "-fno-lto", *(f"-I{folder}" for folder in folders)]

    def _listed(self, directory: str) -> Iterator[Run]:
        paths = [self.root / directory / name for name in ("testlist", "testlist.in", "testlist.dtp")]
        for line in (line for path in paths if path.exists() for line in path.read_text().splitlines()):
            # `configure` would put nothing, or a comment sign, in place of a leading @name@.
            words = re.sub(r"^@\w+@", "", line).partition("#")[0].split()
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
