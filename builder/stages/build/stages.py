"""Running a plan's stages, each as soon as those below it are done."""

import hashlib
import secrets
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar
from zipfile import ZipFile

from builder.adapters.archive import Content, Entry, arranged
from builder.adapters.cache import Cache
from builder.adapters.engine import Engine
from builder.adapters.process import Finished
from builder.errors import ImagebuildError, RefusedError, SurroundingsError
from builder.model import layering
from builder.model.building import Compression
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
from builder.progress import log, step
from builder.stages.build import records
from builder.stages.build.app import app_entries
from builder.stages.build.base import base_layers
from builder.stages.build.conda import split_by_package
from builder.stages.build.load import assemble, load_image
from builder.stages.build.seal import Sealer
from builder.stages.build.wheels import compile_wheels, reading, wheel_entries
from builder.stages.build.workshop import Workshop, remove_abandoned, workshop
from builder.stages.render.inputs import bootstrap_entries, input_entries

T = TypeVar("T")


def build_stages(
    plan: Plan,
    ready: Mapping[Stage, list[Layer]],
    engine: Engine,
    cache: Cache,
    compression: Compression,
    *,
    use_cache: bool,
) -> list[Layer]:
    """The image's layers, building the stages that are not `ready`."""
    with cache.scratch() as scratch:
        remove_abandoned(engine, scratch)
        build = _Build(plan, ready, engine, cache, scratch, compression, use_cache)
        # A thread for each stage, since most of them only wait for others.
        with ThreadPoolExecutor(len(plan.stages) + 1) as pool:
            try:
                futures: list[Future[Any]] = [pool.submit(build.layers, stage) for stage in plan.stages]
                if plan.layers[layering.PYTHON.name] not in ready:
                    # The final load needs these layers, and so does the next change of a pip package.
                    futures.append(pool.submit(build.python_image))
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
                return build.stack(plan.stages)
            finally:
                build.stop()


def bytecode_key(stage: Wheels, wheel: Wheel) -> str:
    source = wheel.source.key if isinstance(wheel.source, Sdist) else wheel.source.sha256
    parts = (source, stage.python.sha256, stage.inputs["bytecode.py"], stage.inputs["wheels.py"])
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


class _Build:
    def __init__(
        self,
        plan: Plan,
        ready: Mapping[Stage, list[Layer]],
        engine: Engine,
        cache: Cache,
        scratch: Path,
        compression: Compression,
        use_cache: bool,
    ) -> None:
        self.plan, self.ready, self.engine, self.cache = plan, ready, engine, cache
        self.scratch, self.compression, self.use_cache = scratch, compression, use_cache
        self.sealer = Sealer(cache.blobs, scratch, compression)
        self._results: dict[Hashable, Future[Any]] = {}
        self._lock = Lock()
        self._in_engine: ExitStack | None = ExitStack()

    def stop(self) -> None:
        """Removing the containers also ends the threads that wait on them."""
        self.sealer.stop()
        with self._lock:
            in_engine, self._in_engine = self._in_engine, None
        if in_engine:
            in_engine.close()

    def layers(self, stage: Stage) -> list[Layer]:
        return self.ready.get(stage) or self._once(stage, lambda: self._build(stage))

    def stack(self, stages: Iterable[Stage]) -> list[Layer]:
        """The stages' layers in the image's order, so that the engine can reuse what it has."""
        order = {name: position for position, name in enumerate(self.plan.layers)}
        layers = [layer for stage in stages for layer in self.layers(stage)]
        return sorted(layers, key=lambda layer: order.get(layer.name, len(order)))

    def python_image(self) -> str:
        """The image's lowest layers, up to Python's. They stay in the engine for later builds."""
        lowest = list(self.plan.layers.values())[: list(self.plan.layers).index(layering.PYTHON.name) + 1]
        return self._loaded(self.stack(dict.fromkeys(lowest))[: len(lowest)], keep=True)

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
        records.remember_layers(self.cache, layers, self.compression)
        return layers

    def _seal(self, stage: Stage, entries: Iterable[Entry], name: str | None = None) -> Layer:
        with self.sealer.turn:
            return self.sealer.seal(name or stage.name, stage, entries)

    def _script(self, stage: Script) -> Layer:
        shop = self._workshop(self._ground(stage))
        with step(f"Build {stage.name}"):
            # The system replaces the bootstrap that it ran on, so all of it counts as changed.
            before = {} if isinstance(stage.below[0], Bootstrap) else shop.listing()
            self._run(shop, stage, stage.workdir)
            return self._seal(stage, shop.changes(before))

    def _conda_workshop(self, stage: Conda) -> Workshop:
        def install() -> Workshop:
            shop = self._workshop(self._ground(stage), "/opt")
            with step("Install conda packages"):
                self._run(shop, stage)
            return shop

        return self._once("conda workshop", install)

    def _conda(self, stage: Conda) -> list[Layer]:
        shop = self._conda_workshop(stage)
        with step("Seal conda packages"):
            split = split_by_package(stage, shop.take(CONDA_PREFIX[1:], MAIN_PREFIX[1:]))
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
            if self.use_cache and (cached := records.cached_blob(self.cache, key)):
                found[path] = cached
            else:
                missing[path] = (wheel.source.name, key)
        if missing:
            shop = self._python_workshop()
            with step(f"Compile bytecode of {len(missing)} wheel{'s' * (len(missing) > 1)}"):
                results = compile_wheels(shop, {path: name for path, (name, _) in missing.items()})
                found |= {path: self._keep(missing[path][1], parts) for path, parts in results.items()}
        return found

    def _python_workshop(self) -> Workshop:
        conda = self.plan.layers[layering.PYTHON.name]
        if isinstance(conda, Conda) and conda not in self.ready:
            return self._conda_workshop(conda)
        return self._workshop(self.python_image())

    def _wheel_file(self, wheel: Wheel) -> Path:
        if isinstance(source := wheel.source, Sdist):
            return self._once(source, lambda: self._sdist(source))
        return self.cache.files.path(source.sha256)

    def _sdist(self, stage: Sdist) -> Path:
        if self.use_cache and (cached := records.cached_blob(self.cache, stage.key)):
            return cached
        shop = self._workshop(self._ground(stage))
        with step(f"Build a wheel from {stage.command[-1]}"):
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

    def _workshop(self, image: str, *volumes: str) -> Workshop:
        with self._until_stopped() as cleanup:
            return cleanup.enter_context(workshop(self.engine, image, self.scratch, *volumes))

    def _ground(self, stage: Stage) -> str:
        return self._loaded(self.stack(stage.below))

    def _loaded(self, layers: list[Layer], *, keep: bool = False) -> str:
        image = assemble(self.plan.platform, layers, {})

        def load() -> str:
            # A kept image serves later builds; any other is this build's alone to remove.
            tag = f"imagebuild-stage:{image.id[-24:] if keep else secrets.token_hex(12)}"
            if not (keep and self.engine.inspect(tag)):
                load_image(self.engine, self.cache.blobs, image, tag, f"Load {layers[-1].name} to build on")
            if not keep:
                with self._until_stopped() as cleanup:
                    cleanup.callback(self.engine.remove_image, tag)
            return tag

        return self._once(image.id, load)

    @contextmanager
    def _until_stopped(self) -> Iterator[ExitStack]:
        """What is put on this stack is undone by `stop`; at once, if that has come already."""
        with ExitStack() as cleanup:
            yield cleanup
            with self._lock:
                if self._in_engine is None:
                    raise CancelledError
                self._in_engine.push(cleanup.pop_all())

    def _once(self, key: Hashable, work: Callable[[], T]) -> T:
        """The first caller does the work; the others wait for its result."""
        mine: Future[T] = Future()
        with self._lock:
            future: Future[T] = self._results.setdefault(key, mine)
        if future is mine:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        return future.result()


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
