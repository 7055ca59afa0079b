"""The options and reports of `verify`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from builder.model.ignoring import parse_ignores


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class ClusterOptions:
    context: str | None = None
    namespace: str | None = None
    pod: Path | None = None
    """A pod template."""
    wait_for_node: float = 0
    """How many seconds a pod may stay unschedulable."""


@dataclass(frozen=True)
class VerifyOptions:
    image: str | None = None
    """An image to check instead of the one that `build` loaded."""
    checks: Sequence[str] = ()
    """The ids to run; all of them if empty."""
    require: Sequence[str] = ()
    """Ids for which a skip is a failure."""
    timeout: float | None = None
    """A time limit in seconds that overrides each check's own."""
    logs: Path = Path("build/logs")
    """A run that fails keeps Ray's logs in a new folder under this one."""
    manifests: Sequence[Path] = ()
    """Files whose RayServices the `manifest` check runs."""
    ignore: Sequence[str] = ()
    """Findings to accept, each as ID:WHAT, besides those of the spec's `[checks] ignore`."""
    kubernetes: ClusterOptions | None = None
    """Run the checks as pods, and not in the engine."""

    def __post_init__(self) -> None:
        parse_ignores(self.ignore)


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class CheckResult:
    id: str
    status: Status
    detail: str
    cause: str | None = None
    remedy: str | None = None
    package: Package | None = None
    """The installed package that the failure was traced to."""
    seconds: float = 0


@dataclass(frozen=True)
class ImageReport:
    name: str
    reference: str
    platform: str
    python: str
    ray: str
    checks: list[CheckResult]
    logs: Path | None = None
    digest: str | None = None
    """The digest of the manifest or index that was checked. An image in an engine may have none."""
    complete: bool = False
    """Whether every check was asked for, and not only some."""

    @property
    def passed(self) -> bool:
        return not self.count(Status.FAILED)

    def count(self, status: Status) -> int:
        return sum(check.status is status for check in self.checks)

    @property
    def title(self) -> str:
        return f"{self.name} ({self.platform}, Python {self.python}, Ray {self.ray})"

    @property
    def tally(self) -> str:
        return tally(self.checks)


def tally(checks: Sequence[CheckResult]) -> str:
    counts = Counter(check.status for check in checks)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
