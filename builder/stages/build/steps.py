"""How each kind of step becomes layers."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from zipfile import ZipFile

from builder.adapters.archive import Content, Entry, Slice, arranged, folder, tar_parts
from builder.adapters.cache import Cache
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
from builder.stages.build.commands import run_commands
from builder.stages.build.compiler import compiler_entries, compiler_key
from builder.stages.build.conda_layers import split_by_package
from builder.stages.build.container import BuildContainer
from builder.stages.build.download_layers import download_layers
from builder.stages.build.failures import failure
from builder.stages.build.runner import Runners
from builder.stages.build.seal import Sealer
from builder.stages.build.wheel_layers import compile_wheels, reading, wheel_entries
from builder.stages.plan.entries import bootstrap_entries, input_entries


def bytecode_key(step: Wheels, wheel: Wheel) -> str:
    source = wheel.source.key if isinstance(wheel.source, Sdist) else wheel.source.sha256
    parts = (SEAL_VERSION, source, step.python.sha256, step.inputs["bytecode.py"], step.inputs["wheels.py"])
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


class Build:
    """Thread-safe. Asking for a step's layers builds them once, after those of the steps below."""

    def __init__(
        self,
        plan: Plan,
        ready: Mapping[Step, list[Layer]],
        missing: Sequence[Step],
        runners: Runners,
        cache: Cache,
        scratch: Path,
        options: BuildOptions,
    ) -> None:
        self.plan, self.ready, self.runners, self.cache = plan, ready, runners, cache
        self.scratch, self.options = scratch, options
        self.python = plan.layers[layering.PYTHON.name]
        self.sealer = Sealer(cache.blobs, scratch, options.compression)
        self._once = Once()
        self._fetched: dict[Step, Future[None]] = {step: Future() for step in missing}
        self._installed: Future[Path] = Future()

    def has_files_of(self, steps: Iterable[Step]) -> None:
        """Let these steps start. Each waits until it is told that its locked files are in the cache."""
        for step in steps:
            self._fetched[step].set_result(None)

    def stop(self) -> None:
        for waiting in self._fetched.values():
            waiting.cancel()
        self._installed.cancel()
        self.sealer.stop()
        self.runners.close()

    def layers(self, step: Step) -> list[Layer]:
        return self.ready.get(step) or self._once(step, lambda: self._build(step))

    def stack(self, steps: Iterable[Step]) -> list[Layer]:
        """The steps' layers in the image's order, so that the engine can reuse what it has."""
        order = {name: position for position, name in enumerate(self.plan.layers)}
        layers = [layer for step in steps for layer in self.layers(step)]
        return sorted(layers, key=lambda layer: order.get(layer.name, len(order)))

    def lowest_layers(self) -> list[Layer]:
        """The image's layers up to and including Python's, without downloads."""
        lowest = list(self.plan.layers.values())[: list(self.plan.layers).index(layering.PYTHON.name) + 1]
        lowest = [step for step in lowest if not isinstance(step, Downloaded)]
        return self.stack(dict.fromkeys(lowest))[: len(lowest)]

    def _build(self, step: Step) -> list[Layer]:
        self._fetched[step].result()
        match step:
            case Bootstrap():
                with track("Unpack Debian's essentials"):
                    entries = arranged(bootstrap_entries(step, self.cache.files, self.scratch))
                    layers = [_plain_layer(step.name, step, self._cache_blob(step.key, tar_parts(entries)))]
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

    def _prefixes(self) -> list[Entry]:
        """Install the conda packages once, and return every file. This also makes the compiler."""

        def install() -> list[Entry]:
            with self._container(self.python, "/opt") as container, track("Install conda packages"):
                self._run(container, self.python)
                self._installed.set_result(self._cache_compiler(container))
                return container.take(CONDA_PREFIX[1:], MAIN_PREFIX[1:])

        return self._once("prefixes", install)

    def _conda(self, step: Conda) -> list[Layer]:
        entries = self._prefixes()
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
            with self._compiler() as container, track(title):
                results = compile_wheels(
                    container, self.plan.prefix, {path: name for path, (name, _) in missing.items()}
                )
                found |= {path: self._cache_blob(missing[path][1], parts) for path, parts in results.items()}
        return found

    def _compiler(self) -> AbstractContextManager[BuildContainer]:
        conda = self.python
        if not isinstance(conda, Conda):
            return self.runners.for_whole_image().open(self.lowest_layers(), keep=True)
        if conda not in self.ready:
            blob = self._installed.result()
        elif cached := records.cached_blob(self.cache, compiler_key(conda)):
            blob = cached
        else:
            with self.runners.quickest().open(self.lowest_layers()) as container:
                blob = self._cache_compiler(container)
        return self.runners.quickest().open([_plain_layer("the compiler", conda, blob)], keep=True)

    def _cache_compiler(self, container: BuildContainer) -> Path:
        return self._cache_blob(compiler_key(self.python), tar_parts(compiler_entries(container)))

    def _wheel_file(self, wheel: Wheel) -> Path:
        if isinstance(source := wheel.source, LocalWheel) and source.sha256:
            return self.cache.blobs.path(source.sha256)
        if isinstance(source, Sdist):
            return self._once(source, lambda: self.wheel_from(source))
        return self.cache.files.path(source.sha256)

    def wheel_from(self, step: Sdist) -> Path:
        if self.options.use_cache and (cached := records.cached_blob(self.cache, step.key)):
            return cached
        self._fetched[step].result()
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

    def _cache_blob(self, key: str, parts: Iterable[Content]) -> Path:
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
        is_large = isinstance(step, Commands | Sdist)
        runner = self.runners.for_whole_image() if is_large else self.runners.quickest()
        network = isinstance(step, Commands) and step.network
        # Every edit of a local package needs its image again.
        return runner.open(
            self.stack(step.ground), *volumes, network=network, keep=isinstance(step, LocalWheel)
        )


def _plain_layer(name: str, step: Step, blob: Path) -> Layer:
    """A layer that steps only run on. Compressing it would gain nothing."""
    return Layer(
        name, step.name, step.key, f"sha256:{blob.name}", f"sha256:{blob.name}", blob.stat().st_size, ""
    )


def _folder_entries(step: Step) -> list[Entry]:
    return [folder(path[1:], *attributes) for path, attributes in step.folders.items()]


@contextmanager
def _tracked_if_long(title: str, size: int) -> Iterator[Callable[[int], None] | None]:
    if size < 30_000_000:
        yield None
        return
    with track(title, size) as progress:
        yield progress.advance
