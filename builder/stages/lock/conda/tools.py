"""Tools from conda-forge that stay out of the image: micromamba, and a Python for pip-tools."""

import shutil
from pathlib import Path

from rattler import MatchSpec, Subdir, Version

from builder.adapters.files import replacing
from builder.adapters.packages import conda_member
from builder.errors import SurroundingsError
from builder.model.lock import CondaPackage
from builder.model.sources import CONDA_FORGE
from builder.progress import log, track
from builder.stages.lock.conda.channels import Channels, hash_of, released
from builder.stages.lock.job import LockJob

# The releases just before it leave licences and other fields out of the records in conda-meta.
OLDEST_MICROMAMBA = "2.6.2"


def micromamba_for(
    job: LockJob, channels: Channels, subdir: str, locked: CondaPackage | None = None
) -> CondaPackage:
    """The newest micromamba up to the cut-off, or else the first that is fit. `locked` never goes back."""
    builds = [
        record
        for record in channels.records(["micromamba"], subdir)
        if str(record.version).replace(".", "").isdigit() and hash_of(record) not in job.gone
    ]
    if not builds:
        raise SurroundingsError(f"{CONDA_FORGE} has no micromamba for {subdir}", "Use a complete mirror.")
    builds.sort(key=lambda record: (record.version, record.build_number, record.file_name))
    fit = [record for record in builds if record.version >= Version(OLDEST_MICROMAMBA)] or builds
    hashes = {locked.sha256} if locked else set()
    offered = [each for each in fit if hash_of(each) in hashes or job.offers(hash_of(each), released(each))]
    if not offered:
        message = "took micromamba %s, which came out after the cut-off, since no earlier one is supported"
        job.once(("micromamba", str(fit[0].version)), lambda: log.info(message, fit[0].version))
    return channels.pin_of(offered[-1] if offered else fit[0])


def local_micromamba(job: LockJob, channels: Channels) -> Path:
    """The micromamba on PATH, or else one downloaded from the channel."""
    if found := shutil.which("micromamba"):
        return Path(found)
    package = micromamba_for(job, channels, str(Subdir.current()))
    program = job.project.cache.folder("tools") / package.sha256 / "micromamba"
    if not program.exists():
        job.fetch(package)
        archive = job.project.cache.files.path(package.sha256)
        with replacing(program) as file:
            file.write(conda_member(archive, package.filename, "bin/micromamba"))
            Path(file.name).chmod(0o755)
    return program


def local_python(job: LockJob, version: str) -> Path:
    """A Python of the image's version. The job's platform must be this machine's."""
    cache = job.project.cache
    prefix = cache.folder("tools") / f"python-{version}"
    marker = prefix / ".whole"
    with cache.exclusive(prefix.name):
        if not marker.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            channels = Channels(job)
            with track(f"Install Python {version} for pip-tools"):
                if isinstance(records := channels.solve([MatchSpec(f"python =={version}")], [], []), str):
                    cause = f"cannot install Python {version} for pip-tools:\n{records}"
                    raise SurroundingsError(cause, "Use --resolver uv.")
                channels.install(records, prefix)
            marker.touch()
    return prefix / "bin/python"
