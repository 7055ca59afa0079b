"""Checksums of a lock's inputs. Inputs are normalized, so reformatting a spec keeps its lock current."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.adapters.files import file_sha256
from builder.adapters.sources.direct import local_sha256
from builder.errors import Origin, RefusedError
from builder.model.conda_constraints import broken_by_lock
from builder.model.definition import Definition, LocalPackage, Located
from builder.model.dependency import Dependency, allowed_hashes
from builder.model.downloads import downloads_of
from builder.model.layout import MAIN
from builder.model.lock import Lock, LockedFile, tools_key
from builder.model.platform import Platform
from builder.model.same_as import differences
from builder.model.sources import Direct, conda_sources, direct_debs, pip_sources, ray_wheel
from builder.model.spec_values import version_range
from builder.progress import log


def input_name(env: str, kind: str) -> str:
    """The name of an env's "conda", "pip", "overruled" or "local" part."""
    return f"packages.{kind}" if env == MAIN else f"envs.{env}.{kind}"


def checksums(definition: Definition, platform: Platform | None = None) -> dict[str, str]:
    spec, platform = definition.spec, platform or definition.platforms[0]
    wheel, debs = ray_wheel(definition, platform), direct_debs(definition, platform)

    def apt(entries: Iterable[Located]) -> list[str]:
        return sorted({_place(debs[each]) if each in debs else each.text for each in entries})

    extras = sorted(set(map(canonicalize_name, spec.ray.extras)))
    parts: dict[str, object] = {
        "python": spec.python,
        "ray": [
            _place(wheel) if wheel else str(version_range(spec.ray.version or "")),
            extras,
            sorted(set(spec.ray.allow)),
        ],
        "debian": [spec.base.image or spec.base.debian, apt(definition.apt)],
    }
    if spec.base.image:
        parts["base"] = spec.base.image
    # Leave out addresses, so that a lock stays current when a source moves or is mirrored.
    if indexes := [[source.name, source.packages] for source in pip_sources(definition)]:
        parts["sources.pip"] = indexes
    if flat := [source.name for source in pip_sources(definition) if source.flat]:
        parts["sources.flat"] = flat
    if repositories := [[each.name, each.suite, each.components] for each in spec.sources.apt]:
        parts["sources.apt"] = repositories
    if tools := {tools_key(each.text for each in listed): apt(listed) for listed in definition.apt_tools}:
        parts["apt tools"] = sorted(tools.items())
    if spec.left_out:
        parts["leave-out"] = spec.left_out
    if spec.same_as:
        parts["same-as"] = spec.same_as
    parts |= {f"download.{each.name}": each.source for each in downloads_of(definition, platform)}
    for name, build in definition.builds.items():
        requires, conda = sorted(map(_requirement, build.requires)), sorted(map(_match_spec, build.conda))
        parts[f"sdists.{name}"] = [build.settings.isolated, requires, conda]
    if len(channels := [source.name for source in conda_sources(definition)]) > 1:
        parts["sources.conda"] = channels
    if spec.ray.dependencies != "newest":
        parts["ray.dependencies"] = spec.ray.dependencies
    if spec.as_of:
        parts["as-of"] = spec.as_of.isoformat()
    if spec.torch:
        parts["torch"] = [str(version_range(spec.torch.version)), spec.torch.cuda]
    for name, env in definition.envs.items():
        parts[input_name(name, "conda")] = sorted(set(map(_match_spec, env.conda)))
        parts[input_name(name, "pip")] = [
            sorted(set(map(_requirement, lines))) for lines in (env.pip, env.constraints)
        ]
        overrides = sorted(set(map(_requirement, env.overrides)))
        if any(overruled := [overrides, *map(sorted, (env.exclude, env.no_deps, env.pre))]):
            parts[input_name(name, "overruled")] = overruled
        if env.folders:
            parts[input_name(name, "local")] = sorted(map(_local_package, env.folders))
    return {part: hashlib.sha256(json.dumps(parts[part]).encode()).hexdigest() for part in sorted(parts)}


def stale_parts(definition: Definition, lock: Lock) -> list[str]:
    """Return the parts whose inputs were changed, added or removed since the lock was made."""
    changed = {part for part, _ in checksums(definition, lock.platform).items() ^ lock.inputs.items()}
    # A lock from before local packages were built as wheels stays current, and they are copied as then.
    if not lock.builds_local_packages and all(
        p.can_be_copied and not p.computed_at for p in _folders(definition)
    ):
        changed -= {input_name(name, "local") for name in definition.envs}
    # `--hash` options matter only when they rule out a locked file.
    for name, env in definition.envs.items():
        locked = {pin.name: pin.sha256 for pin in lock.all_envs[name].pip} if name in lock.all_envs else {}
        lines = [*env.constraints, *env.pip]
        hashed = [Dependency(line.text, line.origin, hashes=line.hashes) for line in lines if line.hashes]
        allowed = allowed_hashes(d for d in hashed if d.applies(lock.platform, lock.python))
        if any(locked[package] not in allowed[package] for package in locked.keys() & allowed.keys()):
            changed.add(input_name(name, "pip"))
    changed |= {input_name(name, "pip") for name, _, _ in broken_by_lock(definition, lock)}
    changed |= {"sources.flat"} if rebuilt_in_folders(definition, lock) else set()
    leader = definition.leading_lock(lock.platform)
    if definition.leader and (not leader or any(differences(definition, lock))):
        changed.add("same-as")
    return sorted(changed)


def rebuilt_in_folders(definition: Definition, lock: Lock) -> list[LockedFile]:
    """The pins from a flat source's folder whose file there has other bytes now."""
    folders = {
        source.name: source.origin.file.parent / lock.platform.filled_in(source.url)
        for source in pip_sources(definition)
        if source.flat and source.url and "://" not in source.url
    }
    pins = [pin for env in lock.all_envs.values() for pin in env.files() if pin.source in folders]
    paths = [(pin, folders[pin.source] / pin.file) for pin in pins]
    return [pin for pin, path in paths if path.is_file() and file_sha256(path) != pin.sha256]


def require_current(definition: Definition, platform: Platform, lock: Lock | None, path: Path) -> Lock:
    remedy = f"Run imagebuild lock {definition.name}"
    if lock is None:
        raise RefusedError(f"there is no lock for {platform}", remedy, Origin(definition.path))
    for _, package, limit in broken_by_lock(definition, lock):
        cause = f"the lock is stale: conda's {package.name} {package.version} does not meet {limit}"
        raise RefusedError(cause, remedy, Origin(path))
    if definition.leader and not definition.leading_lock(platform):
        cause = f"{definition.spec.same_as} has no lock for {platform}"
        raise RefusedError(cause, remedy, definition.origin("same-as"))
    for what, theirs, ours in differences(definition, lock):
        cause = f"the lock is stale: it has {what} {ours}, and {definition.spec.same_as} has {theirs}"
        raise RefusedError(cause, remedy, Origin(path))
    for pin in rebuilt_in_folders(definition, lock):
        cause = f"the lock is stale: {pin.file} has changed in the source {pin.source}"
        raise RefusedError(cause, remedy, Origin(path))
    if stale := stale_parts(definition, lock):
        raise RefusedError(f"the lock is stale: the spec changed ({', '.join(stale)})", remedy, Origin(path))
    if (folders := _folders(definition)) and not lock.builds_local_packages:
        log.warning(
            "%s: this lock has no build requirements for %s, so modules are copied by guesswork, and entry "
            "points or other files may be lost. To build wheels, renew it: run imagebuild lock %s",
            *(Origin(path), ", ".join(sorted({package.name for package in folders})), definition.name),
        )
    return lock


def _folders(definition: Definition) -> list[LocalPackage]:
    return [package for env in definition.envs.values() for package in env.folders]


def _local_package(package: LocalPackage) -> str:
    """What decides how it is built. Its code and its version do not."""
    build = package.build
    requires = sorted({"".join(line.text.lower().split()) for line in build.requires})
    # The static dependencies of its extras are in the env's pip part.
    requests = [each for each in package.requests if package.computed_at or not each[0]]
    flags = [build.compiles, package.has_version_from_git, bool(package.computed_at)]
    return json.dumps([package.name, requires, requests, flags])


def _requirement(line: Located) -> str:
    requirement = Requirement(line.text)
    extras = ",".join(sorted(set(map(canonicalize_name, requirement.extras))))
    versions = ",".join(sorted(map(str, requirement.specifier)))
    if direct := Direct.of(line.text, line.origin):
        versions = _place(direct)
    return f"{canonicalize_name(requirement.name)}[{extras}]{versions};{requirement.marker or ''}"


def _place(direct: Direct) -> str:
    return f"@{local_sha256(direct) if direct.kind == 'file' else direct.source}"


def _match_spec(line: Located) -> str:
    text = " ".join(line.text.lower().split()).removeprefix("conda-forge::")
    return re.sub(r" ?([<>=!~,|]) ?", r"\1", text)
