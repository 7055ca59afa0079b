"""The dependencies of local packages that compute them, which only their wheels can tell."""

from collections.abc import Callable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import SurroundingsError
from builder.model.lock import Lock
from builder.model.target import Target
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob

WheelReader = Callable[[Target], Mapping[tuple[str, str], list[Requirement]]]
"""Builds the packages that compute their dependencies, in isolation, and gives those by env and package."""
Computed = Mapping[tuple[str, str], tuple[str, ...]]
"""The dependencies that local packages compute, by env and package."""


def computed_in(lock: Lock | None) -> Computed:
    envs = lock.all_envs if lock else {}
    return {
        (name, each.name): each.requires for name, env in envs.items() for each in env.local if each.requires
    }


def solve_with_wheels(
    job: LockJob, old: Lock | None, solve: Callable[[Computed], Lock], build: WheelReader | None
) -> Lock:
    """Solve with what the packages needed last time, build them, and solve again if that has changed."""
    known = computed_in(old)
    try:
        lock = solve(known)
    except ConflictError:
        if not known:
            raise
        # The package may have dropped the requirement that conflicts.
        lock = solve(known := {})
    return lock if (found := _computed(job, lock, build)) == known else solve(found)


def _computed(job: LockJob, lock: Lock, build: WheelReader | None) -> Computed:
    definition, markers = job.definition, lock.platform.markers(lock.python)
    folders = [package for request in definition.envs.values() for package in request.folders]
    if not build or not (package := next((p for p in folders if p.computed_at and p.applies(markers)), None)):
        return {}
    try:
        needs = build(Target(definition, lock, job.project.build_dir(definition.name, job.platform)))
    except SurroundingsError as error:
        cause = f"{package.name} computes its dependencies, so lock must build it, but {error.cause}"
        remedy = f"{error.remedy} Or list them under [project] dependencies in pyproject.toml."
        raise SurroundingsError(cause, remedy, package.computed_at) from None
    found = {}
    for (env, name), listed in needs.items():
        local = {each.name for each in definition.envs[env].folders}
        # A lock names no host. The build reports a dependency with an address, unless the spec has it.
        if texts := {
            str(each) for each in listed if not each.url and canonicalize_name(each.name) not in local
        }:
            found[env, name] = tuple(sorted(texts))
    return found
