"""A requirement for a solver, with its reason, so that a conflict can say where it came from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import Origin
from builder.model.platform import Platform
from builder.model.sources import Direct


@dataclass(frozen=True)
class Dependency:
    """A pip requirement or a conda match spec."""

    text: str
    reason: Origin | str
    """Where the user wrote it, or why imagebuild adds it."""
    remedy: str | None = None
    """How the user can remove it, if imagebuild added it."""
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


def allowed_hashes(dependencies: Iterable[Dependency]) -> dict[str, set[str]]:
    """Return the hashes allowed for each package. As in pip, a file must match every line with hashes."""
    allowed: dict[str, set[str]] = {}
    for dependency in dependencies:
        if hashes := set(dependency.hashes):
            allowed[dependency.name] = allowed.get(dependency.name, hashes) & hashes
    return allowed
