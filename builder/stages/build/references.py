"""Layers that are held by reference: a registry has them, and they are downloaded only if they are read."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from builder.adapters.cache import Cache
from builder.errors import RefusedError, SurroundingsError
from builder.model.oci import Layer
from builder.model.reference import Reference
from builder.progress import log
from builder.stages.build import records
from builder.stages.build.disk import require_free

if TYPE_CHECKING:
    from builder.adapters.registry import Repository


def confirm(cache: Cache, layers: Iterable[Layer]) -> None:
    """Forget each reference to a layer that its registry no longer gives, so that it is built instead."""
    for name, held in _by_repository(cache, layers).items():
        try:
            with ThreadPoolExecutor(8) as pool:
                present = list(pool.map(_repository(name).has_blob, [layer.digest for layer in held]))
        except SurroundingsError as error:
            log.warning("no layers are taken from %s: %s", name, error.cause)
            _forget(cache, held)
            continue
        for layer in (layer for layer, is_there in zip(held, present, strict=True) if not is_there):
            log.warning("%s has lost %s", name, layer.name)
            _forget(cache, [layer])


def pull(cache: Cache, layers: Iterable[Layer]) -> None:
    """Download those of the layers that are held by reference."""
    for name, held in _by_repository(cache, layers).items():
        from builder.adapters.download import Download, download_all

        require_free({cache.folder("partial"): sum(layer.size for layer in held)})
        blob = _repository(name).blob
        downloads = [
            Download(f"the layer {each.name}", name, each.digest, each.size, partial(blob, each.digest))
            for each in held
        ]
        try:
            remedy = "Check the registry's storage, or build without --cache-from."
            _, gone = download_all(cache, cache.blobs, f"Pull layers of {name}", downloads, remedy)
        except RefusedError:
            _forget(cache, held)
            raise
        if gone:
            _forget(cache, [layer for layer in held if not cache.blobs.has(layer.digest)])
            raise records.LostLayerError(f"{name} has lost {gone[0].name}", "Run imagebuild build.")


def _by_repository(cache: Cache, layers: Iterable[Layer]) -> dict[str, list[Layer]]:
    found = defaultdict(list)
    for layer in {layer.digest: layer for layer in layers}.values():
        if not cache.blobs.has(layer.digest) and (name := records.repository_of(cache, layer.digest)):
            found[name].append(layer)
    return found


def _forget(cache: Cache, layers: Iterable[Layer]) -> None:
    for layer in layers:
        records.remember_repository(cache, layer.digest, None)


def _repository(name: str) -> "Repository":
    from builder.adapters.sources.base_image import repository

    return repository(Reference.parse(name))
