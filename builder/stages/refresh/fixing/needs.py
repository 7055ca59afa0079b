"""What a finding asks of one pin, and which versions give it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cmp_to_key
from itertools import pairwise
from typing import Any

from builder.model.lock import CondaPackage, Lock, LockedFile, PinKey
from builder.model.refreshing import Kind
from builder.stages.diff.versions import is_older
from builder.stages.lock.conda.distributions import with_provides
from builder.stages.lock.job import LockJob
from builder.stages.lock.system.narrow import source_package

NO_FIX = "there is no fixed version."


def version_order(kind: Kind) -> Any:
    """A key for sorting versions."""

    def compare(one: str, other: str) -> int:
        return is_older(kind, other, one) - is_older(kind, one, other)

    return cmp_to_key(compare)


@dataclass(frozen=True)
class Fixes:
    """The versions that are free of one finding."""

    kind: Kind
    """Whose rules compare them."""
    affected: str
    firsts: tuple[str, ...]
    """The first fixed version of each branch, oldest first."""

    @classmethod
    def of(cls, kind: Kind, affected: str, fixed_in: Iterable[str]) -> "Fixes":
        # A Debian package may have another epoch or version than its source, which the fix is about.
        later = {each for each in fixed_in if kind is Kind.DEBIAN or is_older(kind, affected, each)}
        return cls(kind, affected, tuple(sorted(sorted(later), key=version_order(kind))))

    def admit(self, version: str) -> bool:
        """With fixes in 1.26.19 and 2.2.2, 1.27 is fixed and 2.0 is not."""
        if not self.firsts:
            return False
        if not is_older(self.kind, version, self.firsts[-1]):
            return True
        return any(
            not is_older(self.kind, version, first) and _on_branch(version, first, following)
            for first, following in pairwise(self.firsts)
        )


def _on_branch(version: str, first: str, following: str) -> bool:
    """A branch is named by its fix's numbers, up to the one that differs from the next branch's."""
    ours, theirs, asked = (
        [*map(int, re.findall(r"\d+", each)), 0, 0, 0] for each in (first, following, version)
    )
    length = next(
        (n for n, pair in enumerate(zip(ours, theirs, strict=False), 1) if len({*pair}) > 1), len(ours)
    )
    return asked[:length] == ours[:length]


@dataclass(frozen=True)
class Need:
    """A pin of an image must move to a fixed version."""

    image: str
    key: PinKey
    fixes: Fixes
    distribution: str | None = None
    """For a conda package, the Python distribution that the finding is about."""

    def version_of(self, job: LockJob, pin: LockedFile) -> str | None:
        """The version that the scanner would see. None if the pin no longer has the distribution."""
        if self.distribution and isinstance(pin, CondaPackage):
            return (pin if pin.provides else with_provides(job, [pin])[0]).versions().get(self.distribution)
        return pin.version

    def is_met_by(self, job: LockJob, pin: LockedFile | None) -> bool:
        if not pin or not (version := self.version_of(job, pin)):
            return True
        if version == self.fixes.affected or not self.fixes.firsts:
            return False
        return self.fixes.admit(source_package(job, pin)[1] if self.fixes.kind is Kind.DEBIAN else version)

    def is_met(self, job: LockJob, lock: Lock) -> bool:
        return self.is_met_by(job, lock.pins().get(self.key))


class UnfixableError(Exception):
    """Its text is the reason, as the report gives it."""
