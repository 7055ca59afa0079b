"""The containers and images that one build has in the engine."""

import secrets
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock, Thread

from builder.adapters.cache import Store
from builder.adapters.engine import Engine
from builder.model.oci import Layer
from builder.model.platform import Platform
from builder.once import Once
from builder.stages.build.load import STAGE_IMAGE, assemble, load_image
from builder.stages.build.workshop import Workshop, remove_abandoned, workshop


class Workshops:
    def __init__(self, engine: Engine, blobs: Store, platform: Platform, scratch: Path) -> None:
        self._engine, self._blobs, self._platform, self._scratch = engine, blobs, platform, scratch
        self._once, self._lock = Once(), Lock()
        self._cleanup: ExitStack | None = ExitStack()
        remove_abandoned(engine, scratch)

    def stop(self) -> None:
        """Removing the containers also ends the threads that wait on them."""
        with self._lock:
            cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            cleanup.close()

    @contextmanager
    def open(self, image: str, *volumes: str) -> Iterator[Workshop]:
        with self._until_stopped() as cleanup:
            shop = cleanup.enter_context(workshop(self._engine, image, self._scratch, *volumes))
        yield shop
        # Deleting its files takes seconds of waiting for the disk, in which other stages can work.
        with self._until_stopped() as cleanup:
            removal = Thread(target=shop.remove, args=[self._engine])
            removal.start()
            cleanup.callback(removal.join)

    def image_of(self, layers: list[Layer]) -> str:
        """An image that is this build's alone, and goes with it."""

        def load() -> str:
            tag = self._load(layers, f"{STAGE_IMAGE}:{secrets.token_hex(12)}")
            with self._until_stopped() as cleanup:
                cleanup.callback(self._engine.remove_image, tag)
            return tag

        return self._once(tuple(layers), load)

    def kept(self, key: str) -> str | None:
        return tag if self._engine.inspect(tag := kept_tag(key)) else None

    def keep(self, key: str, layers: list[Layer]) -> str:
        """An image that stays for later builds, until `cache prune`."""
        return self._once(key, lambda: self.kept(key) or self._load(layers, kept_tag(key)))

    def _load(self, layers: list[Layer], tag: str) -> str:
        image = assemble(self._platform, layers, {})
        load_image(self._engine, self._blobs, image, tag, f"Load {layers[-1].name} to build on")
        return tag

    @contextmanager
    def _until_stopped(self) -> Iterator[ExitStack]:
        """What is put on this stack is undone by `stop`; at once, if that has come already."""
        with ExitStack() as cleanup:
            yield cleanup
            with self._lock:
                if self._cleanup is None:
                    raise CancelledError
                self._cleanup.push(cleanup.pop_all())


def kept_tag(key: str) -> str:
    return f"{STAGE_IMAGE}:{key[-24:]}"
