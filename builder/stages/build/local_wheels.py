"""Local packages' wheels, which are built before the rest of the image.

The image then depends on the wheels and not on their folders. A file that a backend leaves out, such as a
manifest that pins this very image, cannot change the digest.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.adapters.process import redact
from builder.errors import RefusedError
from builder.model.building import BuildOptions
from builder.model.plan import LocalWheel, Plan
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build import records
from builder.stages.build.layers import look_up
from builder.stages.build.scheduling import Work, build_local_wheels
from builder.stages.build.variables import with_base_variables
from builder.stages.plan.local_packages import warn_of_new_tag
from builder.stages.plan.scripts.local_needs import read_metadata, requirements, unmet
from builder.stages.plan.scripts.wheels import BadWheel, installed_files
from builder.stages.plan.steps import plan_image


def with_local_wheels(project: Project, target: Target, plan: Plan, options: BuildOptions) -> Plan:
    """The plan with its local packages built. Raises if the lock does not meet their requirements."""
    if not (wheels := _wheels(project, target, plan, plan.local_wheels, options)):
        return plan
    for env in target.lock.all_envs:
        _check(target, env, {step: path for step, path in wheels.items() if step.env == env})
    built = {step: step.built(path.name) for step, path in wheels.items()}
    for step, path in wheels.items():
        # `cache prune` keeps the files that the last build's plan names.
        records.name_blob(project.cache, built[step].key, path)
    return plan.with_steps(built)


def current_plan(project: Project, target: Target) -> Plan:
    """The plan to compare a build with. If a package's folder has changed, its wheel is built to see."""
    with project.cache.in_use():
        return with_local_wheels(project, target, plan_image(target), BuildOptions())


def unbuilt_below(project: Project, plan: Plan, options: BuildOptions) -> set[str]:
    """The names of the steps that the local wheels run on, and that are not yet in the cache."""
    steps = {below for step in plan.local_wheels for below in step.ground}
    return {step.name for step in steps if not records.cached_layers(project.cache, step, options)}


def computed_requirements(project: Project, target: Target) -> dict[tuple[str, str], list[Requirement]]:
    """For `lock`: what the packages that compute their dependencies need, by env and package."""
    plan, markers = (
        plan_image(with_base_variables(project, target)),
        target.platform.markers(target.lock.python),
    )
    steps = [step for step in plan.local_wheels if step.package.computed_at]
    with project.cache.in_use():
        found = {}
        for step, path in _wheels(project, target, plan, steps, BuildOptions()).items():
            with _reading(step):
                found[step.env, step.package.name] = requirements(read_metadata(path), step.extras, markers)
    return found


def _wheels(
    project: Project, target: Target, plan: Plan, steps: list[LocalWheel], options: BuildOptions
) -> dict[LocalWheel, Path]:
    cache = project.cache
    found = {s: path for s in steps if options.use_cache and (path := records.cached_blob(cache, s.key))}
    if not (waiting := [step for step in steps if step not in found]):
        return found
    # These come from the cache even if it is off, since the image's own build makes them again.
    below = [each for step in waiting for each in step.below]
    ready, missing = look_up(cache, below, replace(options, use_cache=True))
    steps_to_run = list(dict.fromkeys([*waiting, *missing]))
    work = Work(project, target, plan, ready, steps_to_run, replace(options, use_cache=False))
    return found | build_local_wheels(work, waiting)


@contextmanager
def _reading(step: LocalWheel) -> Iterator[None]:
    try:
        yield
    except (BadWheel, ValueError) as error:
        cause = f"the wheel of {step.package.name} cannot be installed: {redact(str(error))}"
        raise RefusedError(cause, "Correct the package's metadata.", step.package.origin) from None


def _check(target: Target, env: str, wheels: Mapping[LocalWheel, Path]) -> None:
    lock, found = target.lock, {step: read_metadata(path) for step, path in wheels.items()}
    locked, markers = lock.all_envs[env].versions(), lock.platform.markers(lock.python)
    versions = {str(canonicalize_name(name)): version for name, version in locked.items()}
    for step, metadata in found.items():
        package, name = step.package, canonicalize_name(metadata["Name"])
        if name in versions:
            cause = f"the wheel of this folder is {name}, which the env {env} has from elsewhere too"
            remedy = "State its name under [project] in pyproject.toml, then run imagebuild lock."
            raise RefusedError(cause, remedy, package.origin)
        versions[name] = metadata["Version"]
        if "unknown" in metadata["Version"]:
            log.warning("%s has the version %s, since its build has no .git", name, metadata["Version"])
    for folder in lock.all_envs[env].local:
        for step in (step for step in found if step.package.name == folder.name):
            warn_of_new_tag(step.package, folder, target)
    for step, metadata in found.items():
        package = step.package
        offered = set(map(canonicalize_name, metadata.get_all("Provides-Extra", [])))
        if package.computed_at and (unknown := [extra for extra in step.extras if extra not in offered]):
            raise RefusedError(f"{package.name} has no extra {unknown[0]}", "Correct it.", package.origin)
        with _reading(step), ZipFile(wheels[step]) as wheel:
            installed_files(wheel, lock.prefix(env), lock.site_packages)
            is_excused = partial(lock.all_envs[env].overruled.excuses, package.name)
            lacking = unmet(metadata, step.extras, markers, lock.python, versions, is_excused)
        if lacking:
            remedy = f"Run imagebuild lock {target.name}. If that does not help, "
            remedy += "change python, or add the requirement to pip in the spec, or correct the package."
            raise RefusedError(
                f"the wheel of {package.name} needs {', '.join(lacking)}", remedy, package.origin
            )
