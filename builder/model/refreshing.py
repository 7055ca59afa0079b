"""The options and reports of `diff` and `refresh`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from builder.model.platform import Platform

if TYPE_CHECKING:
    from builder.model.checks import CheckResult


class Kind(StrEnum):
    PIP = "pip"
    CONDA = "conda"
    DEBIAN = "debian"
    BASE = "base"
    DOWNLOAD = "download"


class Move(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    UPGRADED = "upgraded"
    DOWNGRADED = "downgraded"
    REBUILT = "rebuilt"
    """Another file of the same version."""
    MOVED = "moved"
    """A download has another commit, digest or address. These are neither older nor newer."""


@dataclass(frozen=True)
class PackageChange:
    package: str
    old: str | None
    new: str | None
    move: Move
    kind: Kind
    env: str | None
    """None for a package that belongs to no env, such as a Debian package."""
    part: str
    """The part of the lock, such as "main pip" or "conda program"."""
    required_by: list[str]
    """The requirements that bring it in."""
    through: list[str]
    """The dependency chain from the nearest of those requirements to this package."""
    alarm: str | None = None
    """Set if the hash changed and the version did not."""


@dataclass(frozen=True)
class Pull:
    """What a node that has the old image downloads: the lowest changed layer and all above it."""

    bytes: int
    layers: int
    of_layers: int
    exact: bool
    """False if an image is not built, so that layer sizes are estimated from package sizes."""


@dataclass(frozen=True)
class LockDiff:
    name: str
    platform: Platform
    against: str
    changed: list[PackageChange]
    pull: Pull
    left_out: list[str] = field(default_factory=list)
    """The items that `leave-out` has gained."""
    put_back: list[str] = field(default_factory=list)
    """Those that it has lost."""


@dataclass(frozen=True)
class Hold:
    """An upgrade that broke the image."""

    package: str
    kind: Kind
    version: str
    """The release that failed."""
    kept: str
    check: str
    error: str


@dataclass(frozen=True)
class RefreshOptions:
    as_of: date | None = None
    min_age: timedelta = timedelta(days=3)
    """Newer releases are skipped, unless `as_of` or the spec's `as-of` sets the cut-off."""
    max_trials: int = 30
    """The maximum number of images to build."""
    fix: Sequence[Path] = ()
    """Scanners' reports. If there are any, only what their findings need is upgraded."""


class Outcome(StrEnum):
    CURRENT = "current"
    REFRESHED = "refreshed"
    ALREADY_BROKEN = "already-broken"
    """The check fails without the upgrades too."""
    UNDECIDED = "undecided"
    """The search reached `max_trials` without an answer."""

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.ALREADY_BROKEN, Outcome.UNDECIDED)


@dataclass(frozen=True)
class Verdict:
    """What became of a scanner's finding, in every copy of its package."""

    id: str
    package: str
    reason: str


@dataclass(frozen=True)
class RefreshReport:
    name: str
    platform: Platform
    outcome: Outcome
    cutoff: str
    """The cut-off, as text for the report."""
    exempt: list[str]
    """The sources that give no upload times, so that the cut-off cannot apply."""
    held_back: list[Hold]
    lifted: list[Hold] = field(default_factory=list)
    changed: list[PackageChange] = field(default_factory=list)
    checks: list["CheckResult"] = field(default_factory=list)
    """Every check's result on the new lock or, after a failure, the check that failed."""
    flaky: list[str] = field(default_factory=list)
    """Checks that both failed and passed on one image."""
    gone: list[str] = field(default_factory=list)
    """Upgrades that could not be reverted for a trial, because their source no longer has the old files."""
    pull: Pull | None = None
    builds: int = 0
    fixed: list[Verdict] = field(default_factory=list)
    unfixed: list[Verdict] = field(default_factory=list)
    already_fixed: list[Verdict] = field(default_factory=list)
    """The findings that the lock had left behind before this run."""
