"""`build`'s warning about packages that overwrite each other's files."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from builder.adapters.cache import Cache
from builder.errors import shown
from builder.model import clashes
from builder.model.clashes import Clash, find_clashes
from builder.model.ignoring import parse_ignores
from builder.model.plan import Conda, LocalWheel, Plan, Sdist, Wheel, Wheels
from builder.model.target import Target
from builder.progress import log
from builder.stages.build import records
from builder.stages.build.package_contents import CondaContents, WheelContents


def warn_of_clashes(cache: Cache, target: Target, plan: Plan) -> None:
    """Warn of each clash that the spec does not ignore. The plan's local wheels must have been built."""
    ignores = [
        each for each in parse_ignores(target.definition.spec.checks.ignore) if each.check == "clashes"
    ]
    for clash in _remembered(cache, target, plan):
        if not any(entry.matches(clash.names) for entry in ignores):
            accept = f'add "clashes:{clash.names[0]}" to [checks] ignore'
            log.warning("%s: %s; %s, or %s", shown(target.definition.path), clash, clash.remedy, accept)


def _remembered(cache: Cache, target: Target, plan: Plan) -> list[Clash]:
    steps = "".join(step.key for step in plan.steps if isinstance(step, Conda | Wheels))
    # The rule's text is in the key, so that an answer does not outlive the rule that gave it.
    key = hashlib.sha256(Path(clashes.__file__).read_bytes() + steps.encode()).hexdigest()
    if (rows := cache.read_record("clashes", key)) is not None:
        return [Clash(**row) for row in rows]
    found: list[Clash] = []
    is_complete = True
    for env in target.lock.all_envs:
        packages = list(_contents(cache, target, plan, env))
        is_complete &= all(packages)
        found += _compare(env, list(filter(None, packages)))
    if is_complete:
        cache.write_record("clashes", key, list(map(vars, found)))
    else:
        log.debug("some packages of %s are not in the cache, so only verify can compare them", target)
    return found


def _compare(env: str, packages: list[WheelContents | CondaContents]) -> list[Clash]:
    owners = Counter(path for each in packages for path in each.package.files if "/bin/" in path)
    shared = {path for path, count in owners.items() if count > 1}
    for each in packages:
        if isinstance(each, CondaContents) and not shared.isdisjoint(each.package.files):
            each.identify_launchers()
    readers = {each.package: each.read for each in packages}
    return find_clashes(env, readers, lambda package, path: readers[package](path))


def _contents(
    cache: Cache, target: Target, plan: Plan, env: str
) -> Iterator[WheelContents | CondaContents | None]:
    """Each package of the env; None for one whose layer was pulled, so that its file was never fetched."""
    prefix, site = target.lock.prefix(env), target.lock.site_packages
    for locked in target.lock.all_envs[env].conda:
        file = cache.files.path(locked.sha256)
        yield CondaContents(file, locked, prefix, site) if cache.files.has(locked.sha256) else None
    for wheel in (wheel for step in plan.steps if isinstance(step, Wheels) for wheel in step.wheels):
        if prefix in wheel.prefixes:
            yield WheelContents(path, prefix, site) if (path := _wheel_file(cache, wheel)) else None


def _wheel_file(cache: Cache, wheel: Wheel) -> Path | None:
    if isinstance(source := wheel.source, LocalWheel) and source.sha256:
        return cache.blobs.path(source.sha256) if cache.blobs.has(source.sha256) else None
    if isinstance(source, Sdist):
        return records.cached_blob(cache, source.key)
    return cache.files.path(source.sha256) if cache.files.has(source.sha256) else None
