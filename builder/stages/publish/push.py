"""`push`: upload the blobs that a registry lacks, and then the manifests."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from builder.adapters.cache import Cache
from builder.adapters.download import CONNECTIONS, Transfers
from builder.adapters.registry import DigestRejectedError, Repository
from builder.model import oci
from builder.model.building import PushReport
from builder.model.reference import Reference
from builder.once import Once
from builder.progress import log, track
from builder.stages.build.records import damaged, repository_of
from builder.stages.build.references import pull


class Destination:
    def __init__(self, cache: Cache, reference: Reference) -> None:
        self._cache, self._reference, self._once = cache, reference, Once()
        self.remote = Repository(reference, push=True)

    def has_blob(self, digest: str) -> bool:
        """Whether it has the blob, or has now taken it from another repository of the same registry."""
        if self.remote.has_blob(digest):
            return True
        name = repository_of(self._cache, digest)
        if not name or (source := Reference.parse(name)).registry != self._reference.registry:
            return False
        mounting = partial(Repository, self._reference, push=True, mounts_from=source.repository)
        return source.repository != self._reference.repository and self._once(name, mounting).mount_blob(
            digest
        )


def push_images(cache: Cache, name: str, images: Sequence[oci.Image], repository: str) -> PushReport:
    """Push the images under one tag. The tag is set last, so an interrupted push leaves it unchanged."""
    reference = Reference.parse_destination(repository)
    destination = Destination(cache, reference)
    remote = destination.remote
    blobs: dict[str, Path | bytes] = {image.id: image.config for image in images}
    sizes = {image.id: len(image.config) for image in images}
    for layer in (layer for image in images for layer in image.layers):
        blobs[layer.digest], sizes[layer.digest] = cache.blobs.path(layer.digest), layer.size

    def upload(digest: str) -> int:
        try:
            remote.put_blob(digest, blobs[digest], transfers.advance)
        except (DigestRejectedError, FileNotFoundError):
            if isinstance(blobs[digest], Path) and not cache.blobs.verify(digest):
                raise damaged(name) from None
            raise
        return sizes[digest]

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        present = list(pool.map(destination.has_blob, blobs))
    missing = [digest for digest, there in zip(blobs, present, strict=True) if not there]
    log.debug("%s has %d of %d blobs already", reference.name, sum(present), len(blobs))
    pull(cache, [layer for image in images for layer in image.layers if layer.digest in missing])
    with cache.in_use(), track(f"Push {reference}", sum(sizes[digest] for digest in missing)) as progress:
        transfers = Transfers(progress)
        pushed = transfers.run(upload, sorted(missing, key=lambda digest: -sizes[digest]))
        for image in images if len(images) > 1 else ():
            remote.put_manifest(image.digest, image.manifest, oci.MANIFEST_TYPE)
        document, media_type = oci.top_document(images)
        remote.put_manifest(reference.tag or "latest", document, media_type)
    return PushReport(name, f"{reference.name}@{oci.digest_of(document)}", pushed)
