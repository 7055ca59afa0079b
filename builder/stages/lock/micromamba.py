"""micromamba, which installs an image's conda packages and is conda-lock's engine on this machine."""

import shutil
from pathlib import Path

from rattler import Subdir
from rattler.package_streaming import extract, extract_tar_bz2

from builder.adapters.files import replacing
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
        unpacked = job.folder()
        (extract if package.file.endswith(".conda") else extract_tar_bz2)(job.named(package), unpacked)
        with replacing(program) as file:
            file.write((unpacked / "bin/micromamba").read_bytes())
            Path(file.name).chmod(0o755)
    return program
