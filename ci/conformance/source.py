"""Getting MPICH's test suite from Debian's source package."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

# The list of failures describes this version's tests.
VERSION = "4.0.2"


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


def fetch(cache: Path) -> Path:
    """Returns the suite's folder."""
    root = cache / f"mpich-{VERSION}-tests"
    if not root.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch, tarfile.open(download(Path(scratch))) as archive:
            archive.extractall(
                scratch, (member for member in archive if "/test/mpi/" in member.name and member.isfile())
            )
            (Path(scratch) / f"mpich-{VERSION}/test/mpi").rename(root)
    return root
