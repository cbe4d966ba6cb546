"""Runs MPICH's test suite on an install of nemra, and compares the failures with a list."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from itertools import cycle
from pathlib import Path

import expected
import lists
import source
from lists import SECONDS, Run
from suite import Suite

ROUTES = "shm", "tcp"
# The quick selection is one test in this many, without its long runs.
QUICK_SHARE = 4
COLUMNS = "passed", "listed", "FAILED", "too large"
# The launcher's statuses for a job that hangs and for a segmentation fault. Neither is a proper way to fail,
# except in the test of the time-out itself.
TIMED_OUT, CRASHED = 124, 139


def launcher(prefix: Path, route: str, seconds: int) -> list[str]:
    """The route `mpich` is MPICH itself, to see whether a test fails there too."""
    if route == "mpich":
        return ["timeout", "-k1", str(seconds), "mpiexec.mpich"]
    return [f"{prefix}/bin/mpiexec", "--timeout", str(seconds), "--set", f"netmods={route}"]


def execute(command: list[str], variables: tuple[str, ...] = ()) -> tuple[int, str]:
    """Runs a job in a folder and a network namespace of its own."""
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec env "$@"', "sh"]
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [*isolated, *variables, *command],
            check=False,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=2 * SECONDS,
        )
    return result.returncode, result.stdout.decode(errors="replace")


def check_library(suite: Suite, prefix: Path) -> None:
    """The programs are linked with MPICH, so all of them could pass without nemra."""
    probe = suite.built / "which_library"
    subprocess.run(["mpicc.mpich", Path(__file__).with_name("which_library.c"), "-o", probe], check=True)
    _, output = execute([*launcher(prefix, "shm", SECONDS), "-n", "1", str(probe)])
    if not output.startswith("nemra "):
        raise SystemExit(f"the suite does not run on nemra:\n{output}")


def attempt(suite: Suite, run: Run, start: list[str]) -> str | None:
    """Returns the command and its last output, if it fails. As in the suite, a pass prints nothing but its verdict."""
    command = [*start, "-n", str(run.ranks), str(suite.program(run.test)), *run.arguments]
    status, output = execute(command, run.variables)
    if run.test == "init/timeout":
        passed = status == TIMED_OUT
    elif run.must_fail:
        passed = status not in (0, TIMED_OUT, CRASHED) and "undefined symbol: " not in output
    else:
        passed = status == 0 and re.fullmatch(r"(\s*(No [Ee]rrors|Test Passed))+\s*", output) is not None
    shown = output.splitlines()[:12]
    return None if passed else "\n".join([f"  {' '.join(command)}", *(f"    {line[:200]}" for line in shown)])


def print_table(counts: dict[str, Counter[str]]) -> None:
    rows = dict(counts)
    rows["all"] = sum(rows.values(), Counter[str]())
    print(f"{'runs in':16}" + "".join(f"{column:>11}" for column in COLUMNS))
    for name, row in rows.items():
        print(f"{name:16}" + "".join(f"{row[column]:11}" for column in COLUMNS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="where nemra is installed")
    parser.add_argument("patterns", nargs="*", default=["*"], help="the tests to run, such as 'rma/lock*'")
    parser.add_argument("--quick", action="store_true", help=f"only one test in {QUICK_SHARE}")
    parser.add_argument("--route", action="append", choices=[*ROUTES, "mpich"], help="in place of shm and tcp")
    parser.add_argument("--prebuilt", action="store_true", help="compile Fortran with MPICH's modules, not nemra's")
    parser.add_argument("--verbose", action="store_true", help="print each test's time, and every failure")
    options = parser.parse_intermixed_args()
    routes, entries = options.route or ROUTES, expected.read()

    root = source.fetch(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "nemra-mpi")
    prebuilt = options.prebuilt or "mpich" in routes
    suite = Suite(root, Path("/usr/bin/mpifort.mpich") if prebuilt else options.prefix.resolve() / "bin/mpifort")
    suite.prepare()
    check_library(suite, options.prefix)
    tests: dict[str, list[Run]] = defaultdict(list)
    for run in lists.runs(root):
        tests[run.test].append(run)
    surprises = [
        f"{entry.pattern} is listed, but names no test"
        for entry in entries
        if not any(fnmatchcase(test, entry.pattern) for test in tests)
    ]
    chosen = [test for test in tests if any(fnmatchcase(test, pattern) for pattern in options.patterns)]
    chosen = [test for test in chosen if not options.quick or zlib.crc32(test.encode()) % QUICK_SHARE == 0]
    if not chosen:
        raise SystemExit(f"no test matches {' '.join(options.patterns)}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        complaints = dict(zip(chosen, pool.map(suite.compile, chosen), strict=True))

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    # Long runs take one route each, in turn.
    turns = cycle(routes)
    for test in chosen:
        began, entry, row = time.monotonic(), expected.entry_for(test, entries), counts[tests[test][0].directory]
        small = [run for run in tests[test] if not run.is_large and not (run.is_long and options.quick)]
        taken = [(run, route) for run in small for route in ([next(turns)] if run.is_long else routes)]
        runs = [(run, launcher(options.prefix, route, run.seconds)) for run, route in taken]
        row["too large"] += (len(tests[test]) - len(small)) * len(routes)
        failures = [failure for run, start in runs if (failure := complaints[test] or attempt(suite, run, start))]
        row["passed"] += len(runs) - len(failures)
        row["listed" if entry else "FAILED"] += len(failures)
        if options.verbose:
            print(f"{test}: {len(failures)} of {len(runs)} fail, {time.monotonic() - began:.1f} s", flush=True)
            print(*failures[:2], sep="\n", end="\n" if failures else "")
        if runs and (surprise := expected.surprise(entry, failures)):
            surprises.append(f"{test} {surprise}")
    print_table(counts)
    print(*surprises, sep="\n")
    print(f"{sum(row['passed'] for row in counts.values())} passed, {len(surprises)} failed")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
