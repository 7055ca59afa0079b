"""A Python of the image's version that runs on this machine, for pip-tools."""

import shutil
from pathlib import Path

from rattler import MatchSpec

from builder.errors import SurroundingsError
from builder.progress import step
from builder.stages.lock.conda_channel import Channels
from builder.stages.lock.job import Job


def local_python(job: Job, version: str) -> Path:
    """The job's platform must be this machine's."""
    cache = job.project.cache
    prefix = cache.folder("tools") / f"python-{version}"
    whole = prefix / ".whole"
    with cache.exclusive(prefix.name):
        if not whole.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            channels = Channels(job)
            with step(f"Install Python {version} for pip-tools"):
                if isinstance(records := channels.trial([MatchSpec(f"python =={version}")], [], []), str):
                    cause = f"cannot install Python {version} for pip-tools:\n{records}"
                    raise SurroundingsError(cause, "Use --resolver uv.")
                channels.install(records, prefix)
            whole.touch()
    return prefix / "bin/python"
