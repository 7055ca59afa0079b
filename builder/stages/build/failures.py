"""The error for a step whose command failed."""

from builder.adapters.process import Finished
from builder.errors import ImagebuildError, RefusedError, SurroundingsError
from builder.model.plan import LocalWheel, Script, Sdist, Step
from builder.stages.plan.scripts.build_local import UNLOCKED


def failure(step: Step, done: Finished) -> ImagebuildError:
    output = f"exited with {done.code}" + (f":\n{done.tail(20)}" if done.tail() else "")
    if "No space left on device" in done.stdout:
        return SurroundingsError(f"the engine's disk is full: {step.name} {output}", "Free some disk space.")
    if isinstance(step, Script) and step.written_at:
        remedy = "Correct the command. It runs as root, under bash -euo pipefail, with no network."
        return RefusedError(f"{step.written_at}: this [[run]] command {output}", remedy)
    if isinstance(step, LocalWheel):
        remedy = (
            "The build has no network, no .git, and only the package's folder without what .dockerignore "
            "lists; link to any other file that it reads. List its tools in [build-system] requires and "
            "its headers in `apt`, then run imagebuild lock."
        )
        if done.code == UNLOCKED:
            output = f"cannot start:\n{done.tail(1)}"
            remedy = "Add it to requires under [build-system] in pyproject.toml, then run imagebuild lock."
        return RefusedError(f"the build of {step.package.name} {output}", remedy, step.package.origin)
    if isinstance(step, Sdist):
        remedy = "Add the headers it needs to `apt`, take it from `conda`, or choose a version with a wheel."
        return RefusedError(f"the build of {step.command[-1]} {output}", remedy)
    return RefusedError(f"the step {step.name} {output}", "Run again with -v for its whole output.")
