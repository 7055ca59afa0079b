"""Runs the steps that are missing, each as soon as its files and the steps below it are there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.adapters.routes import engine_of
from builder.adapters.sources.fetcher import Fetcher
from builder.model.building import BuildOptions
from builder.model.downloads import Downloaded
from builder.model.lock import LockedFile
from builder.model.oci import Layer
from builder.model.plan import BaseImage, LocalWheel, Plan, Step, Wheels
from builder.model.target import Target
from builder.project import Project
from builder.stages.build.disk import require_space
from builder.stages.build.runner import Runners
from builder.stages.build.steps import Build

_WHEELS_AT_ONCE = 4


@dataclass(frozen=True)
class Work:
    project: Project
    target: Target
    plan: Plan
    ready: Mapping[Step, list[Layer]]
    missing: Sequence[Step]
    options: BuildOptions


def build_steps(work: Work, on_layer: Callable[[Layer], None] | None) -> list[Layer]:
    """The image's layers, building the steps that are not ready."""
    plan = work.plan

    def make(step: Step) -> None:
        for layer in build.layers(step):
            if on_layer:
                on_layer(layer)

    # Each step gets a thread, since most of them only wait for others.
    with _building(work, len(plan.steps) + 1) as (build, pool):
        futures: list[Future[Any]] = [pool.submit(make, step) for step in plan.steps]
        if work.options.load and build.python not in work.ready and not _starts_with_download(plan):
            futures.append(pool.submit(lambda: build.runners.send_ahead(build.lowest_layers())))
        _fetch_and_wait(work, build, futures)
        return build.stack(plan.steps)


def build_local_wheels(work: Work, steps: list[LocalWheel]) -> dict[LocalWheel, Path]:
    """Build only these wheels, and the steps that they run on."""
    ground = list(dict.fromkeys(below for step in steps for below in step.ground))
    with _building(work, _WHEELS_AT_ONCE) as (build, pool):
        lower = [pool.submit(build.layers, below) for below in ground]
        wheels = {step: pool.submit(build.wheel_from, step) for step in steps}
        _fetch_and_wait(work, build, [*lower, *wheels.values()])
        return {step: future.result() for step, future in wheels.items()}


def _starts_with_download(plan: Plan) -> bool:
    return isinstance(next(step for step in plan.steps if not isinstance(step, BaseImage)), Downloaded)


@contextmanager
def _building(work: Work, threads: int) -> Iterator[tuple[Build, ThreadPoolExecutor]]:
    project, options = work.project, work.options
    require_space(project.cache, engine_of(project.settings) if options.load else None, work.missing)
    with project.cache.scratch() as scratch:
        runners = Runners(project, work.plan.platform, scratch, will_load=options.load)
        build = Build(work.plan, work.ready, work.missing, runners, project.cache, scratch, options)
        with ThreadPoolExecutor(threads) as pool:
            try:
                yield build, pool
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                build.stop()


def _fetch_and_wait(work: Work, build: Build, futures: list[Future[Any]]) -> None:
    """Wheels and downloads are fetched last, so that the system and Python are installed meanwhile."""
    cache, target = work.project.cache, work.target
    fetcher = Fetcher.of(work.project.settings, target.definition, target.lock)
    late: list[Step] = [step for step in work.missing if isinstance(step, Wheels | Downloaded)]
    first = [step for step in work.missing if step not in late]
    # Offline nothing is gained, and one error should name every file that is missing.
    for steps in [first + late] if work.options.offline else [first, late]:
        files: dict[str, LockedFile] = {file.sha256: file for step in steps for file in step.locked_files()}
        # Hash the inputs again: the cache's quick test by modification time can miss damage.
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(cache.files.verify, files))
        fetcher.fetch(list(files.values()), offline=work.options.offline)
        build.has_files_of(steps)
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
