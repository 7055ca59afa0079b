"""What changed between two locks, why each package is there, and what a node would pull."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.adapters.process import run
from builder.errors import InputError, Origin, RefusedError
from builder.model.building import Compression
from builder.model.definition import Definition
from builder.model.layout import CONDA_PREFIX, MAIN, prefix_of
from builder.model.lock import CondaPackage, DebianPackage, Lock, LockedFile, PipPackage
from builder.model.oci import Layer
from builder.model.plan import BaseImage, Conda, Stage
from builder.model.platform import Platform
from builder.model.refreshing import Kind, LockDiff, Move, PackageChange, Pull
from builder.model.target import Target
from builder.stages.build.records import cached_layers
from builder.stages.lock.demands import Demand
from builder.stages.project import Project, parse_lock
from builder.stages.render.plan import plan_image

_DEBIAN_GROUPS = {"essential": "Debian itself", "system": "every image", "build": "compiling sdists"}


def diff_against(project: Project, definition: Definition, platform: Platform, against: str) -> LockDiff:
    name = definition.name
    if not (new := project.read_lock(name, platform)):
        remedy = f"Run imagebuild lock {name}"
        raise RefusedError(f"there is no lock for {platform}", remedy, Origin(definition.path))
    old = _lock_at(project.lock_path(name, platform), against)
    changed = changes_between(definition, old, new)
    return LockDiff(name, platform, against, changed, pull_between(project, definition, old, new))


def _lock_at(path: Path, revision: str) -> Lock | None:
    """None if the revision has no such file."""
    git = ("git", "-C", path.parent)
    commit = run([*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"])
    if commit.code:
        cause = commit.tail(1).removeprefix("fatal: ") or f"git has no revision {revision!r}"
        raise InputError(cause, "Commit the project, and give --against a commit, branch or tag.")
    shown = run([*git, "cat-file", "blob", f"{commit.stdout.strip()}:./{path.name}"])
    return None if shown.code else parse_lock(shown.stdout, path.with_name(f"{path.name}@{revision}"))


def changes_between(definition: Definition, old: Lock | None, new: Lock) -> list[PackageChange]:
    before, after = old.pins() if old else {}, new.pins()
    # Another Python or glibc takes other wheels of the same release.
    same_wheels = old is not None and _wheel_target(old) == _wheel_target(new)
    order = list(dict.fromkeys(part for part, _ in [*after, *before]))
    found = []
    for part, name in sorted(before.keys() | after.keys(), key=lambda key: (order.index(key[0]), key[1])):
        was, now = before.get((part, name)), after.get((part, name))
        if was and now and (was.version, was.sha256) == (now.version, now.sha256):
            continue
        pin, holder = (now, new) if now else (was, old)
        assert pin and holder  # noqa: PT018
        env = part.partition(" ")[0] if part != "conda program" and " " in part else None
        move, versions = _move(was, now), (was.version if was else None, now.version if now else None)
        alarm = hash_alarm(was, now, same_wheels) if was and now and move is Move.REBUILT else None
        why = _why(definition, holder, part, env, pin)
        found.append(PackageChange(name, *versions, move, _kind(pin), env, part, *why, alarm))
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
    """conda numbers its rebuilds, and a base image's tag and a git branch are meant to move."""
    hashes = f"{was.sha256[:12]} → {now.sha256[:12]}"
    if _kind(now) is Kind.BASE or getattr(was, "commit", None) != getattr(now, "commit", None):
        return None
    if was.filename == now.filename:
        return f"{now.filename} has another hash ({hashes})"
    if _kind(now) is Kind.PIP and same_wheels:
        return f"{now.filename} takes the place of {was.filename} ({hashes})"
    return None


def is_older(kind: Kind, version: str, other: str) -> bool:
    if kind is Kind.PIP:
        with suppress(InvalidVersion):
            return Version(version) < Version(other)
    if kind is Kind.CONDA:
        from rattler import Version as CondaVersion
        from rattler.exceptions import InvalidVersionError

        with suppress(InvalidVersionError):
            return bool(CondaVersion(version) < CondaVersion(other))
    if kind is Kind.BASE:
        return False
    for ours, theirs in zip(_debian_fields(version), _debian_fields(other), strict=True):
        for left, right in zip_longest(ours, theirs, fillvalue=([0], 0)):
            if left != right:
                return left < right
    return False


def _debian_fields(version: str) -> Iterator[list[tuple[list[int], int]]]:
    """Epoch, upstream version and revision, as runs of text and number. `~` sorts before nothing."""
    epoch, _, rest = version.partition(":") if ":" in version else ("0", "", version)
    for field in (epoch, *(rest.rsplit("-", 1) if "-" in rest else (rest, "0"))):
        yield [
            ([*(-1 if c == "~" else ord(c) + 256 * (not c.isalpha()) for c in text), 0], int(number or 0))
            for text, number in re.findall(r"(\D*)(\d*)", field)
        ]


def _why(
    definition: Definition, lock: Lock, part: str, env: str | None, pin: LockedFile
) -> tuple[list[str], list[str]]:
    """The requirements that bring a package in, and the packages between the nearest one and it."""
    if isinstance(pin, DebianPackage):
        asked = [each.text for each in definition.apt]
        own = [text for text in asked if text.partition("=")[0] == pin.name]
        return own or ([_DEBIAN_GROUPS[pin.group]] if pin.group in _DEBIAN_GROUPS else asked), []
    if " build of " in part:
        return [f"building {part.rpartition(' ')[2]}"], []
    if env is None:
        known = {"conda program": "the conda program", "installer": "installing conda packages"}
        return [known.get(part, "[base] image")], []
    packages: list[CondaPackage | PipPackage] = [*lock.all_envs[env].conda, *lock.all_envs[env].pip]
    users: dict[str, list[str]] = defaultdict(list)
    for package in packages:
        for need in package.needs:
            users[canonicalize_name(need)].append(canonicalize_name(package.name))
    roots = _requirements(definition, lock, env)
    paths: dict[str, list[str]] = {canonicalize_name(pin.name): []}
    for name in (queue := list(paths)):
        for user in users[name]:
            if user not in paths and not (name == "pip" and user == "python"):
                paths[user] = [name, *paths[name]]
                queue.append(user)
        if name in roots and not paths[name]:
            break
    # What nothing needs was asked for, if only by an earlier spec.
    tops = [name for name in queue if name in roots or not users[name]]
    return [roots.get(name, name) for name in tops], paths[tops[0]][:-1] if tops else []


def _requirements(definition: Definition, lock: Lock, env: str) -> dict[str, str]:
    """By package name."""
    request, torch = definition.envs.get(env), definition.spec.torch
    texts = [f"python={definition.spec.python}", "pip", f"ray[{','.join(lock.ray.extras)}]"]
    texts += ["torch"] if torch and env == MAIN else []
    # An address may hold a login, and says nothing that the name does not.
    texts += [
        each.text.partition("@")[0].strip() for each in ([*request.conda, *request.pip] if request else [])
    ]
    return {Demand(text, "").name: text for text in reversed(texts)}


def pull_between(project: Project, definition: Definition, old: Lock | None, new: Lock) -> Pull:
    """Both locks are planned with today's spec and app files, so only the lock's share counts."""
    before, after = _layers(project, definition, old) if old else [], _layers(project, definition, new)
    common, exact = 0, True
    for (was_built, was_from, _), (built, made_from, _) in zip(before, after, strict=False):
        if was_built and built:
            if was_built.diff_id != built.diff_id:
                break
        elif was_from != made_from:
            exact = False
            break
        common += 1
    pulled = after[common:]
    size = sum(built.size if built else estimate for built, _, estimate in pulled)
    return Pull(size, len(pulled), len(after), exact and all(built for built, _, _ in pulled))


def _layers(project: Project, definition: Definition, lock: Lock) -> list[tuple[Layer | None, object, int]]:
    """For each layer: itself if it is built, what it is made from, and the size of its packages' files."""
    plan = plan_image(Target(definition, lock, project.build_dir(definition.name, lock.platform)))
    built = {
        layer.name: layer
        for stage in plan.stages
        for layer in cached_layers(project.cache, stage, Compression.GZIP) or ()
    }
    layers: list[tuple[Layer | None, object, int]] = []
    for name, stage in plan.layers.items():
        files = _files_in(name, stage, lock)
        # These stages make several layers, so their keys say nothing of each.
        source = sorted(files) if isinstance(stage, BaseImage | Conda) else stage.key
        layers.append((built.get(name), (name, source), sum(files.values())))
    return layers


def _files_in(layer: str, stage: Stage, lock: Lock) -> dict[str, int]:
    """Their sizes, by hash."""
    files = stage.locked_files()
    if isinstance(stage, BaseImage):
        files = [stage.image.layers[stage.layer_names.index(layer)]]
    if isinstance(stage, Conda):
        prefixes: Mapping[str, Sequence[CondaPackage]] = {CONDA_PREFIX: lock.conda} | {
            prefix_of(name): env.conda for name, env in lock.all_envs.items()
        }
        files = [
            p for at, packages in prefixes.items() for p in packages if stage.layers[at][p.name] == layer
        ]
    return {file.sha256: file.size for file in files}
