"""Releases of packages that Ray's metadata accepts but that break Ray. The rows are in the TOML file."""

import tomllib
from dataclasses import dataclass
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.specifiers import SpecifierSet


@dataclass(frozen=True)
class Reproduction:
    """An environment in which an exercise fails with one version of the package and works with another."""

    ray: str
    python: str
    exercise: str
    fails: str
    works: str
    expect: str
    """Text that the failure must show, so that a failure for another reason does not count."""
    as_of: date | None = None


@dataclass(frozen=True)
class Incompatibility:
    id: str
    ray: SpecifierSet
    python: SpecifierSet
    package: str
    bad: SpecifierSet
    good: SpecifierSet
    """All but `bad`. It is spelled out because a requirement has no "or" to step over a range with."""
    symptom: str
    source: str
    reproduction: Reproduction
    missing: bool = False
    """Ray needs the package without requiring it, so the lock has to add it."""

    def applies_to(self, ray_version: str, python_version: str) -> bool:
        return _within(ray_version, self.ray) and _within(python_version, self.python)

    def is_bad(self, package_version: str) -> bool:
        return _within(package_version, self.bad)

    @property
    def constraint(self) -> str:
        """A pip requirement that avoids every bad version."""
        return f"{self.package}{self.good}"


@cache
def known_incompatibilities() -> tuple[Incompatibility, ...]:
    table = files("builder.model").joinpath("incompatibilities.toml").read_text(encoding="utf-8")
    return tuple(_incompatibility(id, row) for id, row in tomllib.loads(table).items())


def _incompatibility(id: str, row: dict[str, Any]) -> Incompatibility:
    ranges = {key: SpecifierSet(row.get(key, "")) for key in ("ray", "python", "bad", "good")}
    reproduction = {key.replace("-", "_"): value for key, value in row["reproduction"].items()}
    return Incompatibility(id=id, **{**row, **ranges, "reproduction": Reproduction(**reproduction)})


def _within(version: str, versions: SpecifierSet) -> bool:
    return versions.contains(version, prereleases=True)
