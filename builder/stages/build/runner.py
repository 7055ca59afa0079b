"""Runs one build's steps in the engine, and owns the containers and images that they need."""

import secrets
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock, Thread

from builder.adapters.cache import Store
from builder.adapters.engine import Engine
from builder.model.oci import Layer
from builder.model.plan import WORK
from builder.model.platform import Platform
from builder.once import Once
from builder.stages.build.container import BuildContainer
from builder.stages.build.load import STEP_IMAGE, assemble, load_image


class Runner:
    def __init__(self, engine: Engine, blobs: Store, platform: Platform, scratch: Path) -> None:
        self._engine, self._blobs, self._platform, self._scratch = engine, blobs, platform, scratch
        self._once, self._lock = Once(), Lock()
        self._cleanup: ExitStack | None = ExitStack()

    def close(self) -> None:
        """Remove the build's containers and temporary images, which also ends the threads waiting on them."""
        with self._lock:
            cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            cleanup.close()

    @contextmanager
    def open(self, image: str, *volumes: str, network: bool = False) -> Iterator[BuildContainer]:
        """Start a container. Volumes are faster than its own files, especially with a rootless engine."""
        command = ["/usr/bin/sleep", "infinity"]
        # The host's own network reaches whatever this machine's proxy settings name, even on loopback.
        mode = "host" if network else "none"
        starting = self._engine.container(
            image, command, network=mode, hostname="imagebuild", volumes=[WORK, *volumes]
        )
        with self._cleanup_on_stop() as cleanup:
            container = cleanup.enter_context(starting)
        yield BuildContainer(container, self._scratch)
        # Removal waits seconds for the disk, so do it in the background.
        with self._cleanup_on_stop() as cleanup:
            removal = Thread(target=self._engine.remove_container, args=[container.name])
            removal.start()
            cleanup.callback(removal.join)

    def image_of(self, layers: list[Layer]) -> str:
        """Load the layers as a temporary image, which is removed when the build ends."""

        def load() -> str:
            tag = self._load(layers, f"{STEP_IMAGE}:{secrets.token_hex(12)}")
            with self._cleanup_on_stop() as cleanup:
                cleanup.callback(self._engine.remove_image, tag)
            return tag

        return self._once(tuple(layers), load)

    def kept(self, key: str) -> str | None:
        return tag if self._engine.inspect(tag := kept_tag(key)) else None

    def keep(self, key: str, layers: list[Layer]) -> str:
        """Load the layers as an image that stays for later builds, until `cache prune`."""
        return self._once(key, lambda: self.kept(key) or self._load(layers, kept_tag(key)))

    def _load(self, layers: list[Layer], tag: str) -> str:
        image = assemble(self._platform, layers, {})
        load_image(self._engine, self._blobs, image, tag, f"Load {layers[-1].name} to build on")
        return tag

    @contextmanager
    def _cleanup_on_stop(self) -> Iterator[ExitStack]:
        """Yield a stack that `close` will unwind. If the runner has already stopped, unwind it and cancel."""
        with ExitStack() as cleanup:
            yield cleanup
            with self._lock:
                if self._cleanup is None:
                    raise CancelledError
                self._cleanup.push(cleanup.pop_all())


def kept_tag(key: str) -> str:
    return f"{STEP_IMAGE}:{key[-24:]}"
