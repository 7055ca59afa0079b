"""The error for a step whose command failed."""

import re

from builder.adapters.process import Finished
from builder.errors import ImagebuildError, RefusedError, SurroundingsError
from builder.model.plan import Commands, LocalWheel, Sdist, Step, UserCommand
from builder.stages.plan.scripts.build_source import NEEDS_TOOLS, UNLOCKED

_MISSING_MODULE = re.compile(r"No module named '(\w+)")


def command_failure(step: Commands, command: UserCommand, done: Finished) -> ImagebuildError:
    remedy = "Correct the command. It runs under bash -euo pipefail"
    remedy += (
        "."
        if step.network
        else ", with no network: take what it needs with [[download]], or set network = true."
    )
    return _full_disk(step, done) or RefusedError(
        f"{command.written_at}: this [[run]] command {_output(done)}", remedy
    )


def failure(step: Step, done: Finished) -> ImagebuildError:
    output = _output(done)
    if error := _full_disk(step, done):
        return error
    if isinstance(step, Sdist) and done.code == NEEDS_TOOLS:
        cause = f"this build makes a wheel that cannot load without its apt packages:\n{done.tail(6)}"
        return RefusedError(
            cause, "Add the packages with those libraries to apt in [packages].", step.written_at
        )
    if isinstance(step, LocalWheel):
        remedy = _for_missing_module(step, step.package.name, done) or (
            "The build has no network, no .git, and only the package's folder without what .dockerignore "
            "lists; link to any other file that it reads. List its tools in [build-system] requires and "
            "its headers in `apt`, then run imagebuild lock."
        )
        if done.code == UNLOCKED:
            output = f"cannot start:\n{done.tail(1)}"
            remedy = "Add it to requires under [build-system] in pyproject.toml, then run imagebuild lock."
        return RefusedError(f"the build of {step.package.name} {output}", remedy, step.package.origin)
    if isinstance(step, Sdist):
        name = step.filename.rpartition("-")[0].replace("_", "-").lower()
        remedy = _for_missing_module(step, name, done) or (
            f"The build has no network. Add the tools and headers that it needs to `apt` or `conda` in "
            f"[sdists.{name}], take it from conda, or choose a version with a wheel."
        )
        return RefusedError(f"the build of {step.filename} {output}", remedy, step.written_at)
    return RefusedError(f"the step {step.name} {output}", "Run again with -v for its whole output.")


def _for_missing_module(step: Sdist, name: str, done: Finished) -> str | None:
    if not (found := _MISSING_MODULE.search(done.tail(20))):
        return None
    if found[1] == "torch":
        return f"Have torch in the env, and set isolated = false in [sdists.{name}] to build against it."
    places = "[build-system] or " * isinstance(step, LocalWheel) + f"[sdists.{name}]"
    return f"Add the package that has {found[1]} to requires in {places}, then run imagebuild lock."


def _output(done: Finished) -> str:
    return f"exited with {done.code}" + (f":\n{done.tail(20)}" if done.tail() else "")


def _full_disk(step: Step, done: Finished) -> SurroundingsError | None:
    if "No space left on device" not in done.stdout:
        return None
    return SurroundingsError(f"the disk is full: {step.name} {_output(done)}", "Free some disk space.")
