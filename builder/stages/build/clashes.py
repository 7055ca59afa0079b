"""`build`'s warning about packages that overwrite each other's files."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from builder.adapters.cache import Cache
from builder.errors import shown
from builder.model import clashes, package_files
from builder.model.clashes import Clash, find_clashes
from builder.model.ignoring import parse_ignores
from builder.model.package_files import PackageFiles
from builder.model.plan import Conda, LocalWheel, Plan, Sdist, Wheel, Wheels
from builder.model.target import Target
from builder.progress import log
from builder.stages.build import package_contents, records
from builder.stages.build.package_contents import CondaContents, WheelContents
from builder.stages.plan.scripts import wheels

# The rules' text is in each key, so that an answer does not outlive the rule that gave it.
_RULES = hashlib.sha256(
    b"".join(
        Path(str(each.__file__)).read_bytes() for each in (clashes, package_files, package_contents, wheels)
    )
).hexdigest()


@dataclass
class _Package:
    """A package in one env. Its list of files is remembered, so that a rebuild opens only new packages."""

    key: str
    open: Callable[[], WheelContents | CondaContents]

    @cached_property
    def contents(self) -> WheelContents | CondaContents:
        return self.open()

    def listed(self, cache: Cache, *, with_launchers: bool = False) -> PackageFiles:
        key = hashlib.sha256(f"{_RULES} {self.key} {with_launchers}".encode()).hexdigest()
        if (row := cache.read_record("package-files", key)) is None:
            if with_launchers and isinstance(self.contents, CondaContents):
                self.contents.identify_launchers()
            cache.write_record("package-files", key, row := vars(self.contents.package))
        return PackageFiles(
            row["kind"], row["name"], row["version"], row["files"], provides=tuple(row["provides"])
        )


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
    key = hashlib.sha256((_RULES + steps).encode()).hexdigest()
    if (rows := cache.read_record("clashes", key)) is not None:
        return [Clash(**row) for row in rows]
    found: list[Clash] = []
    is_complete = True
    for env in target.lock.all_envs:
        packages = list(_contents(cache, target, plan, env))
        is_complete &= all(packages)
        found += _compare(cache, env, list(filter(None, packages)))
    if is_complete:
        cache.write_record("clashes", key, list(map(vars, found)))
    else:
        log.debug("some packages of %s are not in the cache, so only verify can compare them", target)
    return found


def _compare(cache: Cache, env: str, packages: list[_Package]) -> list[Clash]:
    listings = [each.listed(cache) for each in packages]
    owners = Counter(path for each in listings for path in each.files if "/bin/" in path)
    shared = {path for path, count in owners.items() if count > 1}
    readers = {}
    for listing, package in zip(listings, packages, strict=True):
        is_unsure = listing.kind == "conda" and not shared.isdisjoint(listing.files)
        readers[package.listed(cache, with_launchers=True) if is_unsure else listing] = package
    return find_clashes(env, readers, lambda package, path: readers[package].contents.read(path))


def _contents(cache: Cache, target: Target, plan: Plan, env: str) -> Iterator[_Package | None]:
    """Each package of the env; None for one whose layer was pulled, so that its file was never fetched."""
    prefix, site = target.lock.prefix(env), target.lock.site_packages
    for locked in target.lock.all_envs[env].conda:
        opening = partial(CondaContents, cache.files.path(locked.sha256), locked, prefix, site)
        yield _Package(f"{locked!r} {prefix} {site}", opening) if cache.files.has(locked.sha256) else None
    for wheel in (wheel for step in plan.steps if isinstance(step, Wheels) for wheel in step.wheels):
        if prefix in wheel.prefixes:
            path = _wheel_file(cache, wheel)
            key = f"{path and path.name} {prefix} {site}"
            yield _Package(key, partial(WheelContents, path, prefix, site)) if path else None


def _wheel_file(cache: Cache, wheel: Wheel) -> Path | None:
    if isinstance(source := wheel.source, LocalWheel) and source.sha256:
        return cache.blobs.path(source.sha256) if cache.blobs.has(source.sha256) else None
    if isinstance(source, Sdist):
        return records.cached_blob(cache, source.key)
    return cache.files.path(source.sha256) if cache.files.has(source.sha256) else None
