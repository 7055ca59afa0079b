"""An upgrade of a few Debian packages that leaves every other pin alone."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from builder.adapters.apt import Apt, DebFile
from builder.adapters.deb_control import control_of
from builder.errors import Origin
from builder.model.lock import LockedFile
from builder.stages.lock.job import LockJob


@dataclass(frozen=True)
class NarrowUpgrade:
    job: LockJob

    @property
    def packages(self) -> Collection[str]:
        return self.job.demands.debian if self.job.demands else ()

    def offer_superseded(self, apt: Apt, pins: Sequence[LockedFile]) -> None:
        """An index lists only the newest versions, so apt learns the others from their own files."""
        listed = apt.source_packages({pin.name: pin.version for pin in pins}) if pins else {}
        superseded = self.job.obtainable([pin for pin in pins if pin.name not in listed])
        apt.offer([DebFile(pin, _control(self.job, pin)) for pin in superseded])


def source_package(job: LockJob, pin: LockedFile) -> tuple[str, str]:
    """The name and version of a package's source. Without its file, these are taken to be its own."""
    control = _control(job, pin) if job.obtainable([pin]) else ""
    found = re.search(r"^Source: *(\S+)(?: +\((\S+)\))?", control, re.MULTILINE)
    return (found[1], found[2] or pin.version) if found else (pin.name, pin.version)


def _control(job: LockJob, pin: LockedFile) -> str:
    origin = Origin(job.project.lock_path(job.definition.name, job.platform))
    return control_of(job.project.cache.files.path(pin.sha256), pin.filename, origin).strip()
