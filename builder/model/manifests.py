"""The options and reports of `pin`, `check` and `check --client`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

STDIN = Path("-")


@dataclass(frozen=True)
class PinOptions:
    files: Sequence[Path]
    """Files and folders. `STDIN` is read from stdin, and its pinned text goes to stdout."""
    image: str
    groups: Sequence[str] = ()
    """Pin only these groups; `head` names the head, with the autoscaler and the submitter."""
    paths: Sequence[str] = ()
    """Pin these keys, such as `spec.containers[0].image`, in place of Ray's image fields."""
    write: bool = True


@dataclass(frozen=True)
class Change:
    file: str
    line: int
    field: Literal["image", "rayVersion"]
    old: str | None
    """None if the key was added."""
    new: str


@dataclass(frozen=True)
class CheckOptions:
    files: Sequence[Path]
    groups: Sequence[str] = ()
    ignore: Sequence[str] = ()
    """Ids of findings to leave out."""
    skip_unrelated: bool = False
    """Skip named files that contain no Ray resource. In a folder, such files are always skipped."""


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"
    """Something that could not be checked. It never fails the command."""


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    id: str
    severity: Severity
    message: str
    remedy: str


@dataclass(frozen=True)
class ClientCheck:
    id: Literal["python", "ray", "proxy"]
    status: Literal["passed", "failed"]
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class ClientReport:
    name: str
    checks: list[ClientCheck]
    command: str
    """A shell command that makes a matching environment, on Linux or macOS."""

    @property
    def passed(self) -> bool:
        return all(check.status == "passed" for check in self.checks)
