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
    """Checks are reported in this order; users' own come last."""
    needs: Sequence[str] = ()
    """The check waits for these, and is skipped if one has failed."""
    seconds: float = 120
    """The time limit."""
    after: Sequence[str] = ()
    """The check waits for these too, because it would disturb them or uses what they leave."""
    usually: float = 1
    """About how many seconds it takes alone, which decides only what starts first."""
    starts_early: bool = False
    """It does not wait for `needs`. If one of them then fails, it counts as skipped all the same."""

    @property
    def names(self) -> set[str]:
        """The names that select it: its id and, for a user's check, its file."""
        return {self.id, self.id.partition("::")[0]}


def check(
    id: str,
    *,
    position: int,
    needs: Sequence[str] = (),
    after: Sequence[str] = (),
    seconds: float = 90,
    usually: float = 1,
    starts_early: bool = False,
) -> pytest.MarkDecorator:
    return pytest.mark.check(Check(id, position, needs, seconds, after, usually, starts_early))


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
