"""A loaded spec, with the contents of the files it refers to and the location of each entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from builder.errors import Origin
from builder.model.lock import Lock
from builder.model.platform import Platform
from builder.model.spec import Sdist, Spec

KeyPath = tuple[str | int, ...]

MAX_REQUIREMENTS = 5_000
MAX_NESTING = 32
"""The depth limit for `extends`, for `-r` and for local packages."""


@dataclass(frozen=True)
class Located:
    """A pip requirement, conda match spec, Debian package or index URL, with where it was written.

    A pip requirement is always PEP 508 with a name: a local wheel is `name @ file:///absolute/path`.
    """

    text: str
    origin: Origin
    hashes: tuple[str, ...] = ()
    """The SHA-256 digests of its `--hash` options."""


@dataclass(frozen=True)
class BuildSystem:
    """How a project's wheel is built, as far as its files say."""

    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[Located, ...]
    tools: frozenset[str]
    """The names of the packages in `requires`."""
    compiles: bool
    """Whether its settings call for a compiler. Its source files may call for one too."""
    asks_git: bool
    """Whether one of its tools can take the version from git."""
    has_fallback_version: bool
    """Whether it names a version to use where there is no git."""


@dataclass(frozen=True)
class LocalPackage:
    """A folder that is named as a requirement. Its dependencies are locked, and its code is not."""

    name: str
    version: str
    """It is "0" unless the package's files state it."""
    path: Path
    """The folder with the pyproject.toml, setup.cfg or setup.py."""
    origin: Origin
    build: BuildSystem
    is_named: bool
    """Whether its files state its name. If not, `name` is the folder's."""
    has_version_from_git: bool
    read_from: tuple[Path, ...]
    """The files that its metadata was read from."""
    computed_at: Origin | None
    """Where it computes dependencies that only its wheel can tell, if it does."""
    requests: tuple[tuple[str, str], ...]
    """Each extra that is asked for, or "" for the package itself, with the marker that it is asked under."""

    # The rest is a guess at what its wheel holds, for locks that have no build requirements for it.
    can_be_copied: bool
    code: Path
    """The folder that Python imports from: `path`, or one below it such as `src`."""
    modules: tuple[str, ...]
    """The packages and .py files in `code` that belong to it."""
    scripts: Mapping[str, str]
    """Each command's name, and its `module:function`."""

    def applies(self, markers: Mapping[str, str]) -> bool:
        return "" in self._asked(markers)

    def extras(self, markers: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(sorted(self._asked(markers) - {""}))

    def _asked(self, markers: Mapping[str, str]) -> set[str]:
        return {extra for extra, marker in self.requests if not marker or Marker(marker).evaluate(markers)}


@dataclass
class EnvRequest:
    """What the user asked for in one environment. Ray, torch and Python come from the spec."""

    pip: list[Located] = field(default_factory=list)
    constraints: list[Located] = field(default_factory=list)
    conda: list[Located] = field(default_factory=list)
    overrides: list[Located] = field(default_factory=list)
    exclude: set[str] = field(default_factory=set)
    no_deps: set[str] = field(default_factory=set)
    """Those in `pip` and `folders` whose own requirements are left out: a name, and its marker if any."""
    pre: set[str] = field(default_factory=set)
    variables: dict[str, str] = field(default_factory=dict)
    indexes: list[Located] = field(default_factory=list)
    """The addresses of `--index-url` and `--extra-index-url`, in order."""
    folders: list[LocalPackage] = field(default_factory=list)
    """Local packages. `pip` lists their dependencies, but not the packages themselves."""
    files: list[Path] = field(default_factory=list)
    """The files that these requirements were read from, and any local wheels."""


@dataclass(frozen=True)
class SourceBuild:
    """A table of `[sdists]`."""

    name: str
    origin: Origin
    settings: Sdist
    requires: Sequence[Located]
    apt: Sequence[Located]
    conda: Sequence[Located]


@dataclass(frozen=True)
class Leader:
    """The image that `same-as` names."""

    definition: "Definition"
    locks: Mapping[Platform, Lock]


@dataclass(frozen=True)
class Definition:
    name: str
    path: Path
    spec: Spec
    origins: Mapping[KeyPath, Origin]
    envs: Mapping[str, EnvRequest]
    """The main environment first, under `layout.MAIN`; then the baked ones by name."""
    parents: tuple[Path, ...] = ()
    """The specs that it extends."""
    leader: Leader | None = None

    @property
    def platforms(self) -> list[Platform]:
        return sorted(set(self.spec.platforms)) or [Platform.of_machine()]

    @property
    def apt(self) -> list[Located]:
        return self.located(self.spec.packages.apt, "packages", "apt")

    @property
    def apt_tools(self) -> list[Sequence[Located]]:
        """Each list of Debian packages that exist for one command or one build only."""
        lists = [*map(self.apt_of_run, range(len(self.spec.run))), *(b.apt for b in self.builds.values())]
        return [each for each in lists if each]

    def apt_of_run(self, index: int) -> Sequence[Located]:
        return self.located(self.spec.run[index].apt, "run", index, "apt")

    @property
    def builds(self) -> dict[str, SourceBuild]:
        """The tables of `[sdists]`, by normalized name."""
        builds = (
            SourceBuild(
                canonicalize_name(key),
                self.origin("sdists", key),
                table,
                *(
                    self.located(getattr(table, each), "sdists", key, each)
                    for each in ("requires", "apt", "conda")
                ),
            )
            for key, table in self.spec.sdists.items()
        )
        return {build.name: build for build in builds}

    def located(self, texts: Sequence[str], *keys: str | int) -> list[Located]:
        """The items of the list at `keys`."""
        return [Located(text, self.origin(*keys, index)) for index, text in enumerate(texts)]

    def leading_lock(self, platform: Platform) -> Lock | None:
        return self.leader.locks.get(platform) if self.leader else None

    def origin(self, *keys: str | int) -> Origin:
        """Where a key was written, or else the nearest table around it."""
        while keys and keys not in self.origins:
            keys = keys[:-1]
        return self.origins.get(keys, Origin(self.path))

    def locate(self, relative: str, *keys: str | int) -> Path:
        """Resolve a path against the file that sets its key, which may be a parent spec."""
        return self.origin(*keys).file.parent / relative
