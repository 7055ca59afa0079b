"""Turns uv's account of a failure into an error with a place and a remedy."""

import re
from collections.abc import Iterable

from builder.adapters.process import Finished, redact
from builder.errors import ImagebuildError, InputError, RefusedError, SurroundingsError
from builder.model.dependency import Dependency
from builder.model.sources import PYPI
from builder.stages.lock.conflicts import ConflictError, mentioned
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import PipProblem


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
        if re.search("conflicting URLs|URL dependency|Failed to (read|parse|extract)", output):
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
    return PipConflictError(mentioned(everything, because), because[-1500:], problem)
