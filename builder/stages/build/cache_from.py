"""`build --cache-from`: reuse the layers of a pushed image."""

from collections.abc import Sequence
from functools import partial

from builder.adapters.cache import Cache
from builder.adapters.download import Download, download_all
from builder.adapters.registry import Repository
from builder.errors import SurroundingsError
from builder.model import oci
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import log


def pushed_layers(reference: str, platform: Platform) -> list[oci.Layer]:
    """The reusable layers of a pushed image. An unreadable image gives none, and the build goes on."""
    parsed = Reference.parse(reference)
    try:
        image = Repository(parsed).read_image(parsed, platform)
        layers = oci.layers_of(image.manifest, image.config) if image else None
    except SurroundingsError as error:
        log.warning("no layers are taken from %s: %s", reference, error.cause)
        return []
    except (ValueError, LookupError, TypeError, AttributeError):
        log.warning("no layers are taken from %s: its manifest is malformed", reference)
        return []
    if layers is None:
        log.info("%s does not exist yet for %s, so no layers are taken from it", reference, platform)
    elif not layers:
        log.info("%s was not made by imagebuild, so no layers are taken from it", reference)
    return layers or []


def pull_blobs(cache: Cache, reference: str, layers: Sequence[oci.Layer]) -> None:
    """Download the layers that the cache lacks. Any that the registry has lost are built instead."""
    missing = {layer.digest: layer for layer in layers if not cache.blobs.has(layer.digest)}
    if not missing:
        return
    remote = Repository(Reference.parse(reference))
    downloads = [
        Download(f"the layer {layer.name}", reference, digest, layer.size, partial(remote.blob, digest))
        for digest, layer in missing.items()
    ]
    remedy = "Check the registry's storage, or build without --cache-from."
    _, gone = download_all(cache, cache.blobs, f"Pull layers of {reference}", downloads, remedy)
    for layer in gone:
        log.warning("%s has lost %s", reference, layer.name)
