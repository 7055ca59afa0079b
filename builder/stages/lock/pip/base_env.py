"""The base image's own Python and its packages, for `python = "base"`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement
from pydantic import ValidationError

from builder.errors import InputError, RefusedError
from builder.model.dependency import Dependency
from builder.model.layout import GID, UID
from builder.model.lock import BasePython, LockedBase
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import BY_BASE, Installed

_PLAIN_FOLDER = [0o755, 0, 0]


@dataclass(frozen=True)
class _Distribution:
    version: str
    requires: Sequence[str]
    is_removable: bool
    is_searched_later: bool
    """Whether a package that imagebuild installs would hide it."""


def lock_python(job: LockJob, base: LockedBase) -> BasePython:
    about, origin = _described(job, base), job.definition.origin("python")
    remedy = 'Choose another base image, or write a version such as "3.11".'
    if about["implementation"] != "CPython":
        raise InputError(
            f"the base image's Python is {about['implementation']}, not a plain CPython", remedy, origin
        )
    for path, (mode, uid, gid) in sorted(about["folders"].items()):
        if (
            not mode & (0o100 if uid == UID else 0o010 if gid == GID else 0o001)
            and job.definition.spec.runtime.user == "ray"
        ):
            cause = f"the base image's Python is in {path}, which the user ray may not enter"
            raise InputError(cause, f'Set user = "root" in [runtime]. Or: {remedy}', origin)
    fields = {name: about[name] for name in BasePython.model_fields}
    fields["folders"] = {
        path: each for path, each in sorted(about["folders"].items()) if each != _PLAIN_FOLDER
    }
    try:
        return BasePython(**fields)
    except ValidationError as error:
        cause = f"the base image's Python has a path that a lock cannot hold: {error.errors()[0]['input']!r}"
        raise InputError(cause, remedy, origin) from None


def _described(job: LockJob, base: LockedBase) -> Any:
    assert job.read_base, "the pipeline hands every job its reader"
    return job.read_base(job.project, job.definition, job.platform, base)


class BaseEnv:
    def __init__(self, job: LockJob, base: LockedBase) -> None:
        self._job, about = job, _described(job, base)
        self._python: str = about["version"]
        self._all = {name: _Distribution(**each) for name, each in sorted(about["distributions"].items())}

    def kept(self, written: Sequence[Dependency], dropped: Collection[str]) -> dict[str, str]:
        """The versions that stay. A package goes only if the spec itself rules its version out."""
        ruled_out = {
            each.name
            for each in written
            if each.origin and each.name in self._all
            if each.direct or (each.requirement.specifier and not each.admits(self._all[each.name].version))
        }
        return {name: each.version for name, each in self._all.items() if name not in {*ruled_out, *dropped}}

    def installed(self, kept: Mapping[str, str]) -> list[Installed]:
        return [Installed(name, version, self._all[name].requires, BY_BASE) for name, version in kept.items()]

    def replacements(self, kept: Collection[str], unwanted: Collection[str]) -> list[Dependency]:
        """The base image had these for a reason, so ruling out a version only changes the version."""
        return [
            Dependency(name, "the base image has it") for name in self._all if name not in {*kept, *unwanted}
        ]

    def limits(self, kept: Mapping[str, str], overridden: Collection[str]) -> Iterator[Dependency]:
        """What the packages that stay ask of those that imagebuild may install."""
        for name, version in kept.items():
            for text in self._all[name].requires:
                with suppress(InvalidRequirement):
                    need = Dependency(text, f"the base image's {name} {version} needs it")
                    if need.name in {*kept, *overridden} or not need.applies(
                        self._job.platform, self._python
                    ):
                        continue
                    # A requirement that the base image itself breaks binds nothing.
                    if need.name not in self._all or need.admits(self._all[need.name].version):
                        remedy = f"To overrule {name}, add {need.name} with its version to overrides."
                        yield Dependency(f"{need.name}{need.requirement.specifier}", need.reason, remedy)

    def removed(self, kept: Collection[str], installed: Collection[str]) -> dict[str, str]:
        """The versions of those that go. `installed` are the names that the image gets from elsewhere."""
        gone = {name: each for name, each in self._all.items() if name not in kept}
        for name, each in gone.items():
            if not each.is_removable and not (each.is_searched_later and name in installed):
                cause = f"the base image's {name} {each.version} has no RECORD, so it cannot be removed"
                raise RefusedError(
                    cause,
                    "Keep that version, or choose another base image.",
                    self._job.definition.origin("python"),
                )
        return {name: each.version for name, each in gone.items()}
