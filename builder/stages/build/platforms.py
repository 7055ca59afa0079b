"""Which of the chosen platforms the engine can run."""

import time

from builder.adapters.engine import Engine, connect
from builder.errors import SurroundingsError
from builder.model.definition import Definition
from builder.model.platform import Platform
from builder.progress import log
from builder.project import Project, Selection


def runnable(project: Project, selection: Selection) -> list[tuple[Definition, Platform]]:
    chosen = project.select(selection)
    engine = connect()
    # The emulation test takes a second. Reuse a recent failure, unless that would leave nothing to build.
    asked = {platform for _, platform in chosen}
    may_reuse = not selection.platforms and engine.platform in asked
    foreign = {
        platform for platform in asked if not _can_run(project, engine, platform, reuse_failure=may_reuse)
    }
    chosen_here = [(definition, platform) for definition, platform in chosen if platform not in foreign]
    if foreign and (selection.platforms or not chosen_here):
        raise SurroundingsError(
            f"the engine runs {engine.platform} and cannot emulate {min(foreign)}",
            "Use an engine of that architecture, or install QEMU emulation (Debian's qemu-user-static).",
        )
    for definition, platform in chosen:
        if platform in foreign:
            log.warning("left out %s (%s): the engine cannot run that platform", definition.name, platform)
    return chosen_here


def require_runnable(platform: Platform) -> None:
    if not connect().can_run(platform):
        remedy = "Use an engine of that architecture, or install QEMU emulation."
        raise SurroundingsError(f"the engine cannot run {platform}", remedy)


def _can_run(project: Project, engine: Engine, platform: Platform, *, reuse_failure: bool) -> bool:
    key = f"{engine.version}-{engine.platform.arch}-{platform.arch}"
    if reuse_failure and time.time() < (project.cache.read_record("not-emulated", key) or 0):
        return False
    answer = engine.can_run(platform)
    project.cache.write_record("not-emulated", key, 0 if answer else time.time() + 600)
    return answer
