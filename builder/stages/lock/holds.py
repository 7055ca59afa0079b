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
from builder.model.lock import (
    CondaPackage,
    DownloadedFile,
    Lock,
    LockedEnv,
    LockedFile,
    Part,
    PartKind,
    PipPackage,
)
from builder.model.lock_diff import ChangedPin, changed_pins
from builder.model.refreshing import Hold, Kind
from builder.model.sources import is_direct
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
    if part.kind is PartKind.DOWNLOAD:
        return Unit(Kind.DOWNLOAD, name)
    if part.env is None:
        return SYSTEM if part.kind in (PartKind.DEBIAN, PartKind.BASE, PartKind.BASE_PYTHON) else PROGRAM
    return Unit(Kind.CONDA if part.kind is PartKind.CONDA else Kind.PIP, part.sdist or name)


def units(lock: Lock) -> dict[Unit, list[LockedFile]]:
    """The files of each unit."""
    found: dict[Unit, list[LockedFile]] = {SYSTEM: [], PROGRAM: []}
    for key, pin in lock.pins().items():
        # These pins are no files.
        if key.part.kind not in (PartKind.BASE_PYTHON, PartKind.DOWNLOAD):
            found.setdefault(_unit_of(*key), []).append(pin)
    return found | {Unit(Kind.DOWNLOAD, each.pin.name): list(each.files) for each in lock.downloads}


def moves(old: Lock, new: Lock) -> dict[Unit, tuple[str, str]]:
    """The old and new version of each unit with a replaced file. Added and removed files do not count."""
    replaced, found = defaultdict(list), {}
    # holds.json stores these texts, with the base image first.
    for pin in sorted(changed_pins(old, new), key=lambda pin: pin.part.kind is not PartKind.BASE):
        if pin.old and pin.new and pin.old.sha256 != pin.new.sha256:
            replaced[_unit_of(pin.part, pin.name)].append(pin)
    for unit, pins in sorted(replaced.items()):
        own = [pin for pin in pins if pin.name == unit.name][:1] or pins
        found[unit] = _versions(unit, own, 0), _versions(unit, own, 1)
    return found


def _versions(unit: Unit, pins: Sequence[ChangedPin], side: int) -> str:
    """Describe the old (0) or the new (1) pins, in enough detail to tell them from the others."""
    return ", ".join(
        pin.labels[side]
        if pin.name == unit.name or len({*pin.versions}) == 1
        else f"{pin.name} {pin.labels[side]}"
        for pin in pins
    )


def still_held(holds: Sequence[Hold], old: Lock, new: Lock) -> list[Hold]:
    """The holds whose unit is in `new` as it was in `old`."""
    unmoved = units(new).keys() - moves(old, new).keys() if holds else set()
    return [hold for hold in holds if Unit.of(hold) in unmoved]


def holdable(job: LockJob, old: Lock, new: Lock, candidates: Collection[Unit]) -> list[Unit]:
    """The candidates that moved, and whose old files are still available and still suit the spec."""
    pins, hashes = units(old), {file.sha256 for file in new.files()}

    def system_inputs(lock: Lock) -> object:
        groups = {package.group for package in lock.debian.packages}
        return groups, [lock.inputs.get(name) for name in ("debian", "base", "sources.apt", "apt tools")]

    def suits_the_spec(unit: Unit) -> bool:
        if unit.kind is Kind.DOWNLOAD:
            return new.download(pins[unit][0].source) is not None
        return unit != SYSTEM or system_inputs(old) == system_inputs(new)

    moved = [unit for unit in moves(old, new) if unit in candidates and suits_the_spec(unit)]
    replaced = [pin for unit in moved for pin in pins[unit] if pin.sha256 not in hashes]
    # An address that now serves other bytes, as a nightly's does, still answers. Only the cache can help.
    taken = set(map(_address, new.files()))
    gone = {p.sha256 for p in replaced if _address(p) in taken and not job.project.cache.files.has(p.sha256)}
    gone |= {file.sha256 for file in job.gone_from(old, [pin for pin in replaced if pin.sha256 not in gone])}
    return [unit for unit in moved if not any(pin.sha256 in gone for pin in pins[unit])]


def _address(file: LockedFile) -> tuple[str | None, ...]:
    """What a file is fetched by. Two files with the same cannot both be at their source."""
    if isinstance(file, DownloadedFile):
        return file.source, file.revision, file.file
    if is_direct(file.source):
        return file.source, file.name, getattr(file, "commit", None)
    return (file.sha256,)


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
            if not (
                conflicting := {
                    unit
                    for unit in held
                    if canonicalize_name(unit.name) in named and unit.kind is not Kind.DOWNLOAD
                }
            ):
                raise
            log.debug("cannot hold %s: %s", ", ".join(sorted(named)), conflict.cause)
            held = set(held) - conflicting
        else:
            # One of the two locks has no program if `leave-out` has changed.
            program = {"conda": old.conda} if PROGRAM in held and old.conda and lock.conda else {}
            downloads = tuple(
                (Unit(Kind.DOWNLOAD, each.pin.name) in held and old.download(each.pin.source)) or each
                for each in new.downloads
            )
            return lock.model_copy(update={"inputs": new.inputs, "downloads": downloads, **program})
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
    envs, edited = dict(new.all_envs), {part for part, _ in old.inputs.items() ^ new.inputs.items()}

    def keeps(package: str) -> bool:
        # An old pin includes the tools that build it, which an edit of its table in [sdists] outdates.
        return Unit(Kind.PIP, package) in held and f"sdists.{package}" not in edited

    for name in envs.keys() & old.all_envs.keys():
        kept = {pin.name: pin for pin in old.all_envs[name].pip if keeps(pin.name)}
        pip = tuple(kept.get(pin.name, pin) for pin in envs[name].pip)
        # A local package is held by keeping the tools that build it.
        tools = {
            folder.name: {"build_requires": folder.build_requires, "build": folder.build}
            for folder in old.all_envs[name].local
            if keeps(folder.name) and input_name(name, "local") not in edited
        }
        local = tuple(folder.model_copy(update=tools.get(folder.name)) for folder in envs[name].local)
        envs[name] = envs[name].model_copy(update={"pip": pip, "local": local})
    main = envs.pop(MAIN)
    update: dict[str, object] = {"main": main, "envs": envs}
    if SYSTEM in held:
        update |= {"debian": old.debian, "base": old.base}
    if SYSTEM in held and old.base_python and old.base != new.base:
        # The main env was solved on the new base's packages. Without its checksum, it is solved again.
        inputs = {part: value for part, value in new.inputs.items() if part != input_name(MAIN, "pip")}
        main = main.model_copy(update={"from_base": old.main.from_base, "removed": old.main.removed})
        update |= {"main": main, "python": old.python, "inputs": inputs}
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
    remaining = still_held(holds, old, new)
    for hold in holds:
        if hold not in remaining:
            message = "lifted the hold on %s, whose %s failed the check %s; run imagebuild verify"
            log.warning(message, hold.package, hold.version, hold.check)
        elif Unit.of(hold) in offered:
            message = "kept %s at %s, because %s failed the check %s"
            log.info(message, hold.package, hold.kept, hold.version, hold.check)
    return new, remaining
