"""What every part of one run of `lock` shares."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from builder.adapters.index import IndexFile
from builder.adapters.sources.addresses import Sources
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import RefusedError
from builder.model.definition import Definition
from builder.model.dependency import Dependency
from builder.model.lock import Lock, LockedBase, LockedFile
from builder.model.locking import LockOptions
from builder.model.platform import GLIBC, Platform
from builder.model.sources import PYPI, TORCH_PREFIX
from builder.once import Once
from builder.progress import log
from builder.project import Project

BaseReader = Callable[[Project, Definition, Platform, LockedBase], Any]
"""Runs the base image's own Python, and gives its description of itself."""


def end_of(day: date) -> datetime:
    return datetime.combine(day, time(23, 59, 59), UTC)


@dataclass(frozen=True)
class Demands:
    """What `refresh --fix` asks of the parts that no line of a spec can bind."""

    debian: Collection[str] = ()
    """The packages to upgrade, each with the others of its source package."""
    program: Sequence[Dependency] = ()
    """Match specs for the prefix of the `conda` program."""


@dataclass(frozen=True)
class LockJob:
    project: Project
    definition: Definition
    platform: Platform
    options: LockOptions
    as_of: date | None
    gone: frozenset[str]
    """Hashes of files that their source no longer serves."""
    scratch: Path
    base: LockedBase | None = None
    undated: set[str] = field(default_factory=set)
    """The sources that the cut-off could not be applied to, since they give no upload times."""
    once: Once = field(default_factory=Once)
    read_base: BaseReader | None = None
    demands: Demands | None = None
    """If it is set, no pin moves unless it must, not even one that Debian's index no longer lists."""

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.project.settings, self.project.cache, self.definition, self.platform)

    @property
    def leader(self) -> Lock | None:
        """The lock of the image that this one is `same-as`."""
        return self.definition.leading_lock(self.platform)

    @property
    def glibc(self) -> str:
        return self.base.glibc if self.base else GLIBC[self.definition.spec.base.debian]

    @cached_property
    def cutoff(self) -> datetime | None:
        return end_of(self.as_of) if self.as_of else self.options.cutoff

    @cached_property
    def exempt(self) -> frozenset[str]:
        """Hashes of the files that the cut-off does not apply to."""
        return frozenset(file.sha256 for file in self.exempt_files)

    @property
    def exempt_files(self) -> list[LockedFile]:
        return [
            *(() if self.as_of else self.options.already_locked),
            *(self.leader.files() if self.leader else ()),
        ]

    def offers(self, sha256: str | None, released: datetime | None) -> bool:
        late = self.cutoff and released and released.replace(tzinfo=released.tzinfo or UTC) > self.cutoff
        return sha256 not in self.gone and (not late or sha256 in self.exempt)

    def upgrades(self, name: str) -> bool:
        named = map(canonicalize_name, self.options.upgrade_packages)
        return self.options.upgrade or canonicalize_name(name) in named

    def keeps(self, pin: LockedFile) -> bool:
        return not self.upgrades(pin.name) and pin.sha256 not in self.gone

    def folder(self) -> Path:
        """Create a temporary folder, which is removed when the run ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def fetch(self, *files: LockedFile) -> None:
        Fetcher(self.project.settings, self.definition, self.base, self.platform).fetch(files)

    def obtainable(self, files: Sequence[LockedFile]) -> list[LockedFile]:
        """Fetch what can be fetched from anywhere, and return those files."""
        with suppress(RefusedError):
            self.fetch(*files)
        return [file for file in files if self.project.cache.files.has(file.sha256)]

    def gone_from(self, lock: Lock, files: Sequence[LockedFile]) -> list[LockedFile]:
        """The files among `files` that can no longer be fetched."""
        return Fetcher.of(self.project.settings, self.definition, lock).gone(files)

    def named(self, file: LockedFile) -> Path:
        """Link to a cached file under its real name, which other programs need to tell its format."""
        link = self.folder() / file.filename
        link.symlink_to(self.project.cache.files.path(file.sha256))
        return link

    def source_of(self, name: str) -> str:
        """The only index that a pip package may come from. A claimed name is never sent to another."""
        indexes = [i for i in self.sources.indexes.values() if not i.name.startswith(TORCH_PREFIX)]
        if claimant := next((index for index in indexes if index.claims(name)), None):
            return claimant.name
        return next((i.name for i in indexes if not i.packages and self.page(i.name, name)), PYPI)

    def page(self, source: str, name: str) -> list[IndexFile]:
        """Every file that an index lists for a package, whatever the cut-off."""
        files = self.once(("page", source, name), lambda: self.sources.pip_files(source, name))
        if self.cutoff and files and not files[-1].uploaded:
            self._exempt_source(source)
        return files

    def _exempt_source(self, source: str) -> None:
        self.undated.add(source)
        if self.as_of:
            message = "%s gives no upload times, so as-of does not apply to its files"
            self.once(("undated", source), lambda: log.warning(message, source))
