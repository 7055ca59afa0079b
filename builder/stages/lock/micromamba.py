"""micromamba, which installs an image's conda packages and is conda-lock's engine on this machine."""

import shutil
from pathlib import Path

from rattler import Subdir

from builder.adapters.files import replacing
from builder.adapters.packages import conda_member
from builder.errors import SurroundingsError
from builder.model.lock import CondaPackage
from builder.model.sources import CONDA_FORGE
from builder.stages.lock.conda_channel import Channels, hash_of
from builder.stages.lock.job import Job


def newest_micromamba(job: Job, channels: Channels, subdir: str) -> CondaPackage:
    """Whatever `as-of` says: it is a tool, and stays out of the image."""
    builds = [
        record
        for record in channels.records(["micromamba"], subdir)
        if str(record.version).replace(".", "").isdigit() and hash_of(record) not in job.gone
    ]
    if not builds:
        raise SurroundingsError(f"{CONDA_FORGE} has no micromamba for {subdir}", "Use a complete mirror.")
    return channels.pin_of(
        max(builds, key=lambda record: (record.version, record.build_number, record.file_name))
    )


def local_micromamba(job: Job, channels: Channels) -> Path:
    """The one on PATH, or else one from the channel."""
    if found := shutil.which("micromamba"):
        return Path(found)
    package = newest_micromamba(job, channels, str(Subdir.current()))
    program = job.project.cache.folder("tools") / package.sha256 / "micromamba"
    if not program.exists():
        job.fetch(package)
        archive = job.project.cache.files.path(package.sha256)
        with replacing(program) as file:
            file.write(conda_member(archive, package.filename, "bin/micromamba"))
            Path(file.name).chmod(0o755)
    return program
