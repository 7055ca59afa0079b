"""Runs conda-lock on a local channel of candidates.

conda-lock supports neither a date cut-off nor constraints, and it puts a channel's login on command
lines. A local channel that lists only the allowed builds avoids all three problems.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from rattler import MatchSpec, RepoDataRecord

from builder.adapters.http import tool_environment
from builder.adapters.process import run
from builder.errors import SurroundingsError
from builder.progress import log
from builder.stages.lock.conda.channels import Channels, name_in
from builder.stages.lock.conda.tools import local_micromamba
from builder.stages.lock.job import LockJob


def run_conda_lock(
    job: LockJob, channels: Channels, specs: Sequence[MatchSpec], candidates: Sequence[RepoDataRecord]
) -> list[RepoDataRecord]:
    folder, subdir = job.folder(), job.platform.conda_subdir
    for part in (subdir, "noarch"):
        _write_index(folder / "channel" / part, [record for record in candidates if record.subdir == part])
    virtual = {name: " ".join(value) for name, value in channels.virtual_packages.items()}
    # The candidates meet the specs already, so names are enough.
    environment = {
        "channels": [(folder / "channel").as_uri()],
        "dependencies": sorted(set(map(name_in, specs))),
    }
    # JSON is YAML too. Without a name mapping of its own, conda-lock would download one.
    (folder / "environment.yml").write_text(json.dumps(environment))
    (folder / "virtual-packages.yml").write_text(json.dumps({"subdirs": {subdir: {"packages": virtual}}}))
    (folder / "mapping.json").write_text("{}")
    arguments = [
        *("--file=environment.yml", "--virtual-package-spec=virtual-packages.yml", "--kind=explicit"),
        f"--platform={subdir}",
        f"--conda={local_micromamba(job, channels)}",
        f"--pypi_to_conda_lookup_file={(folder / 'mapping.json').as_uri()}",
    ]
    private = dict.fromkeys(("HOME", "TMPDIR", "MAMBA_ROOT_PREFIX"), str(folder))
    overrides = {"CONDA_OVERRIDE_CUDA": "", "MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"}
    env = tool_environment() | private | overrides
    done = run([sys.executable, "-m", "conda_lock", "lock", *arguments], env=env, cwd=folder)
    log.debug("%s", done.tail(80))
    if done.code:
        raise SurroundingsError(f"conda-lock failed:\n{done.tail()}", "Run imagebuild doctor.")
    lines = (folder / f"conda-{subdir}.lock").read_text().splitlines()
    chosen = {line.partition("#")[0].rpartition("/")[2] for line in lines}
    return [record for record in candidates if record.file_name in chosen]


def _write_index(folder: Path, records: Sequence[RepoDataRecord]) -> None:
    index: dict[str, dict[str, object]] = {"packages": {}, "packages.conda": {}}
    for record in records:
        section = "packages.conda" if record.file_name.endswith(".conda") else "packages"
        entry = json.loads(record.to_json())
        index[section][record.file_name] = {k: v for k, v in entry.items() if k not in ("url", "channel")}
    folder.mkdir(parents=True)
    (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": folder.name}, **index}))
