"""Sealed images leave the cache for a registry or an OCI layout, and their layers come back from one."""

import functools
import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from builder.adapters.cache import Cache
from builder.adapters.download import CONNECTIONS, GoneError, Transfers, WrongHashError, download
from builder.adapters.files import read_text, write_file
from builder.adapters.registry import DigestRejectedError, Repository
from builder.errors import InputError, Origin, RefusedError, SurroundingsError, shown
from builder.model import oci
from builder.model.building import PushReport
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import log, step

_NAME_IN_LAYOUT = "org.opencontainers.image.ref.name"


def push_images(cache: Cache, name: str, images: Sequence[oci.Image], repository: str) -> PushReport:
    """The tag moves last, so a push that is cut short leaves it where it was."""
    reference = Reference.parse_destination(repository)
    remote = Repository(reference, push=True)
    blobs: dict[str, Path | bytes] = {image.id: image.config for image in images}
    sizes = {image.id: len(image.config) for image in images}
    for layer in (layer for image in images for layer in image.layers):
        blobs[layer.digest], sizes[layer.digest] = cache.blobs.path(layer.digest), layer.size

    def upload(digest: str) -> int:
        try:
            remote.put_blob(digest, blobs[digest], transfers.advance)
        except (DigestRejectedError, FileNotFoundError):
            if isinstance(blobs[digest], Path) and not cache.blobs.verify(digest):
                raise _damaged(name) from None
            raise
        return sizes[digest]

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        present = list(pool.map(remote.has_blob, blobs))
    missing = [digest for digest, there in zip(blobs, present, strict=True) if not there]
    log.debug("%s has %d of %d blobs already", reference.name, sum(present), len(blobs))
    with cache.in_use(), step(f"Push {reference}", sum(sizes[digest] for digest in missing)) as progress:
        transfers = Transfers(progress)
        pushed = transfers.run(upload, sorted(missing, key=lambda digest: -sizes[digest]))
        for image in images if len(images) > 1 else ():
            remote.put_manifest(image.digest, image.manifest, oci.MANIFEST_TYPE)
        document, media_type = _top_document(images)
        remote.put_manifest(reference.tag or "latest", document, media_type)
    return PushReport(name, f"{reference.name}@{oci.digest_of(document)}", pushed)


def _top_document(images: Sequence[oci.Image]) -> tuple[bytes, str]:
    """What a name points at: the one image's manifest, or an index of several."""
    if len(images) == 1:
        return images[0].manifest, oci.MANIFEST_TYPE
    ordered = sorted(images, key=lambda image: image.platform)
    return oci.index_of([image.descriptor() for image in ordered]), oci.INDEX_TYPE


def _damaged(name: str) -> SurroundingsError:
    cause = f"a layer of {name} was damaged in the cache, and has been removed"
    return SurroundingsError(cause, f"Run imagebuild build {name} again.")


def write_oci_layout(cache: Cache, name: str, images: Sequence[oci.Image], folder: Path) -> None:
    """Blobs take their names only when whole, and the index changes last. Other names in it stay."""
    blobs = folder / "blobs" / "sha256"
    # Outside `blobs`, where every name must be a digest.
    partial = folder / ".imagebuild.partial"
    document, media_type = _top_document(images)
    layers = {layer.digest.removeprefix("sha256:"): layer for image in images for layer in image.layers}
    with cache.exclusive(f"layout-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}"):
        others = [
            each
            for each in _layout_entries(folder)
            if each.get("annotations", {}).get(_NAME_IN_LAYOUT) != name
        ]
        write_file(folder / "oci-layout", '{"imageLayoutVersion":"1.0.0"}')
        blobs.mkdir(parents=True, exist_ok=True)
        missing = {sha256: layer for sha256, layer in layers.items() if _sha256_of(blobs / sha256) != sha256}
        try:
            with step(f"Write {shown(folder)}", sum(layer.size for layer in missing.values())) as progress:
                for sha256, layer in missing.items():
                    shutil.copyfile(cache.blobs.path(sha256), partial)
                    if _sha256_of(partial) != sha256:
                        cache.blobs.verify(sha256)
                        raise _damaged(name)
                    os.replace(partial, blobs / sha256)
                    progress.advance(layer.size)
            for small in (document, *(part for image in images for part in (image.config, image.manifest))):
                partial.write_bytes(small)
                os.replace(partial, blobs / hashlib.sha256(small).hexdigest())
        finally:
            partial.unlink(missing_ok=True)
        entry = images[0].descriptor() if len(images) == 1 else {"mediaType": media_type}
        entry |= {
            "digest": oci.digest_of(document),
            "size": len(document),
            "annotations": {_NAME_IN_LAYOUT: name},
        }
        write_file(folder / "index.json", oci.index_of([*others, entry]))


def _layout_entries(folder: Path) -> list[dict[str, Any]]:
    index, remedy = folder / "index.json", "Give --oci a new or empty folder."
    if not (folder / "oci-layout").is_file():
        if folder.exists() and (not folder.is_dir() or any(p.suffix != ".partial" for p in folder.iterdir())):
            raise InputError(f"{shown(folder)} holds something other than an OCI layout", remedy)
        return []
    try:
        return (
            [dict(each) for each in json.loads(read_text(index))["manifests"] or ()] if index.exists() else []
        )
    except (ValueError, LookupError, TypeError):
        raise InputError("the layout's index is damaged", remedy, Origin(index)) from None


def _sha256_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
