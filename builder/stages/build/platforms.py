"""Which of the chosen platforms this machine can run."""

import sys
import time

from builder.adapters.routes import choose_route, engine_of
from builder.errors import SurroundingsError
from builder.model.building import EngineChoice
from builder.model.definition import Definition
from builder.model.platform import Platform
from builder.progress import log
from builder.project import Project, Selection


def runnable(project: Project, selection: Selection, *, will_load: bool) -> list[tuple[Definition, Platform]]:
    chosen = project.select(selection)
    needs_engine = will_load or sys.platform != "linux" or project.settings.engine == EngineChoice.DOCKER
    engine = engine_of(project.settings) if needs_engine else None
    native = engine.platform if engine else Platform.of_machine()
    asked = {platform for _, platform in chosen}
    # The emulation test takes a second. Reuse a recent failure, unless that would leave nothing to build.
    may_leave_out = not selection.platforms and native in asked
    foreign = set()
    for platform in sorted(asked - {native}):
        key = f"{engine.version if engine else project.settings.engine}-{native.arch}-{platform.arch}"
        if may_leave_out and time.time() < (project.cache.read_record("not-emulated", key) or 0):
            foreign.add(platform)
        elif error := _refusal(project, platform, key):
            if selection.platforms or len(asked) == 1:
                raise error
            foreign.add(platform)
    for definition, platform in chosen:
        if platform in foreign:
            runner = "the engine" if engine else "this machine"
            log.warning("left out %s (%s): %s cannot run that platform", definition.name, platform, runner)
    return [(definition, platform) for definition, platform in chosen if platform not in foreign]


def _refusal(project: Project, platform: Platform, key: str) -> SurroundingsError | None:
    try:
        choose_route(project.settings, platform)
    except SurroundingsError as error:
        project.cache.write_record("not-emulated", key, time.time() + 600)
        return error
    project.cache.write_record("not-emulated", key, 0)
    return None
