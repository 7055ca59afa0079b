"""Import groups of modules, each group in a process of its own, and report those that fail."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

IMPORTER = os.path.join(os.path.dirname(os.path.abspath(sys.argv[0])), "import_each.py")
# What `conda activate` does, without the second that conda takes to start.
ACTIVATE = """
export CONDA_PREFIX=$0 PATH=$0/bin:$PATH
for script in "$0"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done
"""
# A framework takes several hundred megabytes to import.
AT_ONCE = min(max(os.cpu_count() or 1, 2), 4)


def run(modules: list[str], seconds: float, activate: bool) -> list[dict[str, Any]]:
    """The outcomes of the modules, up to the first that ends the process."""
    with tempfile.NamedTemporaryFile("r") as results, tempfile.TemporaryFile() as output:
        shell = ["bash", "-c", f'command=("$@"); set --{ACTIVATE}exec "${{command[@]}}"', sys.prefix]
        command = [*(shell if activate else ()), sys.executable, IMPORTER, results.name, *modules]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            code = None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        outcomes = [json.loads(line) for line in results]
        output.seek(max(output.seek(0, os.SEEK_END) - 2000, 0))
        last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    if len(outcomes) >= len(modules):
        return outcomes[: len(modules)]
    if code is None:
        return [*outcomes, {"error": f"it did not finish in {seconds:.0f} s", "hung": True}]
    how = f"crashes ({signal.strsignal(-code)})" if code < 0 else f"exits with {code}"
    return [*outcomes, {"error": f"Python {how}" + (f": {last_words}" if last_words else "")}]


def main(groups: list[list[str]], each: float, total: float, activate: bool) -> dict[str, Any]:
    """A process has `each` seconds. A module that is not done within `total` has no outcome."""
    end = time.monotonic() + total

    def import_group(modules: list[str]) -> dict[str, dict[str, Any]]:
        outcomes: list[dict[str, Any]] = []
        while len(outcomes) < len(modules) and (left := end - time.monotonic()) > 0:
            outcomes += run(modules[len(outcomes) :], min(each, left), activate)
            if left < each and outcomes[-1].get("hung"):
                return dict(zip(modules, outcomes[:-1]))
        return dict(zip(modules, outcomes))

    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = {name: one for group in pool.map(import_group, groups) for name, one in group.items()}
    system = Path("/etc/os-release")
    release = re.search(r'^VERSION_CODENAME="?(\w+)', system.read_text() if system.exists() else "", re.M)
    return {"outcomes": outcomes, "release": release[1] if release else ""}
