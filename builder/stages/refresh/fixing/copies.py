"""Finds the pins that a finding is about, or the reason why no pin can fix it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from builder.model.layout import CONDA_PREFIX
from builder.model.leaving_out import LeftOut
from builder.model.lock import CondaPackage, Lock, LockedFile, PartKind, PinKey, PipPackage
from builder.model.metadata import Metadata
from builder.model.paths import is_within
from builder.model.refreshing import Kind
from builder.model.scans import Ecosystem, Finding, Scan, Seen
from builder.project.metadata_file import read_metadata
from builder.stages.diff.versions import is_older
from builder.stages.lock.conda.distributions import with_provides
from builder.stages.lock.job import LockJob
from builder.stages.refresh.fixing.bundles import bundled_reason, folder_around, is_rays_jar, known_places
from builder.stages.refresh.fixing.needs import NO_FIX, Fixes, Need

_IN_THE_IMAGE = (PartKind.PIP, PartKind.CONDA, PartKind.CONDA_PROGRAM)
_FROM_BASE = "it comes with the base image, and refresh without --fix takes the newest build of that."
_NOT_LOCKED = (
    "the lock does not have it. It came with a download, [[copy]] or [[run]], "
    "or has been removed since the scan."
)


@dataclass(frozen=True)
class Located:
    needs: list[Need] = field(default_factory=list)
    unfixable: list[str] = field(default_factory=list)
    """A reason for each copy that is no pin of the image."""
    left_out: bool = False
    """Whether the image no longer has the file."""


@dataclass(frozen=True)
class _Copy:
    key: PinKey
    pin: LockedFile
    version: str
    distribution: str | None = None


class Copies:
    def __init__(self, job: LockJob, lock: Lock) -> None:
        self._job, self._lock, self._pins = job, lock, lock.pins()

    def locate(self, finding: Finding, scan: Scan) -> Located:
        seen = finding.package
        if seen.ecosystem is Ecosystem.DEBIAN:
            return self._of_debian(finding)
        if folder_around(seen):
            return self._bundled([seen])
        named = list(self._named(seen))
        copies = [each for each in named if each.key.part.kind in _IN_THE_IMAGE]
        exact, others = [each for each in copies if each.version == seen.version], Located()
        if seen.path and (scan.is_of_image or self._prefix_of(seen.path)):
            copies = found = [each for each in copies if self._prefix(each.key) == self._prefix_of(seen.path)]
        elif scan.system:
            # This is a scan of an SBOM, which lists every copy and may not say where it is.
            others = self._beside_the_pins(seen, named)
            found = exact if exact or others != Located() else copies
        else:
            # This is a scan of one env, which is not that of the conda program.
            found = [each for each in exact or copies if each.key.part.env] or exact or copies
        kind = Kind.PIP if seen.ecosystem is Ecosystem.PYTHON else Kind.CONDA
        found = [each for each in found if not is_older(kind, each.version, seen.version)]
        if not found:
            others = others if seen.path else self._beside_the_pins(seen, named)
            return others if others != Located() else Located(unfixable=[self._absence(seen, copies)])
        # The image stores equal files once, and scanners then see them in only one of their prefixes.
        installers = {type(each.pin) for each in found}
        found += [each for each in exact if type(each.pin) in installers and each not in found]
        fixes, image = Fixes.of(kind, seen.version, finding.fixed_in), self._job.definition.name
        return replace(others, needs=[Need(image, each.key, fixes, each.distribution) for each in found])

    def _of_debian(self, finding: Finding) -> Located:
        seen, lock = finding.package, self._lock
        pins = {key: pin for key, pin in self._pins.items() if key.part.kind is PartKind.DEBIAN}
        keys = [key for key in pins if key.name == seen.name]
        # An archive keeps each package in a folder that is named after its source package.
        keys = keys or [key for key, pin in pins.items() if pool_folder(pin) == seen.name]
        fixes = Fixes.of(Kind.DEBIAN, seen.version, finding.fixed_in)
        if keys:
            return Located([Need(self._job.definition.name, key, fixes) for key in keys])
        if lock.base and fixes.firsts:
            return Located(unfixable=[f'{_FROM_BASE} Or add "{seen.name}={fixes.firsts[-1]}" to apt.'])
        return Located(unfixable=[NO_FIX if lock.base else _NOT_LOCKED])

    def _named(self, seen: Seen) -> Iterator[_Copy]:
        """The pins that have a package of this name, the tools of the build among them."""
        name, is_python = canonicalize_name(seen.name), seen.ecosystem is Ecosystem.PYTHON
        for key, pin in self._pins.items():
            own = canonicalize_name(pin.name)
            if is_python and isinstance(pin, PipPackage) and own == name:
                yield _Copy(key, pin, pin.version)
            elif is_python and (version := self._provided.get(pin.sha256, {}).get(name)):
                yield _Copy(key, pin, version, name)
            elif seen.ecosystem is Ecosystem.NATIVE and isinstance(pin, CondaPackage) and own == name:
                yield _Copy(key, pin, pin.version)

    @cached_property
    def _provided(self) -> dict[str, dict[str, str]]:
        """The Python distributions of each conda file. The lock lists them only for the envs."""
        in_envs = [pin for env in self._lock.all_envs.values() for pin in env.conda]
        return {pin.sha256: pin.versions() for pin in [*with_provides(self._job, self._lock.conda), *in_envs]}

    @cached_property
    def _metadata(self) -> Metadata:
        return read_metadata(self._job.project, self._job.definition.name, self._job.platform)

    def _prefix(self, key: PinKey) -> str:
        return self._lock.prefix(key.part.env) if key.part.env else CONDA_PREFIX

    def _prefix_of(self, path: str) -> str | None:
        if baked := re.match(f"{CONDA_PREFIX}/envs/[^/]+", path):
            return baked[0]
        return next((each for each in (self._lock.prefix(), CONDA_PREFIX) if is_within(path, each)), None)

    def _bundled(self, copies: Sequence[Seen]) -> Located:
        inner = [(each, folder) for each in copies if (folder := folder_around(each))]
        kept = [
            pair for pair in inner if not (is_rays_jar(pair[0]) and LeftOut.RAY_JAVA in self._lock.left_out)
        ]
        return Located(unfixable=[bundled_reason(*pair) for pair in kept], left_out=kept != inner)

    def _beside_the_pins(self, seen: Seen, named: Sequence[_Copy]) -> Located:
        """The copies of this release that are inside other packages, or that only the build uses."""
        places = known_places(seen, self._lock, self._metadata) if not seen.path else ()
        found = self._bundled([replace(seen, path=path) for path in places])
        if any(each.key.part.kind not in _IN_THE_IMAGE and each.version == seen.version for each in named):
            reason = "only the build uses it, so it is not in the image. lock --upgrade-package moves it."
            return replace(found, unfixable=[*found.unfixable, reason])
        return found

    def _absence(self, seen: Seen, older: Sequence[_Copy]) -> str:
        lock, name = self._lock, canonicalize_name(seen.name)
        if older:
            return f"the report is about {seen.version}, and the lock has {older[0].version}."
        if seen.ecosystem is Ecosystem.PYTHON and name in lock.main.from_base:
            return f"{_FROM_BASE} Or ask for a fixed version in pip."
        if seen.ecosystem is Ecosystem.NATIVE and name == "python" and lock.base_python:
            return _FROM_BASE
        if seen.ecosystem is not Ecosystem.PYTHON and seen.path:
            return f"it is bundled inside {seen.path}, so only what brings that file can fix it."
        return _NOT_LOCKED


def pool_folder(pin: LockedFile) -> str | None:
    found = re.fullmatch(r"pool/.+/((?:lib)?\w)/(\1[^/]*)/[^/]+", pin.file)
    return found[2] if found else None
