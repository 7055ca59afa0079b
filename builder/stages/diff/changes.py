"""The packages that differ between two locks."""

from pathlib import Path

from builder.adapters.process import run
from builder.errors import InputError, Origin, RefusedError
from builder.model.definition import Definition
from builder.model.lock import CondaPackage, DebianPackage, Lock, LockedFile, PipPackage
from builder.model.lock_diff import changed_pins
from builder.model.platform import Platform
from builder.model.refreshing import Kind, LockDiff, Move, PackageChange
from builder.project import Project
from builder.project.lock_file import parse_lock
from builder.stages.diff.pull_size import pull_between
from builder.stages.diff.reasons import why_locked
from builder.stages.diff.versions import is_older


def diff_against(project: Project, definition: Definition, platform: Platform, against: str) -> LockDiff:
    name = definition.name
    if not (new := project.read_lock(name, platform)):
        remedy = f"Run imagebuild lock {name}"
        raise RefusedError(f"there is no lock for {platform}", remedy, Origin(definition.path))
    old = _lock_at(project.lock_path(name, platform), against)
    changed = changes_between(definition, old, new)
    return LockDiff(name, platform, against, changed, pull_between(project, definition, old, new))


def _lock_at(path: Path, revision: str) -> Lock | None:
    """The lock at a git revision, or None if the file is not there."""
    git = ("git", "-C", path.parent)
    commit = run([*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"])
    if commit.code:
        cause = commit.tail(1).removeprefix("fatal: ") or f"git has no revision {revision!r}"
        raise InputError(cause, "Commit the project, and give --against a commit, branch or tag.")
    shown = run([*git, "cat-file", "blob", f"{commit.stdout.strip()}:./{path.name}"])
    return None if shown.code else parse_lock(shown.stdout, path.with_name(f"{path.name}@{revision}"))


def changes_between(definition: Definition, old: Lock | None, new: Lock) -> list[PackageChange]:
    # With another Python or glibc, other wheels of the same release are expected.
    same_wheels = old is not None and _wheel_target(old) == _wheel_target(new)
    found = []
    for change in changed_pins(old, new):
        part, name, was, now = change
        pin, holder = (now, new) if now else (was, old)
        assert pin and holder  # noqa: PT018
        move = _move(was, now)
        alarm = hash_alarm(was, now, same_wheels) if was and now and move is Move.REBUILT else None
        why = why_locked(definition, holder, part, pin)
        found.append(
            PackageChange(name, *change.versions, move, _kind(pin), part.env, str(part), *why, alarm)
        )
    return found


def _wheel_target(lock: Lock) -> object:
    return lock.python.split(".")[:2], lock.debian.release


def _kind(pin: LockedFile) -> Kind:
    kinds = {PipPackage: Kind.PIP, CondaPackage: Kind.CONDA, DebianPackage: Kind.DEBIAN}
    return next((kind for cls, kind in kinds.items() if isinstance(pin, cls)), Kind.BASE)


def _move(was: LockedFile | None, now: LockedFile | None) -> Move:
    if not (was and now):
        return Move.ADDED if now else Move.REMOVED
    if was.version == now.version:
        return Move.REBUILT
    return Move.DOWNGRADED if is_older(_kind(now), now.version, was.version) else Move.UPGRADED


def hash_alarm(was: LockedFile, now: LockedFile, same_wheels: bool = False) -> str | None:
    """A warning if one version's file changed unexpectedly.

    Changes are expected from a base image's tag, a git branch, and a conda rebuild under a new name.
    """
    hashes = f"{was.sha256[:12]} → {now.sha256[:12]}"
    if _kind(now) is Kind.BASE or getattr(was, "commit", None) != getattr(now, "commit", None):
        return None
    if was.filename == now.filename:
        return f"{now.filename} has another hash ({hashes})"
    if _kind(now) is Kind.PIP and same_wheels:
        return f"{now.filename} takes the place of {was.filename} ({hashes})"
    return None
