"""Requirements that cannot be met together, and finding those that are to blame."""

import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from builder.errors import RefusedError
from builder.model.dependency import Dependency


class ConflictError(RefusedError):
    def __init__(self, dependencies: Iterable[Dependency], explanation: str = "") -> None:
        self.dependencies, self.explanation = list(dict.fromkeys(dependencies)), explanation
        lead = (
            "these requirements clash:" if len(self.dependencies) > 1 else "this requirement cannot be met:"
        )
        cause = "\n".join(
            [lead, *(f"  {dependency}" for dependency in self.dependencies), explanation]
        ).strip()
        remedies = dict.fromkeys(dependency.remedy for dependency in self.dependencies if dependency.remedy)
        origin = next(
            (dependency.origin for dependency in reversed(self.dependencies) if dependency.origin), None
        )
        super().__init__(cause, " ".join(["Loosen or remove a requirement.", *remedies]), origin)


def mentioned(dependencies: Iterable[Dependency], explanation: str) -> list[Dependency]:
    """Those whose package a solver's explanation names."""
    words = {canonicalize_name(word) for word in re.findall(r"\w(?:[\w.-]*\w)?", explanation)}
    return [dependency for dependency in dependencies if dependency.name in words]


def bringing(
    dependencies: Sequence[Dependency], needs: Mapping[str, Sequence[str]], ends: Iterable[str]
) -> list[Dependency]:
    """Those that lead, by `needs`, to one of the packages in `ends`."""
    reached = set(ends)
    while users := {name for name, needed in needs.items() if reached.intersection(needed)} - reached:
        reached |= users
    return [dependency for dependency in dependencies if dependency.name in reached]
