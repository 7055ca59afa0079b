"""Keeps the extras that packages ask of an overridden package. uv's overrides would drop them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from builder.model.dependency import Dependency
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import Overruling, PipProblem, Resolution
from builder.stages.lock.pip.resolvers import extras_in_conflict, resolve, resolve_with_uv


def resolve_keeping_extras(job: LockJob, problem: PipProblem) -> Resolution:
    """An extra may bring in a package that asks for another, so this repeats until nothing is new."""
    overridden = problem.rules.overridden.difference(problem.rules.no_deps)
    kept: set[tuple[str, str]] = set()
    while True:
        found = resolve(job, replace(problem, kept_extras=kept))
        users = sorted(
            name for name in found.versions if overridden & (found.needs.get(name, set()) - {name})
        )
        asked = _asked_by(job, problem, found, users) if users else ()
        if not (more := {(name, extra) for name, extra in asked if name in overridden} - kept):
            return found
        kept |= more


def _asked_by(
    job: LockJob, problem: PipProblem, found: Resolution, users: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Solve `users` alone and with no overrides, which shows the extras that they ask for."""
    wanted = problem.rules.overridden - set(users)
    others = {*found.versions, *problem.rules.exclude} - wanted - set(users)
    lines = [f"{name}[{','.join(sorted(found.extras[name]))}]=={found.versions[name]}" for name in users]
    trial = replace(
        problem,
        requirements=[Dependency(line, "a trial") for line in lines],
        limits=(),
        prefer=found.versions,
        rules=Overruling(exclude=others, no_deps=wanted, pre={"*"}),
        described={release: needs for release, needs in problem.described.items() if release[0] in users},
    )
    try:
        extras = resolve_with_uv(job, trial).extras
    except ConflictError:
        # They disagree, or no release meets what one of them asks for. The override may be there for that.
        if half := len(users) // 2:
            yield from _asked_by(job, problem, found, users[:half])
            yield from _asked_by(job, problem, found, users[half:])
        else:
            yield from extras_in_conflict(job, trial)
    else:
        yield from ((name, extra) for name, listed in extras.items() for extra in listed)
