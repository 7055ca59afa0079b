"""What `lock` takes and reports."""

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
    """Overrides the spec's."""
    resolver: Resolver = Resolver.UV
    repair: bool = False
    """Replace the pins whose files are gone from their source."""
    check: bool = False
    """Only refuse a lock that is not current; needs no network."""
    cutoff: datetime | None = None
    """Without any as-of, leave out later releases. The lock does not record it."""
    already_locked: Sequence["LockedFile"] = ()
    """These files stay on offer whatever `cutoff` says, so that it never forces a package back."""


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
    """Against the previous lock; empty if there was none."""
    gone: list[str]
    """The files that a repair replaced."""
    cuda: "CudaFacts | None"
