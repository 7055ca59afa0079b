"""`build --cache-from`: layers taken back from a pushed image."""

import functools
from collections.abc import Sequence

from builder.adapters.cache import Cache
from builder.adapters.download import GoneError, Transfers, WrongHashError, download
from builder.adapters.registry import Repository
from builder.errors import RefusedError, SurroundingsError
from builder.model import oci
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import log, step


def pushed_layers(reference: str, platform: Platform) -> list[oci.Layer]:
    """What a pushed image offers to `--cache-from`. A build does not fail for want of a cache."""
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
    """A layer that the registry has lost stays missing, and so is built."""
    missing = {layer.digest: layer for layer in layers if not cache.blobs.has(layer.digest)}
    if not missing:
        return
    remote = Repository(Reference.parse(reference))

    def pull(layer: oci.Layer) -> int:
        url, get = remote.blob_url(layer.digest), functools.partial(remote.open_blob, layer.digest)
        try:
            return download(cache, cache.blobs, url, layer.digest, layer.size, transfers, get)
        except GoneError:
            log.warning("%s has lost its layer %s", reference, layer.name)
            return 0
        except WrongHashError as served:
            cause = f"for its layer {layer.name} ({layer.digest}), {reference} served {served}"
            raise RefusedError(
                cause, "Check the registry's storage, or build without --cache-from."
            ) from None

    with step(f"Pull layers of {reference}", sum(layer.size for layer in missing.values())) as progress:
        transfers = Transfers(progress)
        transfers.run(pull, sorted(missing.values(), key=lambda layer: -layer.size))
