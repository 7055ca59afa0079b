"""Releases of packages that Ray's metadata accepts but that break Ray. The rows are in the TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.model.ray_extras import Extras

NEWEST_RAY = Version("2.61.0")
"""The newest release that the rows have been checked against."""


@dataclass(frozen=True)
class Reproduction:
    """An image that fails a check with one version of the package, and passes them all with another."""

    ray: str
    python: str
    check: str
    expect: str
    """Text that the failure shows. `verify` cites the row only for a failure that has it."""
    works: str
    fails: str | None = None
    """None where the fault is the package's absence."""


@dataclass(frozen=True)
class Incompatibility:
    id: str
    ray: SpecifierSet
    python: SpecifierSet
    package: str
    bad: SpecifierSet | None
    """None for a missing package of which any version will do."""
    good: SpecifierSet
    """The complement of `bad`. It is written out because version specifiers have no "or"."""
    symptom: str
    source: str
    reproduction: Reproduction
    missing: bool = False
    """Ray needs the package without requiring it, so the lock has to add it."""
    extra: str | None = None
    """The affected Ray extra, if the rest of Ray works."""

    def applies_to(self, ray_version: str, python_version: str, extras: Extras | None = None) -> bool:
        """Whether this affects the given Ray and Python. If `extras` is None, all extras are assumed."""
        if self.extra and extras is not None and self.extra not in extras:
            return False
        return _within(ray_version, self.ray) and _within(python_version, self.python)

    def is_bad(self, package_version: str) -> bool:
        return self.bad is not None and _within(package_version, self.bad)

    def is_hit(self, versions: Mapping[str, str]) -> bool:
        """Whether an env with these packages has the fault."""
        return self.is_bad(versions[self.package]) if self.package in versions else self.missing

    @property
    def constraint(self) -> str:
        """A pip requirement that avoids every bad version."""
        return f"{self.package}{self.good}"


@cache
def known_incompatibilities() -> tuple[Incompatibility, ...]:
    table = files("builder.model").joinpath("incompatibilities.toml").read_text(encoding="utf-8")
    return tuple(_incompatibility(id, row) for id, row in tomllib.loads(table).items())


def _incompatibility(id: str, row: dict[str, Any]) -> Incompatibility:
    row |= {key: SpecifierSet(row.get(key, "")) for key in ("ray", "python", "good")}
    row["bad"] = SpecifierSet(row["bad"]) if "bad" in row else None
    row["reproduction"] = Reproduction(**row["reproduction"])
    return Incompatibility(id, **row)


def _within(version: str, versions: SpecifierSet) -> bool:
    return versions.contains(version, prereleases=True)
