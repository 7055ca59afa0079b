"""The build plan: an image's steps, each keyed by a hash of its inputs, and the layers they produce."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from builder.errors import Origin
from builder.model.definition import LocalPackage
from builder.model.layout import MAIN_PREFIX, site_packages
from builder.model.lock import LockedBase, LockedFile
from builder.model.oci import canonical_json
from builder.model.platform import Platform

# Increase this when the same inputs would give different layer bytes. It invalidates every cached step.
SEAL_VERSION = "1"

# Where a step finds its files while it runs.
WORK = "/.imagebuild"


@dataclass(frozen=True)
class Program:
    """One executable from a conda package."""

    package: LockedFile
    path: str


class Executable(bytes):
    """The contents of a file that gets the executable bit."""


Input = bytes | LockedFile | Program


def _sha256(value: Input) -> str:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest() + " executable" * isinstance(value, Executable)
    return value.package.sha256 if isinstance(value, Program) else value.sha256


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    name: str
    files: Mapping[str, Input] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    below: tuple["Step", ...] = ()
    """The steps whose results it is built from."""
    folders: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    """The mode, uid and gid of the base image's folders that its layer would otherwise give to root."""
    packs_tightly: bool = False
    """Whether its layers are worth a slower, tighter compression."""

    def facts(self) -> Mapping[str, object]:
        """The other inputs that affect the result, by name."""
        return {}

    @property
    def ground(self) -> tuple["Step", ...]:
        """The steps whose layers it runs on."""
        return tuple(step for step in self.below if not isinstance(step, Sdist))

    @property
    def depends_on(self) -> tuple["Step", ...]:
        """The steps whose keys are part of its own."""
        return self.below

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The hash of each input by name, so that a rebuild can say which one changed."""
        facts = {"imagebuild's layer format": SEAL_VERSION, "the command": self.command, **self.facts()}
        facts |= {"the base image's folders": self.folders} if self.folders else {}
        facts |= {"the tighter compression": True} if self.packs_tightly else {}
        return (
            {name: _sha256(canonical_json(value)) for name, value in facts.items()}
            | {name: _sha256(value) for name, value in self.files.items()}
            # These names are hashed into every digest, so their wording cannot change.
            | {f"the stage {step.name}": step.key for step in self.depends_on}
        )

    @cached_property
    def key(self) -> str:
        return _sha256(canonical_json([self.name, self.inputs]))

    def locked_files(self) -> list[LockedFile]:
        values = [value.package if isinstance(value, Program) else value for value in self.files.values()]
        return [value for value in values if isinstance(value, LockedFile)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Bootstrap(Step):
    """Unpacks Debian's essential packages without configuring them, enough to run dpkg and micromamba."""


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseImage(Step):
    """Reuses a base image's layers unchanged."""

    image: LockedBase

    @property
    def layer_names(self) -> list[str]:
        return [f"base-{number:02}" for number in range(1, len(self.image.layers) + 1)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Script(Step):
    """Runs a command. Its changes to the file system become the layer."""

    workdir: str = "/"

    def facts(self) -> Mapping[str, object]:
        return {"the working directory": self.workdir}


@dataclass(frozen=True)
class UserCommand:
    words: tuple[str, ...]
    written_at: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Commands(Script):
    """Runs `[[run]]` commands in turn, of which `command` is the first. Its `files` are their tools."""

    commands: tuple[UserCommand, ...]
    network: bool = False

    @property
    def written_at(self) -> str:
        return " or ".join(each.written_at for each in self.commands)

    def facts(self) -> Mapping[str, object]:
        more = {"the later commands": [each.words for each in self.commands[1:]], "the network": self.network}
        return {**super().facts(), **{name: value for name, value in more.items() if value}}


@dataclass(frozen=True, eq=False, kw_only=True)
class Conda(Step):
    """Installs every conda prefix, and splits the files across several layers."""

    layers: Mapping[str, Mapping[str, str]]
    """For each prefix, the layer of each package."""

    def facts(self) -> Mapping[str, object]:
        return {"the split into layers": self.layers}


@dataclass(frozen=True, eq=False, kw_only=True)
class Sdist(Step):
    """Builds a wheel from an sdist. It produces no layer. It sees the wheels of the sdists below it."""

    filename: str = ""
    written_at: Origin | None = None
    """Its table of `[sdists]`, if it has one."""
    own_env: tuple[str, ...] | None = None
    """The hashes of its env's conda packages, which then count in place of the step for every prefix."""

    def facts(self) -> Mapping[str, object]:
        return {} if self.own_env is None else {"the env's conda packages": self.own_env}

    @property
    def depends_on(self) -> tuple[Step, ...]:
        return tuple(step for step in self.below if self.own_env is None or not isinstance(step, Conda))


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalWheel(Sdist):
    """Builds a wheel from a local package's folder."""

    env: str
    package: LocalPackage
    extras: tuple[str, ...]
    sha256: str | None = None
    """The wheel's hash, once it is built."""

    def facts(self) -> Mapping[str, object]:
        return {**super().facts(), "the wheel": self.sha256}

    def built(self, sha256: str) -> "LocalWheel":
        """The step with the wheel as its only input."""
        return replace(self, files={}, command=(), below=(), own_env=None, sha256=sha256)


@dataclass(frozen=True)
class Wheel:
    source: LockedFile | Sdist
    prefixes: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Wheels(Step):
    """One layer of pip packages, for every env that has them."""

    wheels: tuple[Wheel, ...]
    python: LockedFile
    site_packages: str
    left_out: tuple[str, ...] = ()
    """The items of `leave-out` that bear on these wheels."""

    def facts(self) -> Mapping[str, object]:
        is_usual = self.site_packages == site_packages(self.python.version)
        return {
            "Python": self.python.sha256,
            **({} if is_usual else {"site-packages": self.site_packages}),
            **({"leave-out": self.left_out} if self.left_out else {}),
        } | {
            f"the envs of {w.source.name if isinstance(w.source, Sdist) else w.source.file}": w.prefixes
            for w in self.wheels
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Files(Step):
    """Copies its `files` into the image unchanged, at their paths from the root."""


@dataclass(frozen=True)
class AppFile:
    path: str
    """Relative to the `folder` of its `CopiedFolder`."""
    source: Path
    executable: bool = False
    sha256: str | None = None
    """None for a folder or a link."""
    link: str | None = None


@dataclass(frozen=True)
class CopiedFolder:
    folder: str
    files: tuple[AppFile, ...]
    own_name: str | None = None
    """For a single file: the name that it keeps if its path turns out to be a folder."""
    written_at: str = ""
    mode: int | None = None
    is_folder: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class App(Step):
    """The user's files, owned by the `ray` user."""

    copies: tuple[CopiedFolder, ...]

    def facts(self) -> Mapping[str, object]:
        places = [[copy.folder, copy.own_name] if copy.own_name else copy.folder for copy in self.copies]
        modes = [None if copy.mode is None else (copy.mode, copy.is_folder) for copy in self.copies]
        return {"the folders": places, **({"the modes": modes} if set(modes) != {None} else {})} | {
            f"{copy.folder.rstrip('/')}/{file.path}": (file.sha256, file.executable, file.link)
            for copy in self.copies
            for file in copy.files
        }


@dataclass(frozen=True)
class Plan:
    platform: Platform
    layers: Mapping[str, Step]
    """The step that produces each layer, by layer name, lowest layer first."""
    config: Mapping[str, Any]
    """The OCI configuration's `config` object."""
    prefix: str = MAIN_PREFIX
    """The main env's prefix."""

    @cached_property
    def steps(self) -> list[Step]:
        """The steps that produce the image's layers."""
        return list(dict.fromkeys(self.layers.values()))

    @cached_property
    def all_steps(self) -> list[Step]:
        """All steps, including those that produce no layer but that other steps depend on."""
        found = list(self.steps)
        for step in found:
            found += [below for below in step.below if below not in found]
        return found

    @property
    def local_wheels(self) -> list[LocalWheel]:
        return [step for step in self.all_steps if isinstance(step, LocalWheel)]

    def with_steps(self, wheels: Mapping[LocalWheel, LocalWheel]) -> "Plan":
        """The plan with these steps replaced, also in the steps that are built from them."""
        new: dict[Step, Step] = dict(wheels.items())
        for step in self.steps:
            if any(below in new for below in step.below):
                changed = replace(step, below=tuple(new.get(below, below) for below in step.below))
                if isinstance(changed, Wheels):
                    pairs = [(w.source, w.prefixes) for w in changed.wheels]
                    built = [Wheel(wheels[s] if isinstance(s, LocalWheel) else s, at) for s, at in pairs]
                    changed = replace(changed, wheels=tuple(built))
                new[step] = changed
        return replace(self, layers={name: new.get(step, step) for name, step in self.layers.items()})

    @cached_property
    def key(self) -> str:
        keys = [(name, step.key) for name, step in self.layers.items()]
        return _sha256(canonical_json([self.platform, keys, self.config]))
