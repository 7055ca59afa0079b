"""Asks the base image's own Python about itself, for `lock`."""

import hashlib
import json
from contextlib import closing
from typing import Any

from builder.adapters.routes import choose_route
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import InputError, SurroundingsError
from builder.model.definition import Definition
from builder.model.lock import LockedBase
from builder.model.plan import WORK, BaseImage
from builder.model.platform import Platform
from builder.progress import track
from builder.project import Project
from builder.stages.build.base_layers import base_layers, base_variables
from builder.stages.build.runner import Runners
from builder.stages.plan.configuration import python_variables
from builder.stages.plan.entries import input_entries
from builder.stages.plan.scripts.base_python import MARK
from builder.stages.plan.step_files import scripts
from builder.stages.plan.steps import base_step

_SCRIPT = "base_python.py"


def read_base(project: Project, definition: Definition, platform: Platform, base: LockedBase) -> Any:
    """The description that the script prints. It runs once for each base image."""
    key = hashlib.sha256(repr([base.manifest.sha256, scripts(_SCRIPT)]).encode()).hexdigest()
    if not (found := project.cache.read_record("base-pythons", key)):
        try:
            choose_route(project.settings, platform)
        except SurroundingsError as error:
            cause = f'python = "base" means that lock must run the base image\'s Python, but {error.cause}'
            raise SurroundingsError(cause, error.remedy, definition.origin("python")) from None
        step = base_step(base)
        Fetcher(project.settings, definition, base, platform).fetch(step.locked_files())
        found = _ask(project, definition, platform, step)
        project.cache.write_record("base-pythons", key, found)
    return found


def _ask(project: Project, definition: Definition, platform: Platform, step: BaseImage) -> Any:
    cache, asking = project.cache, f"python -B {WORK}/{_SCRIPT} || python3 -B {WORK}/{_SCRIPT}"
    with cache.scratch() as scratch, closing(Runners(project, platform, scratch, will_load=True)) as runners:
        # An engine keeps the image, so that `build` need not send its layers again.
        opening = runners.for_whole_image().open(base_layers(step, cache), keep=True)
        with opening as container, track("Read the base image's Python"):
            container.put(input_entries(scripts(_SCRIPT), cache.files))
            done = container.run(
                ["env", *python_variables(base_variables(step.image, cache)), "/bin/sh", "-c", asking]
            )
    if MARK not in done.stdout:
        cause = f"the base image has no Python 3.8 or newer on its PATH:\n{done.tail(4)}"
        raise InputError(
            cause, 'Choose another base, or write a version such as "3.11".', definition.origin("python")
        )
    return json.loads(done.stdout.rpartition(MARK)[2].partition("\n")[0])
