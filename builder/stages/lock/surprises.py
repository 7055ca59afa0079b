"""Tells the user what a solved env has that its spec would not lead them to expect."""

from contextlib import suppress
from dataclasses import replace

from builder.errors import InputError, RefusedError
from builder.formats.requirements import can_hold
from builder.model.dependency import Dependency
from builder.model.layout import MAIN
from builder.model.lock import LockedEnv, PipPackage
from builder.model.sources import is_direct
from builder.progress import log
from builder.stages.lock.conda.disagreements import disagreements
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.cuda import report_move
from builder.stages.lock.env_problem import EnvProblem
from builder.stages.lock.env_solver import EnvSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import PipProblem
from builder.stages.lock.pip.resolvers import resolve_with_uv
from builder.stages.lock.pip.solver import PipSolver
from builder.stages.lock.ray import report_avoided


def report_surprises(envs: EnvSolver, name: str, problem: EnvProblem, env: LockedEnv) -> None:
    """Note that an env is solved, and log whatever its spec would not lead the user to expect."""
    envs.solved[name] = problem
    python = envs.python(env.conda)
    pip = envs.pip(python)
    _report_overruling(envs, problem, env)
    _report_unused_rules(envs, problem, env)
    _report_excluded(envs, problem, env)
    if name == MAIN and (contemporary := envs.contemporary(problem, python)):
        contemporary.report(env)
    for package, limit in envs.broken_constraints(problem, env):
        log.warning(
            "conda's %s %s cannot meet %s, so that is taken to mean the pip package of this name, "
            "which the env does not have",
            *(package.name, package.version, limit),
        )
    for each in disagreements(envs.job, env.conda):
        log.warning("%s, so verify will fail; ask for another version of one of them", each)
    new = dict(env.versions().items() - problem.old.versions().items() - problem.main.versions().items())
    report_avoided(problem.rows, new, pip.releases)
    report_move(name, problem.old, env, envs.job.platform)
    limited = {d.name for d in problem.binding(envs.job.platform, python) if d.requirement.specifier}
    free = [p for p in env.pip if p.name in new and p.name not in limited and not is_direct(p.source)]
    # An old Ray needs packages of its own age, so measure a pin's age from Ray's release.
    ray_date = next((file.uploaded for file in pip.releases.files("ray", env.versions()["ray"])), None)
    for pin in free:
        newest = pip.years_behind(pin.name, pin.version, pin.source, ray_date)
        # torch names the exact NVIDIA wheels that it was built with, however old they are.
        if newest and not pin.name.startswith(("nvidia-", "cuda-")):
            users = ", ".join(other.name for other in env.pip if pin.name in other.needs) or "the spec"
            log.warning(
                "the solver went back years to %s %s (the newest is %s; needed by %s); "
                "if a pin forced that, loosen it, or set a lower bound in constraints",
                *(pin.name, pin.version, newest, users),
            )


def _report_overruling(envs: EnvSolver, problem: EnvProblem, env: LockedEnv) -> None:
    versions, python = env.versions(), envs.python(env.conda)
    for name, version in env.removed.items():
        outcome = f"is replaced by {versions[name]}" if name in versions else "is removed"
        log.warning("the base image's %s %s %s, as the spec asks", name, version, outcome)
    rules = problem.rules.on(envs.job.platform, python)
    for each in envs.applicable(problem.pip, python):
        if each.name in rules.exclude:
            log.warning("%s is not installed, because exclude names it (%s)", each, rules.origins["exclude"])
        elif rules.replaces(each) and each.name in versions and not each.admits(versions[each.name]):
            log.warning("%s gives way to an override, and is locked at %s", each, versions[each.name])
    pins = {pin.name: pin for pin in env.pip}
    rays = pins.keys() & pins["ray"].needs if "ray" in pins else ()
    for each in (each for each in rules.overrides if each.name in rays):
        # Ray is each env's first requirement.
        if _is_refused(envs.job, envs.pip(python), problem.pip[0], pins["ray"], pins[each.name]):
            message = "%s: Ray's own requirements rule out %s %s. Run imagebuild verify to see if it works."
            log.warning(message, each.reason, each.name, versions[each.name])


def _is_refused(job: LockJob, pip: PipSolver, asked: Dependency, *pins: PipPackage) -> bool:
    """Whether these pins conflict when nothing is overruled."""
    limits = [Dependency(f"{pin.name}=={pin.version}", "a trial") for pin in pins]
    direct = {pin.name: pin for pin in pins if is_direct(pin.source)}
    try:
        resolve_with_uv(job, PipProblem(pip.releases, [asked], limits, direct=direct))
    except (InputError, RefusedError) as error:
        return isinstance(error, ConflictError)
    return False


def _report_unused_rules(envs: EnvSolver, problem: EnvProblem, env: LockedEnv) -> None:
    """A rule with no effect is often a misspelt name."""
    rules, versions = problem.rules, env.versions()
    for each in rules.overrides:
        if each.origin and not can_hold(str(each.requirement.marker or ""), each.origin):
            message = "%s: this override's marker holds in no image. To leave %s out, name it in exclude."
            log.warning(message, each.reason, each.name)
        elif each.name not in versions and each.applies(envs.job.platform, envs.python(env.conda)):
            log.warning("%s: nothing needs %s, and an override installs nothing", each.reason, each.name)
    for name in sorted(set(rules.pre) - {"*", *versions}):
        log.warning("%s: nothing needs %s, and pre installs nothing", rules.origins["pre"], name)


def _report_excluded(envs: EnvSolver, problem: EnvProblem, env: LockedEnv) -> None:
    """Only a solve that lets a package in, without its own requirements, tells who asks for it."""
    rules = problem.rules
    for name in sorted(set(rules.exclude) - env.removed.keys()):
        lifted = replace(rules, exclude=set(rules.exclude) - {name}, no_deps={*rules.no_deps, name})
        # It can fail only if something does ask for the package.
        with suppress(InputError, RefusedError):
            found = envs.trial(replace(problem, rules=lifted), env)
            if name not in found.versions:
                message = "%s: no pip package asks for %s, so excluding it has no effect"
                log.warning(message, rules.origins["exclude"], name)
            elif name in found.needs.get("ray", ()):
                message = "%s: Ray itself requires %s. Run imagebuild verify to see if it works without."
                log.warning(message, rules.origins["exclude"], name)
