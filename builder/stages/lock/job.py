"""What every part of one run of `lock` shares."""

import tempfile
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.adapters.sources import Sources
from builder.model.definition import Definition
from builder.model.lock import LockedFile
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.stages.lock.debian import GLIBC
from builder.stages.project import Project


@dataclass(frozen=True)
class Job:
    project: Project
    definition: Definition
    platform: Platform
    options: LockOptions
    as_of: date | None
    gone: frozenset[str]
    """Hashes of files that their source no longer serves."""
    scratch: Path

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.project.settings, self.project.cache)

    @property
    def glibc(self) -> str:
        return GLIBC[self.definition.spec.base.debian]

    @property
    def cutoff(self) -> datetime | None:
        return datetime.combine(self.as_of, time(23, 59, 59), UTC) if self.as_of else None

    def in_time(self, released: datetime | None) -> bool:
        return not (self.cutoff and released and released.replace(tzinfo=UTC) > self.cutoff)

    def upgrades(self, name: str) -> bool:
        named = map(canonicalize_name, self.options.upgrade_packages)
        return self.options.upgrade or canonicalize_name(name) in named

    def keeps(self, pin: LockedFile) -> bool:
        return not self.upgrades(pin.name) and pin.sha256 not in self.gone

    def folder(self) -> Path:
        """A new private one, which goes when the run ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))
