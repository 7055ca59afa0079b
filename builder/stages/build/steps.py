"""Running a plan's steps, each as soon as those below it are done."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from builder.adapters.archive import Content, Entry, Slice, arranged, folder
from builder.adapters.cache import Cache
from builder.adapters.engine import Engine
from builder.model import layering
from builder.model.building import BuildOptions
from builder.model.downloads import Downloaded
from builder.model.layout import CONDA_PREFIX, MAIN_PREFIX
from builder.model.oci import Layer
from builder.model.plan import (
    SEAL_VERSION,
    WORK,
    App,
    BaseImage,
    Bootstrap,
    Commands,
    Conda,
    LocalWheel,
    Plan,
    Script,
    Sdist,
    Step,
    Wheel,
    Wheels,
)
from builder.model.wording import counted
from builder.once import Once
from builder.progress import log, track
from builder.stages.build import records
from builder.stages.build.app_layer import app_entries
from builder.stages.build.base_layers import base_layers
from builder.stages.build.bytecode_image import compiler_entries, loaded_by_python
from builder.stages.build.commands import run_commands
from builder.stages.build.conda_layers import split_by_package
from builder.stages.build.container import BuildContainer
from builder.stages.build.download_layers import download_layers
from builder.stages.build.failures import failure
from builder.stages.build.load import assemble
from builder.stages.build.runner import Runner
from builder.stages.build.seal import Sealer
from builder.stages.build.wheel_layers import compile_wheels, reading, wheel_entries
from builder.stages.plan.entries import bootstrap_entries, input_entries

_WHEELS_AT_ONCE = 4


def build_steps(
    plan: Plan, ready: Mapping[Step, list[Layer]], engine: Engine, cache: Cache, options: BuildOptions
) -> list[Layer]:
    """The image's layers, building the steps that are not `ready`."""
    # Each step gets a thread, since most of them only wait for others.
    with _building(plan, ready, engine, cache, options, len(plan.steps) + 1) as (build, pool):
        futures: list[Future[Any]] = [pool.submit(build.layers, step) for step in plan.steps]
        if options.load and build.python not in ready and not _starts_with_download(plan):
            # The engine unpacks on one core, so send it the lowest layers while the rest are sealed.
            futures.append(pool.submit(build.lowest_image))
        _wait_for(futures)
        return build.stack(plan.steps)


def build_local_wheels(
    plan: Plan,
    steps: list[LocalWheel],
    ready: Mapping[Step, list[Layer]],
    engine: Engine,
    cache: Cache,
    options: BuildOptions,
) -> dict[LocalWheel, Path]:
    """Build only these wheels, and the steps that they run on."""
    with _building(plan, ready, engine, cache, options, _WHEELS_AT_ONCE) as (build, pool):
        lower = [
            pool.submit(build.layers, below) for below in dict.fromkeys(b for s in steps for b in s.ground)
        ]
        wheels = {step: pool.submit(build.wheel_from, step) for step in steps}
        _wait_for([*lower, *wheels.values()])
        return {step: future.result() for step, future in wheels.items()}


def _starts_with_download(plan: Plan) -> bool:
    return isinstance(next(step for step in plan.steps if not isinstance(step, BaseImage)), Downloaded)


def _wait_for(futures: list[Future[Any]]) -> None:
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()


@contextmanager
def _building(
    plan: Plan,
    ready: Mapping[Step, list[Layer]],
    engine: Engine,
    cache: Cache,
    options: BuildOptions,
    threads: int,
) -> Iterator[tuple["_Build", ThreadPoolExecutor]]:
    with cache.scratch() as scratch:
        runner = Runner(engine, cache.blobs, plan.platform, scratch)
        build = _Build(plan, ready, runner, cache, scratch, options)
        with ThreadPoolExecutor(threads) as pool:
            try:
                yield build, pool
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                build.sealer.stop()
                runner.close()


def bytecode_key(step: Wheels, wheel: Wheel) -> str:
    source = wheel.source.key if isinstance(wheel.source, Sdist) else wheel.source.sha256
    parts = (SEAL_VERSION, source, step.python.sha256, step.inputs["bytecode.py"], step.inputs["wheels.py"])
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


class _Build:
    def __init__(
        self,
        plan: Plan,
        ready: Mapping[Step, list[Layer]],
        runner: Runner,
        cache: Cache,
        scratch: Path,
        options: BuildOptions,
    ) -> None:
        self.plan, self.ready, self.runner, self.cache = plan, ready, runner, cache
        self.scratch, self.options = scratch, options
        self.python = plan.layers[layering.PYTHON.name]
        self.sealer = Sealer(cache.blobs, scratch, options.compression)
        self._once = Once()

    def layers(self, step: Step) -> list[Layer]:
        return self.ready.get(step) or self._once(step, lambda: self._build(step))

    def stack(self, steps: Iterable[Step]) -> list[Layer]:
        """The steps' layers in the image's order, so that the engine can reuse what it has."""
        order = {name: position for position, name in enumerate(self.plan.layers)}
        layers = [layer for step in steps for layer in self.layers(step)]
        return sorted(layers, key=lambda layer: order.get(layer.name, len(order)))

    def lowest_image(self) -> str:
        """Load the image's layers up to and including Python's, without downloads, and return the tag."""
        lowest = list(self.plan.layers.values())[: list(self.plan.layers).index(layering.PYTHON.name) + 1]
        lowest = [step for step in lowest if not isinstance(step, Downloaded)]
        layers = self.stack(dict.fromkeys(lowest))[: len(lowest)]
        return self.runner.keep(assemble(self.plan.platform, layers, {}).id, layers)

    def _build(self, step: Step) -> list[Layer]:
        match step:
            case Bootstrap():
                with track("Unpack Debian's essentials"):
                    layers = [self._seal(step, bootstrap_entries(step, self.cache.files, self.scratch))]
            case BaseImage():
                layers = base_layers(step, self.cache)
            case Downloaded():
                layers = download_layers(step, self.cache, self.stack(step.below), self.sealer, self.scratch)
            case Commands():
                layers = [self._commands(step)]
            case Script():
                layers = [self._script(step)]
            case Conda():
                layers = self._conda(step)
            case Wheels():
                layers = [self._wheels(step)]
            case App():
                layers = [self._seal(step, app_entries(step, self.cache, self.stack(step.below)))]
            case _:
                layers = [self._seal(step, input_entries(step.files, self.cache.files))]
        records.remember_layers(self.cache, layers, self.options.compression)
        return layers

    def _seal(self, step: Step, entries: Iterable[Entry], name: str | None = None) -> Layer:
        with self.sealer.turn:
            return self.sealer.seal(name or step.name, step, [*entries, *_folder_entries(step)])

    def _script(self, step: Script) -> Layer:
        with self._container(step) as container, track(f"Build {step.name}"):
            # The system layer replaces the bootstrap that it ran on, so every file counts as changed.
            before = {} if isinstance(step.below[0], Bootstrap) else container.listing()
            self._run(container, step, step.workdir)
            changes = container.changes(before)
        return self._seal(step, changes)

    def _commands(self, step: Commands) -> Layer:
        with self._container(step) as container, track(f"Build {step.name}"):
            container.put(arranged(input_entries(step.files, self.cache.files)))
            changes = run_commands(container, step)
        return self._seal(step, changes)

    def _prefixes(self) -> tuple[list[Entry], set[str]]:
        """Install the conda packages once. Return every file, and the paths that Python loads at start."""

        def install() -> tuple[list[Entry], set[str]]:
            with self._container(self.python, "/opt") as container, track("Install conda packages"):
                self._run(container, self.python)
                return container.take(CONDA_PREFIX[1:], MAIN_PREFIX[1:]), loaded_by_python(container)

        return self._once("prefixes", install)

    def _conda(self, step: Conda) -> list[Layer]:
        entries, _ = self._prefixes()
        with track("Seal conda packages"):
            split = split_by_package(step, entries)
            names = [name for name, producer in self.plan.layers.items() if producer is step]
            return [self._seal(step, split[name], name) for name in names]

    def _wheels(self, step: Wheels) -> Layer:
        compiled = self._once("bytecode", self._bytecode)
        paths = [self._wheel_file(wheel) for wheel in step.wheels]
        with self.sealer.turn, ExitStack() as open_files:
            entries = _folder_entries(step)
            for wheel, path in zip(step.wheels, paths, strict=True):
                with reading(wheel.source.name):
                    archive = open_files.enter_context(ZipFile(path))
                    entries += wheel_entries(
                        archive,
                        compiled[path],
                        wheel.prefixes,
                        step.python.version,
                        step.site_packages,
                        step.left_out,
                        self.scratch,
                    )
            size = sum(path.stat().st_size for path in (*paths, *(compiled[path] for path in paths)))
            with reading(step.name), _tracked_if_long(f"Seal {step.name}", size) as advance:
                return self.sealer.seal(step.name, step, entries, advance)

    def _bytecode(self) -> dict[Path, Path]:
        """Map each wheel to its bytecode. All steps' wheels are compiled together to keep every core busy."""
        steps = [s for s in self.plan.steps if isinstance(s, Wheels) and s not in self.ready]
        found: dict[Path, Path] = {}
        missing: dict[Path, tuple[str, str]] = {}
        for step, wheel in [(each, wheel) for each in steps for wheel in each.wheels]:
            path, key = self._wheel_file(wheel), bytecode_key(step, wheel)
            if self.options.use_cache and (cached := records.cached_blob(self.cache, key)):
                found[path] = cached
            else:
                missing[path] = (wheel.source.name, key)
        if missing:
            title = f"Compile bytecode of {counted(len(missing), 'wheel')}"
            with self.runner.open(self._compiler_image()) as container, track(title):
                results = compile_wheels(
                    container, self.plan.prefix, {path: name for path, (name, _) in missing.items()}
                )
                found |= {path: self._cache_blob(missing[path][1], parts) for path, parts in results.items()}
        return found

    def _compiler_image(self) -> str:
        conda = self.python
        if kept := self.runner.kept(conda.key):
            return kept
        if conda in self.ready or not isinstance(conda, Conda):
            return self.lowest_image()
        layer = self._seal(conda, compiler_entries(*self._prefixes()), "the compiler")
        return self.runner.keep(conda.key, [*self.stack(conda.below), layer])

    def _wheel_file(self, wheel: Wheel) -> Path:
        if isinstance(source := wheel.source, LocalWheel) and source.sha256:
            return self.cache.blobs.path(source.sha256)
        if isinstance(source, Sdist):
            return self._once(source, lambda: self.wheel_from(source))
        return self.cache.files.path(source.sha256)

    def wheel_from(self, step: Sdist) -> Path:
        if self.options.use_cache and (cached := records.cached_blob(self.cache, step.key)):
            return cached
        source = step.package.name if isinstance(step, LocalWheel) else step.filename
        seen = {
            each.name: self._wheel_file(Wheel(each, ())) for each in step.below if isinstance(each, Sdist)
        }
        with self._container(step) as container, track(f"Build a wheel from {source}"):
            container.put(
                arranged(Entry(f"sees/{name}.whl", Slice.whole(path)) for name, path in seen.items())
            )
            self._run(container, step)
            built = [
                entry.content for entry in container.take(f"{WORK[1:]}/built") if entry.path.endswith(".whl")
            ]
            return self._cache_blob(step.key, built)

    def _cache_blob(self, key: str, parts: list[Content]) -> Path:
        path = self.scratch / key
        with path.open("wb") as file:
            file.writelines(chunk for part in parts for chunk in part.chunks())
        return records.remember_blob(self.cache, key, path)

    def _run(self, container: BuildContainer, step: Step, workdir: str = "/") -> None:
        container.put(arranged(input_entries(step.files, self.cache.files)))
        done = container.run(step.command, workdir)
        log.debug("%s", done.stdout.rstrip())
        if done.code:
            raise failure(step, done)

    def _container(self, step: Step, *volumes: str) -> AbstractContextManager[BuildContainer]:
        layers = self.stack(step.ground)
        if isinstance(step, LocalWheel):
            # Every edit of the package needs this image again.
            return self.runner.open(self.runner.keep(assemble(self.plan.platform, layers, {}).id, layers))
        network = isinstance(step, Commands) and step.network
        return self.runner.open(self.runner.image_of(layers), *volumes, network=network)


def _folder_entries(step: Step) -> list[Entry]:
    return [folder(path[1:], *attributes) for path, attributes in step.folders.items()]


@contextmanager
def _tracked_if_long(title: str, size: int) -> Iterator[Callable[[int], None] | None]:
    if size < 30_000_000:
        yield None
        return
    with track(title, size) as progress:
        yield progress.advance
