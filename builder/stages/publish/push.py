"""`push`: send an image from the cache."""

from collections.abc import Sequence
from pathlib import Path

from builder.adapters.cache import Cache
from builder.model import oci
from builder.model.building import PushReport
from builder.model.oci_documents import Config, Document, Member, parsed
from builder.model.reference import Reference
from builder.stages.build.records import damaged, repository_of
from builder.stages.build.references import pull
from builder.stages.publish.additions import Additions
from builder.stages.publish.destination import Blob, Destination


def blob_of(cache: Cache, layer: oci.Layer) -> Blob:
    name = repository_of(cache, layer.digest)
    return Blob(
        layer.digest, layer.size, cache.blobs.path(layer.digest), Reference.parse(name) if name else None
    )


def push_images(
    cache: Cache,
    name: str,
    images: Sequence[oci.Image],
    repository: str,
    *,
    no_tag: bool = False,
    additions: Additions | None = None,
) -> PushReport:
    """Push the images under one tag. The tag is set last, so an interrupted push leaves it unchanged."""

    def blame_the_cache(blob: Blob) -> None:
        if isinstance(blob.content, Path) and not cache.blobs.verify(blob.digest):
            raise damaged(name) from None

    destination = Destination(repository, no_tag=no_tag)
    top = oci.top_document(images)
    members = [Member(Document.parse(image.manifest), parsed(Config, image.config)) for image in images]
    store = additions and additions.prepare(name, Document.parse(top[0]), members)
    layers = {layer.digest: layer for image in images for layer in image.layers}
    configs = [Blob(image.id, len(image.config), image.config) for image in images]
    missing = destination.lacks([*configs, *(blob_of(cache, layer) for layer in layers.values())])
    pull(cache, [layers[blob.digest] for blob in missing if blob.digest in layers])
    with cache.in_use():
        pushed = destination.upload(missing, blame_the_cache)
    below = [(image.manifest, oci.MANIFEST_TYPE) for image in images if len(images) > 1]
    report = PushReport(name, destination.publish([*below, top]), pushed)
    report = store(destination, report) if store else report
    destination.move_tag(*top)
    return report
