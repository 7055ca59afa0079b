"""Holds: the upgrades that `refresh` found to break an image, and a lock that does without them."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from pydantic import TypeAdapter, ValidationError

from builder.adapters.files import read_text, write_file
from builder.errors import InputError, Origin
from builder.model.definition import Wanted
from builder.model.layout import MAIN
from builder.model.lock import CondaPackage, Lock, LockedEnv, LockedFile, PipPackage
from builder.model.refreshing import Hold, Kind
from builder.progress import log
from builder.stages.fetch import gone_files
from builder.stages.lock.conda import exact_spec
from builder.stages.lock.demands import ConflictError
from builder.stages.lock.image import ImageSolver
from builder.stages.lock.job import Job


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

Pins = dict[tuple[str, str], LockedFile]


def holds_path(job: Job) -> Path:
    return job.project.lock_path(job.definition.name, job.platform).with_name("holds.json")


def read_holds(path: Path) -> list[Hold]:
    if not path.exists():
        return []
    try:
        return TypeAdapter(list[Hold]).validate_json(read_text(path))
    except ValidationError as error:
        finding = error.errors()[0]
        place = ".".join(map(str, finding["loc"])) or "its top"
        remedy = "Restore it from git, or delete it to lift every hold."
        raise InputError(f"the file is damaged at {place}: {finding['msg']}", remedy, Origin(path)) from None


def write_holds(path: Path, holds: Iterable[Hold]) -> None:
    if rows := [asdict(hold) for hold in sorted(holds, key=Unit.of)]:
        write_file(path, json.dumps(rows, indent=2, ensure_ascii=False) + "\n")
    else:
        path.unlink(missing_ok=True)


def units(lock: Lock) -> dict[Unit, Pins]:
    """Each with its pins, by place and name."""
    base = [lock.base.manifest] if lock.base else []
    found: dict[Unit, Pins] = {
        SYSTEM: {("", pin.name): pin for pin in [*base, *lock.debian.packages]},
        PROGRAM: {("", pin.name): pin for pin in [*lock.conda, lock.installer]},
    }
    for name, env in lock.all_envs.items():
        for conda in env.conda:
            found.setdefault(Unit(Kind.CONDA, conda.name), {})[name, conda.name] = conda
        for pip in env.pip:
            found.setdefault(Unit(Kind.PIP, pip.name), {}).update(
                {(name, pin.name): pin for pin in (pip, *pip.build_requires)}
            )
    return found


def moves(old: Lock, new: Lock) -> dict[Unit, tuple[str, str]]:
    """The units whose files changed, each with its old and new version. What only came or went is none."""
    before, after, found = units(old), units(new), {}
    for unit in sorted(before.keys() & after.keys()):
        pairs = [(pin, after[unit].get(place, pin)) for place, pin in before[unit].items()]
        if changed := [(was, now) for was, now in pairs if was.sha256 != now.sha256]:
            own = [pair for pair in changed if pair[0].name == unit.name][:1] or changed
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


def holdable(job: Job, old: Lock, new: Lock, wanted: Collection[Unit]) -> list[Unit]:
    """Those of `wanted` that moved, and whose old files can still be had and still suit the spec."""
    pins, hashes = units(old), {file.sha256 for file in new.files()}
    moved = [unit for unit in moves(old, new) if unit in wanted]
    replaced = [pin for unit in moved for pin in pins[unit].values() if pin.sha256 not in hashes]
    gone = {file.sha256 for file in gone_files(job.project, replaced, definition=job.definition)}

    def purpose(lock: Lock) -> object:
        groups = {package.group for package in lock.debian.packages}
        return groups, lock.inputs.get("debian"), lock.inputs.get("base")

    return [
        unit
        for unit in moved
        if not any(pin.sha256 in gone for pin in pins[unit].values())
        and (unit != SYSTEM or purpose(old) == purpose(new))
    ]


def hold_back(job: Job, old: Lock, new: Lock, held: Collection[Unit]) -> Lock:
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
                conda=[*requests[name].conda, *(Wanted(exact_spec(pin), origin) for pin in conda)],
                constraints=[
                    *requests[name].constraints,
                    *(Wanted(f"{pin.name}=={pin.version}", origin) for pin in pip),
                ],
            )
        limited = replace(job, definition=replace(job.definition, envs=requests), options=options)
        try:
            lock = ImageSolver(limited, _with_old_files(old, new, held)).solve()
        except ConflictError as conflict:
            named = {demand.name for demand in conflict.demands if demand.origin == origin}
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


def respect_holds(job: Job, old: Lock, new: Lock) -> tuple[Lock, list[Hold]]:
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
