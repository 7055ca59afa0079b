"""Requirements that cannot be met together, and finding those that are to blame."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from packaging.utils import canonicalize_name

from builder.errors import RefusedError
from builder.model.dependency import Dependency


class ConflictError(RefusedError):
    def __init__(self, dependencies: Iterable[Dependency], explanation: str = "") -> None:
        self.dependencies, self.explanation = list(dict.fromkeys(dependencies)), explanation
        culprits = self.dependencies
        lead = "these requirements clash:" if len(culprits) > 1 else "this requirement cannot be met:"
        cause = "\n".join([lead, *(f"  {dependency}" for dependency in culprits), explanation]).strip()
        remedies = dict.fromkeys(dependency.remedy for dependency in culprits if dependency.remedy)
        origin = next((dependency.origin for dependency in reversed(culprits) if dependency.origin), None)
        super().__init__(cause, " ".join(["Loosen or remove a requirement.", *remedies]), origin)

    def blaming(self, more: Iterable[Dependency]) -> Self:
        """Put more dependencies first among the culprits."""
        ConflictError.__init__(self, [*more, *self.dependencies], self.explanation)
        return self


def mentioned(dependencies: Iterable[Dependency], explanation: str) -> list[Dependency]:
    """The dependencies whose package is named in a solver's explanation."""
    words = {canonicalize_name(word) for word in re.findall(r"\w(?:[\w.-]*\w)?", explanation)}
    return [dependency for dependency in dependencies if dependency.name in words]


def requiring(
    dependencies: Sequence[Dependency], needs: Mapping[str, Sequence[str]], packages: Iterable[str]
) -> list[Dependency]:
    """The dependencies that are among `packages`, or need one of them directly or indirectly."""
    reached = set(packages)
    while users := {name for name, needed in needs.items() if reached.intersection(needed)} - reached:
        reached |= users
    return [dependency for dependency in dependencies if dependency.name in reached]
