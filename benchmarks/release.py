"""The code of an earlier release, which some rows have as their baseline."""

import subprocess
from pathlib import Path

from benchmarks.measuring import REPOSITORY, BenchmarkError

RELEASE = "312e941"


def release_code(folder: Path) -> Path:
    """Unpack the release's `builder` package into a new folder."""
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", RELEASE, "builder"], capture_output=True)
    if archive.returncode:
        raise BenchmarkError(
            f"git cannot give release {RELEASE}: {archive.stderr.decode().strip()}\n"
            "  Run the benchmark in a clone that has the whole history."
        )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
