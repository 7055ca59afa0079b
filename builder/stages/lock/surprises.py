"""Tells the user what a solved env has that its spec would not lead them to expect."""

from builder.model.layout import MAIN
from builder.model.lock import LockedEnv
from builder.model.sources import is_direct
from builder.progress import log
from builder.stages.lock.conda.disagreements import disagreements
from builder.stages.lock.cuda import report_move
from builder.stages.lock.env_problem import EnvProblem
from builder.stages.lock.env_solver import EnvSolver
from builder.stages.lock.ray import report_avoided


def report_surprises(envs: EnvSolver, name: str, problem: EnvProblem, env: LockedEnv) -> None:
    """Note that an env is solved, and log whatever its spec would not lead the user to expect."""
    envs.solved[name] = problem
    python = envs.python(env.conda)
    pip = envs.pip(python)
    _report_overruling(problem, env)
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
    limited = {d.name for d in problem.binding if d.requirement.specifier}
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


def _report_overruling(problem: EnvProblem, env: LockedEnv) -> None:
    versions = env.versions()
    for name, version in env.removed.items():
        outcome = f"is replaced by {versions[name]}" if name in versions else "is removed"
        log.warning("the base image's %s %s %s, as the spec asks", name, version, outcome)
    for each in (
        each for each in problem.rules.overrides if each.name not in versions and not each.requirement.marker
    ):
        log.warning("%s: nothing needs %s, and an override installs nothing", each.reason, each.name)
