"""Locks what it takes to build a local package's wheel. The package's code stays out of the lock."""

import os
from collections.abc import Sequence
from pathlib import Path

from builder.adapters.checkout import tagged_version
from builder.errors import InputError
from builder.formats.pip_syntax import parse_requirement
from builder.model.definition import LocalPackage
from builder.model.dependency import Dependency
from builder.model.lock import LockedFolder, PipPackage
from builder.progress import log
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import PipProblem
from builder.stages.lock.pip.resolvers import resolve
from builder.stages.lock.pip.sdists import COMPILED
from builder.stages.lock.pip.solver import PipSolver

_NOT_SOURCES = {"build", "docs", "node_modules", "site-packages", "test", "tests"}


def lock_folder(
    job: LockJob,
    pip: PipSolver,
    package: LocalPackage,
    limits: Sequence[Dependency],
    old: LockedFolder | None,
    *,
    is_current: bool,
) -> LockedFolder:
    """`is_current` says whether the old build requirements were solved from today's inputs."""
    tools = old.build_requires if old else ()
    # An old setup.py may need an old setuptools. The other limits apply only at run time.
    limits = [limit for limit in limits if limit.name == "setuptools"]
    usable = all(
        job.keeps(tool)
        and pip.releases.rank(tool.file) is not None
        and all(limit.admits(tool.version) for limit in limits if limit.name == tool.name)
        for tool in tools
    )
    if package.name in job.definition.builds:
        tools = ()  # They depend on the rest of the env.
    elif not (old and not old.build and is_current and usable) or job.upgrades(package.name):
        tools = _build_requirements(job, pip, package, limits, tools)
    return LockedFolder(
        name=package.name,
        build_requires=tools,
        compiles=package.build.compiles or _has_compiled_sources(package.path),
        version=_version(package, old) if package.has_version_from_git else None,
    )


def _build_requirements(
    job: LockJob,
    pip: PipSolver,
    package: LocalPackage,
    limits: Sequence[Dependency],
    old: Sequence[PipPackage],
) -> tuple[PipPackage, ...]:
    requirements = []
    for line in package.build.requires:
        if (requirement := parse_requirement(line)).url:
            cause = f"the build requirement {requirement.name} names an address, which cannot be locked"
            remedy = f"Ask for it by name and version, or build a wheel of {package.name} and name that."
            raise InputError(cause, remedy, line.origin)
        if (dependency := Dependency(line.text, line.origin)).applies(job.platform, pip.releases.python):
            requirements.append(dependency)
    if not requirements:
        return ()
    kept = [] if job.upgrades(package.name) else list(filter(job.keeps, old))
    problem = PipProblem(
        pip.releases,
        requirements,
        [*limits, *pip.limits_for_gone(old)],
        prefer={tool.name: tool.version for tool in kept},
        wheels_only=True,
    )
    resolution = resolve(job, problem)
    return pip.pins(problem, resolution, resolution.versions, old)


def _has_compiled_sources(root: Path) -> bool:
    for folder, below, names in os.walk(root):
        below[:] = [
            name
            for name in below
            if name[0] != "." and name not in _NOT_SOURCES
            if not any(os.path.exists(f"{folder}/{name}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
        ]
        if any(os.path.splitext(name)[1] in COMPILED for name in names):
            return True
    return False


def _version(package: LocalPackage, old: LockedFolder | None) -> str | None:
    """The nearest tag alone. With the commit in it, committing the lock would change the version."""
    # A shallow clone has no tags, and a bundle has no repository.
    if version := tagged_version(package.path, package.name) or (old and old.version):
        return version
    if package.build.has_fallback_version:
        return None
    message = "%s: %s takes its version from git, which has no tag for it, so its version is 0"
    log.warning(message, package.origin, package.name)
    return "0"
