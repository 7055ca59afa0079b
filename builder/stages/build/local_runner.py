"""Runs one build's steps with no engine, each in a folder of its own."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Thread

from builder.adapters.archive import folder
from builder.adapters.cache import Cache
from builder.adapters.rootfs.container import Launchers, LocalContainer, Route, remove_tree
from builder.model.oci import Layer
from builder.model.plan import WORK
from builder.progress import track
from builder.stages.build import records
from builder.stages.build.container import BuildContainer
from builder.stages.build.references import pull

_LONG_TO_UNPACK_BYTES = 100_000_000


class LocalRunner:
    def __init__(self, route: Route, cache: Cache, scratch: Path) -> None:
        self._route, self._cache, self._scratch = route, cache, scratch.resolve()
        self._launchers = Launchers()
        self._removals: list[Thread] = []

    @contextmanager
    def open(
        self, layers: Sequence[Layer], *volumes: str, network: bool = False, keep: bool = False
    ) -> Iterator[BuildContainer]:
        root, blobs = self._scratch / f"root-{secrets.token_hex(6)}", self._cache.blobs
        pull(self._cache, layers)
        # An engine checks each layer against its digest, and so must this.
        if damaged := [layer.name for layer in layers if not blobs.verify(layer.digest)]:
            raise records.LostLayerError(f"the layer {damaged[0]} was damaged in the cache", "Build again.")
        container = LocalContainer(self._launchers, self._route, root, network=network)
        is_long = sum(layer.size for layer in layers) > _LONG_TO_UNPACK_BYTES
        with track(f"Unpack {layers[-1].name} to build on") if is_long else nullcontext():
            container.fill([blobs.path(layer.digest) for layer in layers], [folder(WORK[1:])])
        yield BuildContainer(container, self._scratch)
        self._removals.append(removal := Thread(target=remove_tree, args=[root]))
        removal.start()

    def close(self) -> None:
        self._launchers.close()
        for removal in self._removals:
            with suppress(RuntimeError):  # It has not been started yet.
                removal.join()
