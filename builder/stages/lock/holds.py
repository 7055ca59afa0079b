"""Solves a lock without the upgrades that `refresh` found to break the image."""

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
from builder.project.staleness import input_name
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
    """The old and new version of each unit with a replaced file. Added and removed files do not count."""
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
    """Describe the first pin of each pair, in enough detail to tell it from the second."""
    return ", ".join(
        pin.filename
        if pin.version == other.version
        else pin.version
        if pin.name == unit.name
        else f"{pin.name} {pin.version}"
        for pin, other in pairs
    )


def holdable(job: LockJob, old: Lock, new: Lock, candidates: Collection[Unit]) -> list[Unit]:
    """The candidates that moved, and whose old files are still available and still suit the spec."""
    pins, hashes = units(old), {file.sha256 for file in new.files()}
    moved = [unit for unit in moves(old, new) if unit in candidates]
    replaced = [pin for unit in moved for pin in pins[unit] if pin.sha256 not in hashes]
    gone = {file.sha256 for file in job.gone_from(old, replaced)}

    def system_inputs(lock: Lock) -> object:
        groups = {package.group for package in lock.debian.packages}
        return groups, lock.inputs.get("debian"), lock.inputs.get("base")

    return [
        unit
        for unit in moved
        if not any(pin.sha256 in gone for pin in pins[unit])
        and (unit != SYSTEM or system_inputs(old) == system_inputs(new))
    ]


def hold_back(job: LockJob, old: Lock, new: Lock, held: Collection[Unit]) -> Lock:
    """Solve `new` again, with the held units as they are in `old`. Other pins move only if they must.

    A hold that causes a conflict is dropped.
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
            if not (conflicting := {unit for unit in held if canonicalize_name(unit.name) in named}):
                raise
            log.debug("cannot hold %s: %s", ", ".join(sorted(named)), conflict.cause)
            held = set(held) - conflicting
        else:
            program = {"conda": old.conda} if PROGRAM in held else {}
            return lock.model_copy(update={"inputs": new.inputs, **program})
    return new


def _held_pins(
    old: LockedEnv, new: LockedEnv, held: Collection[Unit]
) -> tuple[list[CondaPackage], list[PipPackage]]:
    # A conda spec would install its package, so skip those that the env no longer has.
    present = {pin.name for pin in new.conda}
    return (
        [pin for pin in old.conda if Unit(Kind.CONDA, pin.name) in held and pin.name in present],
        [pin for pin in old.pip if Unit(Kind.PIP, pin.name) in held],
    )


def _with_old_files(old: Lock, new: Lock, held: Collection[Unit]) -> Lock:
    """`new` with the held units' old files. A version may have several, and solvers keep these."""
    envs = dict(new.all_envs)
    for name in envs.keys() & old.all_envs.keys():
        kept = {pin.name: pin for pin in _held_pins(old.all_envs[name], envs[name], held)[1]}
        pip = tuple(kept.get(pin.name, pin) for pin in envs[name].pip)
        # A local package is held by keeping its build requirements.
        tools = {f.name: f.build_requires for f in old.all_envs[name].local if Unit(Kind.PIP, f.name) in held}
        if old.inputs.get(part := input_name(name, "local")) != new.inputs.get(part):
            tools = {}
        local = tuple(
            folder.model_copy(update={"build_requires": tools.get(folder.name, folder.build_requires)})
            for folder in envs[name].local
        )
        envs[name] = envs[name].model_copy(update={"pip": pip, "local": local})
    update: dict[str, object] = {"main": envs.pop(MAIN), "envs": envs}
    if SYSTEM in held:
        update |= {"debian": old.debian, "base": old.base}
    if PROGRAM in held:
        update |= {"installer": old.installer}
    return new.model_copy(update=update)


def respect_holds(job: LockJob, old: Lock, new: Lock) -> tuple[Lock, list[Hold]]:
    """Apply holds.json for `imagebuild lock`. Returns the lock to write and the remaining holds.

    A hold is lifted if the spec rules it out, or if `--upgrade-package` names it.
    """
    holds = read_holds(holds_path(job))
    by_name = replace(job, options=replace(job.options, upgrade=False))
    held = {Unit.of(hold) for hold in holds if not by_name.upgrades(hold.package)}
    offered = moves(old, new) if holds else {}
    if held & offered.keys():
        new = hold_back(job, old, new, holdable(job, old, new, held))
    unmoved = units(new).keys() - moves(old, new).keys() if holds else set()
    for hold in holds:
        if Unit.of(hold) not in unmoved:
            message = "lifted the hold on %s, whose %s failed the check %s; run imagebuild verify"
            log.warning(message, hold.package, hold.version, hold.check)
        elif Unit.of(hold) in offered:
            message = "kept %s at %s, because %s failed the check %s"
            log.info(message, hold.package, hold.kept, hold.version, hold.check)
    return new, [hold for hold in holds if Unit.of(hold) in unmoved]
