"""Holds: the upgrades that `refresh` found to break an image, and a lock that does without them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from builder.errors import Origin
from builder.model.definition import Located
from builder.model.layout import MAIN
from builder.model.lock import CondaPackage, Lock, LockedEnv, LockedFile, Part, PartKind, PipPackage
from builder.model.lock_diff import changed_pins
from builder.model.refreshing import Hold, Kind
from builder.progress import log
from builder.project.holds_file import read_holds
from builder.stages.lock.conda.solver import exact_spec
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import LockJob


class Unit(NamedTuple):
    """What is upgraded or held as one: a package in every env that has it, or a whole part of the lock."""

    kind: Kind
    name: str

    @classmethod
    def of(cls, hold: Hold) -> "Unit":
        return cls(hold.kind, hold.package)


# Debian's index lists only the newest versions, so apt cannot solve a mixture of old and new.
SYSTEM = Unit(Kind.DEBIAN, "Debian")
PROGRAM = Unit(Kind.CONDA, "the conda program")


def holds_path(job: LockJob) -> Path:
    return job.project.lock_path(job.definition.name, job.platform).with_name("holds.json")


def _unit_of(part: Part, name: str) -> Unit:
    if part.env is None:
        return SYSTEM if part.kind in (PartKind.DEBIAN, PartKind.BASE) else PROGRAM
    return Unit(Kind.CONDA if part.kind is PartKind.CONDA else Kind.PIP, part.sdist or name)


def units(lock: Lock) -> dict[Unit, list[LockedFile]]:
    found: dict[Unit, list[LockedFile]] = {SYSTEM: [], PROGRAM: []}
    for key, pin in lock.pins().items():
        found.setdefault(_unit_of(*key), []).append(pin)
    return found


def moves(old: Lock, new: Lock) -> dict[Unit, tuple[str, str]]:
    """The old and new version of each unit in which a file was replaced, and not only added or removed."""
    replaced, found = defaultdict(list), {}
    # holds.json stores these texts, with the base image first.
    for part, name, was, now in sorted(
        changed_pins(old, new), key=lambda pin: pin.part.kind is not PartKind.BASE
    ):
        if was and now and was.sha256 != now.sha256:
            replaced[_unit_of(part, name)].append((was, now))
    for unit, pairs in sorted(replaced.items()):
        own = [pair for pair in pairs if pair[0].name == unit.name][:1] or pairs
        found[unit] = _versions(unit, own), _versions(unit, [pair[::-1] for pair in own])
    return found


def _versions(unit: Unit, pairs: Sequence[tuple[LockedFile, ...]]) -> str:
    """Of the first pin in each pair, in enough words to tell it from the second."""
    return ", ".join(
        pin.filename
        if pin.version == other.version
        else pin.version
        if pin.name == unit.name
        else f"{pin.name} {pin.version}"
        for pin, other in pairs
    )


def holdable(job: LockJob, old: Lock, new: Lock, wanted: Collection[Unit]) -> list[Unit]:
    """Those of `wanted` that moved, and whose old files can still be had and still suit the spec."""
    pins, hashes = units(old), {file.sha256 for file in new.files()}
    moved = [unit for unit in moves(old, new) if unit in wanted]
    replaced = [pin for unit in moved for pin in pins[unit] if pin.sha256 not in hashes]
    gone = {file.sha256 for file in job.gone_from(old, replaced)}

    def purpose(lock: Lock) -> object:
        groups = {package.group for package in lock.debian.packages}
        return groups, lock.inputs.get("debian"), lock.inputs.get("base")

    return [
        unit
        for unit in moved
        if not any(pin.sha256 in gone for pin in pins[unit])
        and (unit != SYSTEM or purpose(old) == purpose(new))
    ]


def hold_back(job: LockJob, old: Lock, new: Lock, held: Collection[Unit]) -> Lock:
    """`new`, solved again with these units as in `old`. Other pins move only if they must.

    A unit that the resolvers cannot hold is let go.
    """
    origin = Origin(holds_path(job))
    options = replace(job.options, upgrade=False, upgrade_packages=(), already_locked=old.files())
    while held:
        requests = dict(job.definition.envs)
        for name in requests.keys() & old.all_envs.keys():
            conda, pip = _held_pins(old.all_envs[name], new.all_envs[name], held)
            requests[name] = replace(
                requests[name],
                conda=[*requests[name].conda, *(Located(exact_spec(pin), origin) for pin in conda)],
                constraints=[
                    *requests[name].constraints,
                    *(Located(f"{pin.name}=={pin.version}", origin) for pin in pip),
                ],
            )
        limited = replace(job, definition=replace(job.definition, envs=requests), options=options)
        try:
            lock = ImageSolver(limited, _with_old_files(old, new, held)).solve()
        except ConflictError as conflict:
            named = {dependency.name for dependency in conflict.dependencies if dependency.origin == origin}
            if not (in_the_way := {unit for unit in held if canonicalize_name(unit.name) in named}):
                raise
            log.debug("cannot hold %s: %s", ", ".join(sorted(named)), conflict.cause)
            held = set(held) - in_the_way
        else:
            program = {"conda": old.conda} if PROGRAM in held else {}
            return lock.model_copy(update={"inputs": new.inputs, **program})
    return new


def _held_pins(
    old: LockedEnv, new: LockedEnv, held: Collection[Unit]
) -> tuple[list[CondaPackage], list[PipPackage]]:
    # A conda spec installs its package, so one that the env has lost is not asked for.
    present = {pin.name for pin in new.conda}
    return (
        [pin for pin in old.conda if Unit(Kind.CONDA, pin.name) in held and pin.name in present],
        [pin for pin in old.pip if Unit(Kind.PIP, pin.name) in held],
    )


def _with_old_files(old: Lock, new: Lock, held: Collection[Unit]) -> Lock:
    """The solvers keep the files of the lock that they start from, which a version alone does not fix."""
    envs = dict(new.all_envs)
    for name in envs.keys() & old.all_envs.keys():
        kept = {pin.name: pin for pin in _held_pins(old.all_envs[name], envs[name], held)[1]}
        envs[name] = envs[name].model_copy(update={"pip": tuple(kept.get(p.name, p) for p in envs[name].pip)})
    update: dict[str, object] = {"main": envs.pop(MAIN), "envs": envs}
    if SYSTEM in held:
        update |= {"debian": old.debian, "base": old.base}
    if PROGRAM in held:
        update |= {"installer": old.installer}
    return new.model_copy(update=update)


def respect_holds(job: LockJob, old: Lock, new: Lock) -> tuple[Lock, list[Hold]]:
    """For `lock`: the lock to write, and the holds that still stand.

    A hold gives way to the spec, and to `--upgrade-package` with its name.
    """
    holds = read_holds(holds_path(job))
    by_name = replace(job, options=replace(job.options, upgrade=False))
    wanted = {Unit.of(hold) for hold in holds if not by_name.upgrades(hold.package)}
    offered = moves(old, new) if holds else {}
    if wanted & offered.keys():
        new = hold_back(job, old, new, holdable(job, old, new, wanted))
    unmoved = units(new).keys() - moves(old, new).keys() if holds else set()
    for hold in holds:
        if Unit.of(hold) not in unmoved:
            message = "lifted the hold on %s, whose %s failed the check %s; run imagebuild verify"
            log.warning(message, hold.package, hold.version, hold.check)
        elif Unit.of(hold) in offered:
            message = "kept %s at %s, because %s failed the check %s"
            log.info(message, hold.package, hold.kept, hold.version, hold.check)
    return new, [hold for hold in holds if Unit.of(hold) in unmoved]
