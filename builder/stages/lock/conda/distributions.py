"""Reads which Python distributions a conda package installs."""

import re
from collections.abc import Sequence
from email import message_from_bytes
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.model.lock import CondaPackage
from builder.stages.lock.job import LockJob

_METADATA = re.compile(
    r"(lib/python[\d.t]+/)?site-packages/[^/]+\.(dist-info/METADATA|egg-info/PKG-INFO|egg-info)"
)


def with_provides(job: LockJob, packages: Sequence[CondaPackage]) -> list[CondaPackage]:
    """Fill in `provides`. conda's names and versions often differ from the ones that pip sees."""
    found = distributions(job, [package for package in packages if "python" in package.needs])
    return [p.model_copy(update={"provides": tuple(sorted(found.get(p.name, ())))}) for p in packages]


def distributions(job: LockJob, packages: Sequence[CondaPackage]) -> dict[str, dict[str, list[str]]]:
    """For each package, the `name==version` of its Python distributions, with their requirements."""
    cache = job.project.cache
    unread = [p for p in packages if cache.read_record("conda-distributions", p.sha256) is None]
    job.fetch(*unread)
    for package in unread:
        cache.write_record("conda-distributions", package.sha256, _read(job.named(package)))
    return {package.name: cache.read_record("conda-distributions", package.sha256) for package in packages}


def _read(path: Path) -> dict[str, list[str]]:
    # rattler's reader refuses the zip64 fields that some of conda-forge's packages have.
    from conda_package_streaming.package_streaming import stream_conda_component

    found = {}
    with path.open("rb") as packed:
        for tar, member in stream_conda_component(path.name, packed):
            if member.isfile() and _METADATA.fullmatch(member.name) and (file := tar.extractfile(member)):
                metadata = message_from_bytes(file.read())
                if metadata["Name"] and metadata["Version"]:
                    pin = f"{canonicalize_name(metadata['Name'])}=={metadata['Version']}"
                    found[pin] = metadata.get_all("Requires-Dist", [])
    return found
