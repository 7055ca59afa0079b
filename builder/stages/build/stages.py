"""Running a plan's stages, each as soon as those below it are done."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from builder.adapters.archive import Content, Entry, arranged
from builder.adapters.cache import Cache
from builder.adapters.engine import Engine
from builder.adapters.process import Finished
from builder.errors import ImagebuildError, RefusedError, SurroundingsError
from builder.model import layering
from builder.model.building import BuildOptions
from builder.model.layout import CONDA_PREFIX, MAIN_PREFIX
from builder.model.oci import Layer
from builder.model.plan import (
    WORK,
    App,
    BaseImage,
    Bootstrap,
    Conda,
    Plan,
    Script,
    Sdist,
    Stage,
    Wheel,
    Wheels,
)
from builder.once import Once
from builder.progress import counted, log, step
from builder.stages.build import records
from builder.stages.build.app import app_entries
from builder.stages.build.base import base_layers
from builder.stages.build.compiler import compiler_entries, loaded_by_python
from builder.stages.build.conda import split_by_package
from builder.stages.build.load import assemble
from builder.stages.build.seal import Sealer
from builder.stages.build.wheels import compile_wheels, reading, wheel_entries
from builder.stages.build.workshop import Workshop
from builder.stages.build.workshops import Workshops
from builder.stages.render.inputs import bootstrap_entries, input_entries


def build_stages(
    plan: Plan, ready: Mapping[Stage, list[Layer]], engine: Engine, cache: Cache, options: BuildOptions
) -> list[Layer]:
    """The image's layers, building the stages that are not `ready`."""
    with cache.scratch() as scratch:
        shops = Workshops(engine, cache.blobs, plan.platform, scratch)
        build = _Build(plan, ready, shops, cache, scratch, options)
        # A thread for each stage, since most of them only wait for others.
        with ThreadPoolExecutor(len(plan.stages) + 1) as pool:
            try:
                futures: list[Future[Any]] = [pool.submit(build.layers, stage) for stage in plan.stages]
                if options.load and build.conda not in ready:
                    # The engine unpacks on one core, so it starts on these while the rest are sealed.
                    futures.append(pool.submit(build.lowest_image))
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
                return build.stack(plan.stages)
            finally:
                build.sealer.stop()
                shops.stop()


def bytecode_key(stage: Wheels, wheel: Wheel) -> str:
    source = wheel.source.key if isinstance(wheel.source, Sdist) else wheel.source.sha256
    parts = (source, stage.python.sha256, stage.inputs["bytecode.py"], stage.inputs["wheels.py"])
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


class _Build:
    def __init__(
        self,
        plan: Plan,
        ready: Mapping[Stage, list[Layer]],
        shops: Workshops,
        cache: Cache,
        scratch: Path,
        options: BuildOptions,
    ) -> None:
        self.plan, self.ready, self.shops, self.cache = plan, ready, shops, cache
        self.scratch, self.options = scratch, options
        self.conda = next(stage for stage in plan.stages if isinstance(stage, Conda))
        self.sealer = Sealer(cache.blobs, scratch, options.compression)
        self._once = Once()

    def layers(self, stage: Stage) -> list[Layer]:
        return self.ready.get(stage) or self._once(stage, lambda: self._build(stage))

    def stack(self, stages: Iterable[Stage]) -> list[Layer]:
        """The stages' layers in the image's order, so that the engine can reuse what it has."""
        order = {name: position for position, name in enumerate(self.plan.layers)}
        layers = [layer for stage in stages for layer in self.layers(stage)]
        return sorted(layers, key=lambda layer: order.get(layer.name, len(order)))

    def lowest_image(self) -> str:
        """The image's layers up to Python's."""
        lowest = list(self.plan.layers.values())[: list(self.plan.layers).index(layering.PYTHON.name) + 1]
        layers = self.stack(dict.fromkeys(lowest))[: len(lowest)]
        return self.shops.keep(assemble(self.plan.platform, layers, {}).id, layers)

    def _build(self, stage: Stage) -> list[Layer]:
        match stage:
            case Bootstrap():
                with step("Unpack Debian's essentials"):
                    layers = [self._seal(stage, bootstrap_entries(stage, self.cache.files, self.scratch))]
            case BaseImage():
                layers = base_layers(stage, self.cache)
            case Script():
                layers = [self._script(stage)]
            case Conda():
                layers = self._conda(stage)
            case Wheels():
                layers = [self._wheels(stage)]
            case App():
                layers = [self._seal(stage, app_entries(stage, self.cache, self.stack(stage.below)))]
            case _:
                layers = [self._seal(stage, input_entries(stage.files, self.cache.files))]
        records.remember_layers(self.cache, layers, self.options.compression)
        return layers

    def _seal(self, stage: Stage, entries: Iterable[Entry], name: str | None = None) -> Layer:
        with self.sealer.turn:
            return self.sealer.seal(name or stage.name, stage, entries)

    def _script(self, stage: Script) -> Layer:
        with self._workshop(stage) as shop, step(f"Build {stage.name}"):
            # The system replaces the bootstrap that it ran on, so all of it counts as changed.
            before = {} if isinstance(stage.below[0], Bootstrap) else shop.listing()
            self._run(shop, stage, stage.workdir)
            changes = shop.changes(before)
        return self._seal(stage, changes)

    def _prefixes(self) -> tuple[list[Entry], set[str]]:
        """All that conda installs, and which of it Python loads."""

        def install() -> tuple[list[Entry], set[str]]:
            with self._workshop(self.conda, "/opt") as shop, step("Install conda packages"):
                self._run(shop, self.conda)
                return shop.take(CONDA_PREFIX[1:], MAIN_PREFIX[1:]), loaded_by_python(shop)

        return self._once("prefixes", install)

    def _conda(self, stage: Conda) -> list[Layer]:
        entries, _ = self._prefixes()
        with step("Seal conda packages"):
            split = split_by_package(stage, entries)
            names = [name for name, giver in self.plan.layers.items() if giver is stage]
            return [self._seal(stage, split[name], name) for name in names]

    def _wheels(self, stage: Wheels) -> Layer:
        compiled = self._once("bytecode", self._bytecode)
        paths = [self._wheel_file(wheel) for wheel in stage.wheels]
        with self.sealer.turn, ExitStack() as open_files:
            entries: list[Entry] = []
            for wheel, path in zip(stage.wheels, paths, strict=True):
                with reading(wheel.source.name):
                    archive = open_files.enter_context(ZipFile(path))
                    entries += wheel_entries(archive, compiled[path], wheel.prefixes, stage.python.version)
            size = sum(path.stat().st_size for path in (*paths, *(compiled[path] for path in paths)))
            with reading(stage.name), _step_if_long(f"Seal {stage.name}", size) as advance:
                return self.sealer.seal(stage.name, stage, entries, advance)

    def _bytecode(self) -> dict[Path, Path]:
        """For the wheels of all stages at once, which keeps every core busy."""
        stages = [s for s in self.plan.stages if isinstance(s, Wheels) and s not in self.ready]
        found: dict[Path, Path] = {}
        missing: dict[Path, tuple[str, str]] = {}
        for stage, wheel in [(each, wheel) for each in stages for wheel in each.wheels]:
            path, key = self._wheel_file(wheel), bytecode_key(stage, wheel)
            if self.options.use_cache and (cached := records.cached_blob(self.cache, key)):
                found[path] = cached
            else:
                missing[path] = (wheel.source.name, key)
        if missing:
            title = f"Compile bytecode of {counted(len(missing), 'wheel')}"
            with self.shops.open(self._compiler_image()) as shop, step(title):
                results = compile_wheels(shop, {path: name for path, (name, _) in missing.items()})
                found |= {path: self._keep(missing[path][1], parts) for path, parts in results.items()}
        return found

    def _compiler_image(self) -> str:
        conda = self.conda
        if kept := self.shops.kept(conda.key):
            return kept
        if conda in self.ready:
            return self.lowest_image()
        layer = self._seal(conda, compiler_entries(*self._prefixes()), "the compiler")
        return self.shops.keep(conda.key, [*self.stack(conda.below), layer])

    def _wheel_file(self, wheel: Wheel) -> Path:
        if isinstance(source := wheel.source, Sdist):
            return self._once(source, lambda: self._sdist(source))
        return self.cache.files.path(source.sha256)

    def _sdist(self, stage: Sdist) -> Path:
        if self.options.use_cache and (cached := records.cached_blob(self.cache, stage.key)):
            return cached
        with self._workshop(stage) as shop, step(f"Build a wheel from {stage.command[-1]}"):
            self._run(shop, stage)
            built = [entry.content for entry in shop.take(f"{WORK[1:]}/built") if entry.path.endswith(".whl")]
            return self._keep(stage.key, built)

    def _keep(self, key: str, parts: list[Content]) -> Path:
        path = self.scratch / key
        with path.open("wb") as file:
            file.writelines(chunk for part in parts for chunk in part.chunks())
        return records.remember_blob(self.cache, key, path)

    def _run(self, shop: Workshop, stage: Stage, workdir: str = "/") -> None:
        shop.put(arranged(input_entries(stage.files, self.cache.files)))
        done = shop.run(stage.command, workdir)
        log.debug("%s", done.stdout.rstrip())
        if done.code:
            raise _failure(stage, done)

    def _workshop(self, stage: Stage, *volumes: str) -> AbstractContextManager[Workshop]:
        return self.shops.open(self.shops.image_of(self.stack(stage.below)), *volumes)


@contextmanager
def _step_if_long(title: str, size: int) -> Iterator[Callable[[int], None] | None]:
    if size < 30_000_000:
        yield None
        return
    with step(title, size) as progress:
        yield progress.advance


def _failure(stage: Stage, done: Finished) -> ImagebuildError:
    output = f"exited with {done.code}" + (f":\n{done.tail(20)}" if done.tail() else "")
    if "No space left on device" in done.stdout:
        return SurroundingsError(f"the engine's disk is full: {stage.name} {output}", "Free some disk space.")
    if isinstance(stage, Script) and stage.written_at:
        remedy = "Correct the command. It runs as root, under bash -euo pipefail, with no network."
        return RefusedError(f"{stage.written_at}: this [[run]] command {output}", remedy)
    if isinstance(stage, Sdist):
        remedy = "Add the headers it needs to `apt`, take it from `conda`, or choose a version with a wheel."
        return RefusedError(f"the build of {stage.command[-1]} {output}", remedy)
    return RefusedError(f"the stage {stage.name} {output}", "Run again with -v for its whole output.")
