"""The packages that differ between two locks."""

from pathlib import Path

from builder.adapters.process import run
from builder.errors import InputError, Origin, RefusedError
from builder.model.definition import Definition
from builder.model.layout import MAIN
from builder.model.lock import (
    BasePackage,
    CondaPackage,
    DebianPackage,
    DownloadedFile,
    Lock,
    LockedFile,
    PartKind,
    PipPackage,
)
from builder.model.lock_diff import changed_pins
from builder.model.platform import Platform
from builder.model.refreshing import Kind, LockDiff, Move, PackageChange
from builder.project import Project
from builder.project.lock_file import parse_lock
from builder.stages.diff.alarms import hash_alarm
from builder.stages.diff.pull_size import pull_between
from builder.stages.diff.reasons import why_locked
from builder.stages.diff.versions import is_older

_KINDS = {
    PipPackage: Kind.PIP,
    BasePackage: Kind.PIP,
    CondaPackage: Kind.CONDA,
    DebianPackage: Kind.DEBIAN,
    DownloadedFile: Kind.DOWNLOAD,
}


def diff_against(project: Project, definition: Definition, platform: Platform, against: str) -> LockDiff:
    name = definition.name
    if not (new := project.read_lock(name, platform)):
        remedy = f"Run imagebuild lock {name}"
        raise RefusedError(f"there is no lock for {platform}", remedy, Origin(definition.path))
    old = _lock_at(project.lock_path(name, platform), against)
    changed = changes_between(definition, old, new)
    before, pull = old.left_out if old else (), pull_between(project, definition, old, new)
    left_out = [str(each) for each in new.left_out if each not in before]
    put_back = [str(each) for each in before if each not in new.left_out]
    return LockDiff(name, platform, against, changed, pull, left_out, put_back)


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
        kind, why = _kind(pin), why_locked(definition, holder, part, pin)
        versions = change.labels if was and now and kind is Kind.DOWNLOAD else change.versions
        env = MAIN if part.kind is PartKind.BASE_PYTHON else part.env
        alarm = hash_alarm(change, new, same_wheels)
        found.append(PackageChange(name, *versions, _move(was, now), kind, env, str(part), *why, alarm))
    return found


def _wheel_target(lock: Lock) -> object:
    return lock.python.split(".")[:2], lock.debian.release


def _kind(pin: LockedFile) -> Kind:
    return next((kind for cls, kind in _KINDS.items() if isinstance(pin, cls)), Kind.BASE)


def _move(was: LockedFile | None, now: LockedFile | None) -> Move:
    if not (was and now):
        return Move.ADDED if now else Move.REMOVED
    if isinstance(was, DownloadedFile) and isinstance(now, DownloadedFile):
        return Move.REBUILT if (was.source, was.revision) == (now.source, now.revision) else Move.MOVED
    if was.version == now.version:
        return Move.REBUILT
    return Move.DOWNGRADED if is_older(_kind(now), now.version, was.version) else Move.UPGRADED
