"""Turns uv's account of a failure into an error with a place and a remedy."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from builder.adapters.process import Finished, redact
from builder.errors import ImagebuildError, InputError, RefusedError, SurroundingsError
from builder.model.dependency import Dependency
from builder.model.sources import PYPI
from builder.stages.lock.conflicts import ConflictError, mentioned
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import PipProblem

_NAMED = re.compile(r"(?:versions? of|depends? on|require) ([A-Za-z0-9](?:[\w.-]*\w)?)")


class PipConflictError(ConflictError):
    def __init__(self, dependencies: Iterable[Dependency], explanation: str, problem: PipProblem) -> None:
        super().__init__(dependencies, explanation)
        self.problem = problem


def explain(job: LockJob, problem: PipProblem, done: Finished) -> ImagebuildError:
    output = re.sub(r"(?m)^\s*(warning: .*|(error|cause): |[×╰─▶├│]+ ?)", "", done.stderr)
    output = re.sub(r" @ file://\S+\.(whl|tar\.gz|zip)", "", redact(output)).strip()
    if "No solution found" not in output:
        origin = next((dependency.origin for dependency in mentioned(problem.requirements, output)), None)
        if failed := re.search(r"Failed to (?:download and )?build `([^`]+)`", output):
            cause = f"{failed[1]} has no wheel for the image, and its sdist does not build:\n{done.tail(16)}"
            name = re.split(r"[^\w.-]", failed[1])[0]
            remedy = (
                f"Ask for a version that has a wheel, or take it from conda. With a table [sdists.{name}], "
                "it is built only in the image, and with isolated = false there, it sees the env's torch."
            )
            return RefusedError(cause, remedy, origin)
        if re.search("conflicting URLs|URL dependency|Failed to (read|parse|extract|unzip)", output):
            return RefusedError(
                f"uv cannot use a package:\n{output[-1500:]}", "Ask for another version.", origin
            )
        return SurroundingsError(f"uv failed:\n{done.tail()}", "Try again with -v.")
    for dependency in mentioned(problem.requirements, output):
        source = problem.claims.get(dependency.name) or job.source_of(dependency.name)
        if dependency.name not in problem.fixed and not job.page(source, dependency.name):
            remedy = "Check the spelling, and which index imagebuild doctor shows."
            if source != PYPI:
                remedy = "Check the spelling. That name is taken from no other source."
            return InputError(f"{source} has no package {dependency.name}", remedy, dependency.origin)
    owned = [each.dependency for each in problem.installed]
    because = output.partition("\n")[2].partition("\n\nhint:")[0]
    because = "\n".join(map(str.strip, because.strip().splitlines()))
    everything = [*owned, *problem.limits, *problem.rules.overrides, *problem.requirements]
    culprits = [*_unbuildable(job, problem, because), *mentioned(everything, because)]
    return PipConflictError(culprits, "\n".join([because[-1500:], *_sole_sources(job, because)]), problem)


def _unbuildable(job: LockJob, problem: PipProblem, because: str) -> list[Dependency]:
    """The tables of `[sdists]` whose package has a release with no sdist in the conflict."""
    if "no source distribution" not in because:
        return []
    remedy = "A package in [sdists] is never taken as a wheel. Name its source in pip, or remove its table."
    tables = [Dependency(name, job.definition.builds[name].origin) for name in sorted(problem.from_source)]
    return [Dependency(f"[sdists.{each.name}]", each.reason, remedy) for each in mentioned(tables, because)]


def _sole_sources(job: LockJob, because: str) -> list[str]:
    """pip would mix a flat source with the index, so its users do not expect that one hides the other."""
    flat = {source.name: source for source in job.sources.indexes.values() if source.flat}
    return [
        f"{name} comes only from the source {source.name} ({source.origin})."
        for name in dict.fromkeys(map(canonicalize_name, _NAMED.findall(because)) if flat else ())
        if (source := flat.get(job.source_of(name)))
    ]
