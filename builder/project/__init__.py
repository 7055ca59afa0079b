"""A project folder: which images it has, and where their specs, locks and build files lie."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from builder.adapters.cache import Cache
from builder.adapters.files import read_text
from builder.adapters.settings import Settings, load_settings
from builder.errors import InputError, Origin, nearest, shown
from builder.model.definition import Definition, Leader
from builder.model.lock import Lock
from builder.model.platform import Platform
from builder.project.lock_file import RESTORE, parse_lock
from builder.project.spec_file import load_definition

# Safe as a file name, and as part of an image reference.
_IMAGE_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(([._]|-+)[a-z0-9]+)*")


@dataclass(frozen=True)
class Selection:
    """Which images and platforms a command takes. By default, every image whose `default` is true."""

    names: Sequence[str] = ()
    all: bool = False
    platforms: Sequence[Platform] = ()


@dataclass(frozen=True)
class Project:
    root: Path = Path()
    settings: Settings = field(default_factory=load_settings)

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.settings.cache_dir)

    def spec_path(self, name: str) -> Path:
        path = self.root / "images" / f"{name}.toml"
        if not _IMAGE_NAME.fullmatch(name):
            remedy = "Use up to 64 lower-case letters and digits, with '-', '_' or '.' between them."
            origin = Origin(path) if os.path.lexists(path) else None
            raise InputError(f"{name!r} is not a safe image name", remedy, origin)
        return path

    def lock_path(self, name: str, platform: Platform) -> Path:
        return self.root / "lockfiles" / name / platform.folder / "lock.json"

    def build_dir(self, name: str, platform: Platform) -> Path:
        return self.root / "build" / name / platform.folder

    def names(self) -> list[str]:
        return sorted(path.stem for path in (self.root / "images").glob("[!_.]*.toml"))

    def definition(self, name: str) -> Definition:
        path = self.spec_path(name)
        if not path.exists():
            remedy = nearest(name, self.names()) if self.names() else f"Run imagebuild init {name}"
            raise InputError(f"there is no image {name}: {shown(path)} does not exist", remedy)
        definition = load_definition(path)
        return replace(definition, leader=self._leader(definition)) if definition.spec.same_as else definition

    def _leader(self, follower: Definition) -> Leader:
        name, origin = str(follower.spec.same_as), follower.origin("same-as")
        if name not in (others := set(self.names()) - {follower.name}):
            what = "this image itself" if name == follower.name else f"{name!r}, which is no image"
            raise InputError(f"same-as names {what}", nearest(name, others), origin)
        leader = load_definition(self.spec_path(name))
        if first := leader.spec.same_as:
            is_circle = first in (name, follower.name)
            remedy = (
                f"Remove same-as from {shown(leader.path)}." if is_circle else f'Write same-as = "{first}".'
            )
            raise InputError(f"{name} is itself same-as {first}", remedy, origin)
        written = follower.origin("ray", "version")
        # A version in a parent of both is one that the wheel replaces.
        inherited = os.path.realpath(written.file) in map(os.path.realpath, leader.parents)
        if leader.spec.ray.wheel and follower.spec.ray.version and not inherited:
            cause = f"{name} takes Ray from a wheel, so this version would have no effect"
            raise InputError(cause, "Remove it. same-as passes the wheel on.", written)
        if missing := set(follower.platforms) - set(leader.platforms):
            remedy = f"Add it to platforms in {shown(leader.path)}."
            raise InputError(f"{name} is not made for {min(missing)}", remedy, origin)
        locks = {platform: self.read_lock(name, platform) for platform in follower.platforms}
        return Leader(leader, {platform: lock for platform, lock in locks.items() if lock})

    def followers(self, name: str) -> list[Definition]:
        """The images that are `same-as` this one. A spec that cannot be read is left to its own commands."""
        found = []
        for other in self.names():
            with suppress(InputError):
                if other != name and (definition := self.definition(other)).spec.same_as == name:
                    found.append(definition)
        return found

    def select(self, selection: Selection) -> list[tuple[Definition, Platform]]:
        definitions = [self.definition(name) for name in dict.fromkeys(selection.names or self.names())]
        if not definitions:
            remedy = "Run imagebuild init NAME, or name the project with -C DIR."
            raise InputError(f"there is no spec in {shown(self.root / 'images')}", remedy)
        if not selection.names and not selection.all:
            definitions = [definition for definition in definitions if definition.spec.default]
        if not definitions:
            raise InputError("every image has default = false", "Name one, or pass --all.")
        chosen = [
            (definition, platform)
            for definition in definitions
            for platform in definition.platforms
            if platform in (selection.platforms or Platform)
        ]
        for definition in definitions if selection.names or not chosen else ():
            if missing := set(selection.platforms) - set(definition.platforms):
                cause = f"{definition.name} is not made for {min(missing)}"
                raise InputError(cause, "Add it to platforms.", definition.origin("platforms"))
        return chosen

    def read_lock(self, name: str, platform: Platform) -> Lock | None:
        """Read a lock without checking that it is current. Returns None if there is none."""
        path = self.lock_path(name, platform)
        if not path.exists():
            return None
        lock = parse_lock(read_text(path), path)
        if lock.platform is not platform:
            raise InputError(f"this lock is for {lock.platform}", RESTORE, Origin(path))
        return lock
