"""A Python environment as found in an image, and which of its requirements it leaves unmet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.model.checks import Package


@dataclass(frozen=True)
class Unmet:
    by: str
    requirement: Requirement
    found: Package | None

    @property
    def wanted(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"

    def __str__(self) -> str:
        found = f"{self.found.version} is installed" if self.found else "it is not installed"
        return f"{self.by} needs {self.wanted}, and {found}"


@dataclass(frozen=True)
class InstalledEnv:
    name: str
    prefix: str
    python: str
    """The interpreter's path."""
    markers: Mapping[str, str]
    versions: Mapping[str, str]
    requires: Mapping[str, Sequence[str]]
    from_folders: Sequence[str] = ()
    """The packages that were installed from a folder, as their direct_url.json says."""

    @classmethod
    def from_inventory(cls, name: str, inventory: Mapping[str, Any]) -> Self:
        # Go in reverse, so that of two copies the one that Python imports wins.
        found = {str(canonicalize_name(each["name"])): each for each in reversed(inventory["distributions"])}
        versions = {package: each["version"] for package, each in found.items()}
        requires = {package: each["requires"] for package, each in found.items()}
        local = [package for package, each in found.items() if each["from_folder"]]
        prefix, python, markers = (inventory[key] for key in ("prefix", "python", "markers"))
        return cls(name, prefix, python, markers, versions, requires, local)

    @property
    def python_version(self) -> str:
        return self.markers["python_full_version"]

    def package(self, name: str) -> Package | None:
        name = canonicalize_name(name)
        return Package(name, self.versions[name]) if name in self.versions else None

    def describe(self, *names: str) -> str:
        """Those of these packages that are installed, with their versions."""
        return ", ".join(str(package) for package in map(self.package, names) if package)

    def requirements(self, package: str, extra: str = "") -> list[Requirement]:
        """The package's requirements that apply in this env. With an extra, only those that it adds."""
        applying = []
        for text in self.requires.get(package, ()):
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue  # Old wheels have some, such as `torch>=1.7.*`, and installers pass over them too.
            if self._applies(requirement, extra) and not (extra and self._applies(requirement, "")):
                applying.append(requirement)
        return applying

    def unmet_by(self, package: str, extra: str = "") -> Iterator[Unmet]:
        for requirement in self.requirements(package, extra):
            found = self.package(requirement.name)
            if not found or not _accepts(requirement, found.version):
                yield Unmet(f"{package}[{extra}]" if extra else package, requirement, found)

    def unmet(self, ray_extras: Iterable[str]) -> list[Unmet]:
        """The unmet requirements of every package and every requested extra. `pip check` skips extras."""
        pending = {(name, "") for name in self.versions} | {("ray", extra) for extra in ray_extras}
        seen: set[tuple[str, str]] = set()
        while pending:
            seen |= pending
            pending = {
                (str(canonicalize_name(requirement.name)), extra)
                for asking in pending
                for requirement in self.requirements(*asking)
                for extra in requirement.extras
            } - seen
        return [unmet for asking in sorted(seen) for unmet in self.unmet_by(*asking)]

    def _applies(self, requirement: Requirement, extra: str) -> bool:
        return not requirement.marker or requirement.marker.evaluate({**self.markers, "extra": extra})


def same_version(one: str, other: str) -> bool:
    try:
        return Version(one) == Version(other)
    except InvalidVersion:
        return one == other


def _accepts(requirement: Requirement, version: str) -> bool:
    try:
        return not requirement.specifier or requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
