"""The options and report of `lock`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from builder.model.platform import Platform

if TYPE_CHECKING:
    from builder.model.cuda import CudaFacts
    from builder.model.lock import LockedFile


class Resolver(StrEnum):
    UV = "uv"
    PIP_TOOLS = "pip-tools"


@dataclass(frozen=True)
class LockOptions:
    upgrade: bool = False
    upgrade_packages: Sequence[str] = ()
    as_of: date | None = None
    """Overrides the spec's `as-of`."""
    resolver: Resolver = Resolver.UV
    repair: bool = False
    """Replace the pins whose files are gone from their source."""
    check: bool = False
    """Only check that the lock is current. This needs no network."""
    cutoff: datetime | None = None
    """Ignore releases after this time, if no as-of date is set. The lock does not record it."""
    already_locked: Sequence["LockedFile"] = ()
    """Files that are exempt from `cutoff`, so that it never forces a downgrade."""
    metadata: bool = False
    """Only complete metadata.json. Even a pin that is now known to break Ray stays."""

    @property
    def solves(self) -> bool:
        return not (self.check or self.metadata)


@dataclass(frozen=True)
class PinChange:
    part: str
    """Such as "debian", "main pip" or "minimal-example conda"."""
    package: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class LockReport:
    name: str
    platform: Platform
    path: Path
    written: bool
    python: str
    ray: str
    files: int
    size: int
    changed: list[PinChange]
    """The changes from the previous lock, or empty if there was none."""
    gone: list[str]
    """The files that a repair replaced."""
    cuda: "CudaFacts | None"
