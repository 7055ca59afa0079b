"""Solves a lock in which one pin has a fixed version, and the others move only if they must."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from packaging.version import Version

from builder.errors import InputError, Origin, RefusedError
from builder.model.definition import Located
from builder.model.dependency import Dependency
from builder.model.layout import MAIN
from builder.model.lock import Lock, LockedFile, Part, PartKind
from builder.model.lock_diff import changed_pins
from builder.model.refreshing import Kind
from builder.model.sources import is_direct
from builder.project.staleness import checksums
from builder.stages.diff.versions import is_older
from builder.stages.lock.blockers import has_version, without_cutoff
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import Demands, LockJob
from builder.stages.lock.pip.problem import BY_BASE, BY_CONDA
from builder.stages.lock.ray import SUPPORTED
from builder.stages.lock.system.narrow import source_package
from builder.stages.refresh.fixing.candidates import Candidates, candidates, takes_prereleases
from builder.stages.refresh.fixing.needs import Need, UnfixableError
from builder.stages.refresh.upgrade import shortened

# Each costs a solve. If none of these can be had, the solver's own choice is taken.
_LOWEST_TO_TRY = 4
_ORIGIN = Origin(Path("--fix"))
_RULES = {PartKind.PIP: Kind.PIP, PartKind.CONDA: Kind.CONDA, PartKind.CONDA_PROGRAM: Kind.CONDA}


class TooYoungError(UnfixableError):
    """Only the cut-off stands in the way. Its text names the release that would fix it."""


def fixed_lock(job: LockJob, lock: Lock, need: Need) -> Lock:
    """For a pip or conda package, with the lowest fixed version that can be had."""
    pin = lock.pins()[need.key]
    try:
        return _lowest(job, lock, need, pin)
    except UnfixableError:
        later = _lowest(without_cutoff(job), lock, need, pin).pins()[need.key]
    own = later.version in candidates(job, lock, need, pin).versions
    raise TooYoungError(f"{pin.name} {later.version}" + " with a newer dependency" * own)


def upgraded_debian(job: LockJob, lock: Lock, name: str) -> Lock:
    """With the archive's newest version of this package's source, since the archive drops the others."""
    try:
        return _solve(replace(job, demands=Demands(debian=[name])), lock, [])
    except (RefusedError, InputError) as error:
        raise UnfixableError(f"it cannot be upgraded: {one_line(error.cause)}") from None


def refuse_named_in_spec(job: LockJob, lock: Lock, need: Need) -> None:
    """Refuse a file that the spec names, and a Debian source of which it names a version."""
    pin, debs = lock.pins()[need.key], {each.name: each for each in lock.debian.packages}
    if is_direct(pin.source):
        raise UnfixableError(f"the spec holds it, by naming its file. Name one of {need.fixes.firsts[0]}.")
    entries = chain(job.definition.apt, *job.definition.apt_tools) if pin in debs.values() else ()
    for entry in entries:
        name, _, version = entry.text.partition("=")
        if version and name in debs and source_package(job, debs[name])[0] == source_package(job, pin)[0]:
            raise UnfixableError(f"the spec holds it: {entry.text} ({entry.origin}).")


def _lowest(job: LockJob, lock: Lock, need: Need, pin: LockedFile) -> Lock:
    found = candidates(job, lock, need, pin)
    if not found.versions:
        fixes = " or ".join(need.fixes.firsts)
        raise UnfixableError(f"it is fixed in {fixes}, and {pin.source} has no such release for this image.")
    lowest = next(iter(found.versions))
    try:
        return _first_that_solves(job, lock, need, found)
    except ConflictError as conflict:
        names = {Dependency(pin.name, "").name, need.distribution}
        raise UnfixableError(_holder(conflict, names, lowest)) from None
    except (RefusedError, InputError) as error:
        raise UnfixableError(f"version {lowest} cannot be locked: {one_line(error.cause)}") from None


def _first_that_solves(job: LockJob, lock: Lock, need: Need, found: Candidates) -> Lock:
    # Every env has the main env's Python.
    part = Part(PartKind.CONDA, MAIN) if need.key.name == "python" else need.key.part

    def solve(*texts: str) -> Lock:
        for text in texts[:-1]:
            with suppress(ConflictError):
                return _soundly(job, lock, part, text)
        return _soundly(job, lock, part, texts[-1])

    first, *later = found.versions
    try:
        return solve(*found.versions[first])
    except ConflictError:
        if not later:
            raise
    # One solve tells whether any will do, which saves trying each of them.
    any_fixed = solve(found.any)
    for version in later[: _LOWEST_TO_TRY - 1]:
        with suppress(ConflictError):
            return solve(*found.versions[version])
    return any_fixed


def _soundly(job: LockJob, lock: Lock, part: Part, text: str) -> Lock:
    """A solver would gladly make room by taking another package back, or on to a pre-release."""
    own = lock.all_envs[part.env].pip if part.env and part.kind is PartKind.PIP else ()
    lines = [(part, text), *((part, _floor(pin)) for pin in own if not is_direct(pin.source))]
    while True:
        solved = _solve(job, lock, lines)
        if not (more := [line for line in _objections(lock, solved) if line not in lines]):
            return solved
        lines += more


def _floor(pin: LockedFile) -> str:
    return f"{pin.name}>={pin.version.partition('+')[0]}"


def _objections(old: Lock, new: Lock) -> Iterator[tuple[Part, str]]:
    for part, name, was, now in changed_pins(old, new):
        if not (was and now and (kind := _RULES.get(part.kind))):
            continue
        if is_older(kind, now.version, was.version):
            yield part, _floor(was)
        elif (
            kind is Kind.PIP and Version(now.version).is_prerelease and not takes_prereleases(old, part, was)
        ):
            yield part, f"{name}!={now.version}"


def _solve(job: LockJob, lock: Lock, lines: Sequence[tuple[Part, str]]) -> Lock:
    """Solve as if the spec had these lines too."""

    def written(kind: PartKind, env: str | None) -> list[Located]:
        return [Located(text, _ORIGIN) for part, text in lines if part == Part(kind, env)]

    envs = {
        name: replace(
            request,
            conda=[*request.conda, *written(PartKind.CONDA, name)],
            constraints=[*request.constraints, *written(PartKind.PIP, name)],
        )
        for name, request in job.definition.envs.items()
    }
    program = [Dependency(each.text, each.origin) for each in written(PartKind.CONDA_PROGRAM, None)]
    demands = replace(job.demands or Demands(), program=program)
    solved = ImageSolver(
        replace(job, definition=replace(job.definition, envs=envs), demands=demands), lock
    ).solve()
    return solved.model_copy(update={"inputs": checksums(job.definition, job.platform)})


def _holder(conflict: ConflictError, names: Collection[str | None], version: str) -> str:
    lines = [each for each in conflict.dependencies if each.origin != _ORIGIN and each != SUPPORTED]
    lines = [each for each in lines if has_version(each) and each.reason not in (BY_CONDA, BY_BASE)]
    if own := [each for each in lines if each.name in names]:
        remedies = "".join(f" {each.remedy}" for each in own if each.remedy)
        return f"the spec holds it below {version}: {', '.join(map(str, own))}.{remedies}"
    involved = f" See {', '.join(map(str, lines))}." if lines else ""
    return f"another package holds it below {version}: {one_line(conflict.explanation)}{involved}"


def one_line(text: str) -> str:
    """A solver's explanation, without the lines of its tree."""
    return shortened(" ".join(re.sub("[│├└─]", " ", text).split()))
