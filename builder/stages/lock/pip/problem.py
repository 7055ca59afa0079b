"""What a pip resolver is asked, and what it answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from builder.errors import Origin
from builder.model.dependency import Dependency
from builder.model.lock import Overruled, PipPackage
from builder.model.platform import Platform
from builder.stages.lock.pip.releases import Releases

# The `reason` of a dependency that represents an `Installed` package in a conflict.
BY_CONDA, BY_BASE = "installed by conda", "the base image has it"


@dataclass(frozen=True)
class Installed:
    """A distribution that conda or the base image owns."""

    name: str
    version: str
    requires: Sequence[str]
    reason: str = BY_CONDA

    @property
    def dependency(self) -> Dependency:
        remedy = "A constraint binds conda's choice too."
        if self.reason == BY_BASE:
            remedy = f"To replace the base image's {self.name}, ask for another version of it in pip."
        return Dependency(f"{self.name}=={self.version}", self.reason, remedy)


@dataclass(frozen=True)
class Overruling:
    """Where an env's table overrules the resolver."""

    table: str = "packages"
    overrides: Sequence[Dependency] = ()
    exclude: Collection[str] = ()
    no_deps: Collection[str] = ()
    """Names. Each may have a marker, until `on` is called."""
    pre: Collection[str] = ()
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """Where `exclude` and `pre` are written."""

    @property
    def overridden(self) -> set[str]:
        return {each.name for each in self.overrides}

    def on(self, platform: Platform, python: str) -> "Overruling":
        """The rules whose markers hold in the image."""
        bare = (Dependency(text, "no-deps") for text in self.no_deps)
        return replace(
            self,
            overrides=[each for each in self.overrides if each.applies(platform, python)],
            no_deps={each.name for each in bare if each.applies(platform, python)},
        )

    def excluding(self, name: str) -> Dependency:
        """An entry of `exclude`, as a conflict lists it."""
        return Dependency(f'exclude = ["{name}"]', self.origins["exclude"])

    def locked(self) -> Overruled:
        overrides, exclude, no_deps, pre = (
            tuple(sorted(each)) for each in (self.overridden, self.exclude, self.no_deps, self.pre)
        )
        return Overruled(overrides=overrides, exclude=exclude, no_deps=no_deps, pre=pre)

    def replaces(self, dependency: Dependency) -> bool:
        """Whether an override takes its place. Only another file takes the place of a file."""
        same = (each for each in self.overrides if each.name == dependency.name)
        return any(each.direct or not dependency.direct for each in same)


@dataclass(frozen=True)
class PipProblem:
    releases: Releases
    requirements: Sequence[Dependency]
    limits: Sequence[Dependency] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)
    installed: Sequence[Installed] = ()
    claims: Mapping[str, str] = field(default_factory=dict)
    """The source of each package that must not come from its usual one."""
    direct: Mapping[str, PipPackage] = field(default_factory=dict)
    """Files in the cache, each the only candidate for its name."""
    wheels_only: bool = False
    rules: Overruling = field(default_factory=Overruling)
    from_source: Collection[str] = ()
    """The names that must be taken as sdists. None of their code may run to tell their requirements."""
    described: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    """The requirements of those sdists that have been read, by name and version."""
    kept_extras: Collection[tuple[str, str]] = ()
    """The extras that packages ask of the overridden ones, each with the name of its package."""

    @property
    def python(self) -> str:
        return self.releases.python

    @property
    def fixed(self) -> set[str]:
        """The names whose version the resolver cannot choose."""
        return {each.name for each in self.installed} | self.direct.keys()


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    needs: dict[str, set[str]]
    unknown_extras: list[tuple[str, str]]
    extras: dict[str, set[str]]
    """The extras that are asked of each package. Only uv tells them."""
