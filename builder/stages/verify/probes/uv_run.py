"""Start a driver with `uv run` in a uv project, and tell where it and its tasks ran."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# No index or cache has the dependency, so the driver starts only if uv installs nothing.
PROJECT = """\
[project]
name = "imagebuild-project"
version = "1.0"
requires-python = ">={python}"
dependencies = ["imagebuild-absent"]
"""
DRIVER = """\
import json, sys
import ray
from ray.runtime_env import RuntimeEnv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ray.init(address="auto", runtime_env={"working_dir": ".", "env_vars": {"UV_OFFLINE": "1"}})
node = {each["NodeManagerAddress"]: each["NodeID"] for each in ray.nodes() if each["Alive"]}[sys.argv[1]]
there = NodeAffinitySchedulingStrategy(node, soft=False)
task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(lambda: sys.prefix)
tasks = {"its task": task.remote()}
if "py_executable" in RuntimeEnv.known_fields:
    tasks["a task with py_executable"] = task.options(runtime_env={"py_executable": "uv run"}).remote()
print("\\nprefixes: " + json.dumps({name: ray.get(result) for name, result in tasks.items()}))
"""


def main(on: str | None = None) -> dict[str, Any]:
    """Send the tasks to the node with the address `on`. Without it, only start Python."""
    python = "{}.{}".format(*sys.version_info)
    alone = "import json, sys; print('prefixes: ' + json.dumps({'a driver': sys.prefix}))"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyproject.toml").write_text(PROJECT.format(python=python))
        Path(folder, ".python-version").write_text(python + "\n")
        Path(folder, "main.py").write_text(DRIVER if on else alone)
        # Offline, uv fails at once where it would otherwise retry a download.
        variables = dict(os.environ, UV_OFFLINE="1")
        command = ["uv", "run", "main.py", on or ""]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        return {"prefixes": None, "errors": done.stderr}
    found = json.loads(done.stdout.rpartition("prefixes: ")[2].partition("\n")[0])
    return {"prefixes": {name: os.path.realpath(prefix) for name, prefix in found.items()}}
