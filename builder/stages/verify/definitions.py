"""The decorator, exception and types that checks are written with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pytest

from builder.model import wording
from builder.model.checks import Package

Note: TypeAlias = Callable[[str], None]
"""The `note` fixture: says in the report what a passing check proved."""


@dataclass(frozen=True)
class Check:
    id: str
    position: int = 1000
    """Checks run in this order; users' own come last."""
    needs: Sequence[str] = ()
    """The check is skipped if one of these has failed. Using the `node` fixture implies "node"."""
    seconds: float = 120
    """The time limit."""


def check(id: str, *, position: int, needs: Sequence[str] = (), seconds: float = 90) -> pytest.MarkDecorator:
    return pytest.mark.check(Check(id, position, needs, seconds))


class Failure(Exception):
    """A check found a fault in the image."""

    def __init__(
        self, detail: str, remedy: str, *, cause: str | None = None, package: Package | None = None
    ) -> None:
        super().__init__(detail)
        self.detail, self.remedy, self.cause, self.package = detail, remedy, cause, package


def listed(items: Sequence[str], most: int = 4) -> str:
    """Join faults with semicolons, since each is a whole clause."""
    return wording.listed(items, most, "; ")
