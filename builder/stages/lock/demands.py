"""What a solver is asked for, each with its reason, so that a conflict can say who asked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import Origin, RefusedError
from builder.model.platform import Platform
from builder.model.sources import Direct


@dataclass(frozen=True)
class Demand:
    """A pip requirement or a conda match spec."""

    text: str
    reason: Origin | str
    """Where the user wrote it, or why imagebuild adds it."""
    remedy: str | None = None
    """How to be rid of one that imagebuild adds."""
    hashes: tuple[str, ...] = ()
    """If there are any, the locked file must have one of them."""

    @cached_property
    def name(self) -> str:
        return canonicalize_name(re.split(r"[^\w.-]", re.sub(r"^[^@;\s]*::", "", self.text.strip()))[0])

    @cached_property
    def requirement(self) -> Requirement:
        return Requirement(self.text)

    @property
    def origin(self) -> Origin | None:
        return self.reason if isinstance(self.reason, Origin) else None

    @cached_property
    def direct(self) -> Direct | None:
        return Direct.of(self.text, self.origin) if self.origin else None

    def applies(self, platform: Platform, python: str) -> bool:
        """Whether its marker, if any, holds in the image."""
        return not self.requirement.marker or self.requirement.marker.evaluate(platform.markers(python))

    def admits(self, version: str) -> bool:
        return self.requirement.specifier.contains(version, prereleases=True)

    def __str__(self) -> str:
        return f"{re.sub(r'(?<=://)[^/]*@|[?][^ ]*', '', self.text)} ({self.reason})"


class ConflictError(RefusedError):
    def __init__(self, demands: Iterable[Demand], explanation: str = "") -> None:
        self.demands, self.explanation = list(dict.fromkeys(demands)), explanation
        lead = "these requirements clash:" if len(self.demands) > 1 else "this requirement cannot be met:"
        cause = "\n".join([lead, *(f"  {demand}" for demand in self.demands), explanation]).strip()
        remedies = dict.fromkeys(demand.remedy for demand in self.demands if demand.remedy)
        origin = next((demand.origin for demand in reversed(self.demands) if demand.origin), None)
        super().__init__(cause, " ".join(["Loosen or remove a requirement.", *remedies]), origin)


def mentioned(demands: Iterable[Demand], explanation: str) -> list[Demand]:
    """Those whose package a solver's explanation names."""
    words = {canonicalize_name(word) for word in re.findall(r"\w(?:[\w.-]*\w)?", explanation)}
    return [demand for demand in demands if demand.name in words]


def allowed_hashes(demands: Iterable[Demand]) -> dict[str, set[str]]:
    """For each package that has any. As with pip, a file must satisfy every line that gives some."""
    allowed: dict[str, set[str]] = {}
    for demand in demands:
        if demand.hashes:
            allowed[demand.name] = allowed.get(demand.name, set(demand.hashes)) & set(demand.hashes)
    return allowed


def bringing(
    demands: Sequence[Demand], needs: Mapping[str, Sequence[str]], ends: Iterable[str]
) -> list[Demand]:
    """Those that lead, by `needs`, to one of the packages in `ends`."""
    reached = set(ends)
    while users := {name for name, needed in needs.items() if reached.intersection(needed)} - reached:
        reached |= users
    return [demand for demand in demands if demand.name in reached]
