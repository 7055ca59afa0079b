"""Load an image into the engine, sending only the layers that it lacks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from builder.adapters.archive import CHUNK, Content, Entry, Inline, Slice, tar_stream
from builder.adapters.cache import Cache, Store
from builder.errors import SurroundingsError
from builder.model.building import Compression
from builder.model.oci import LAYOUT_MARKER, Image, Layer, canonical_json, index_of
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import log, track
from builder.stages.build.references import pull
from builder.stages.build.seal import opened
from builder.stages.plan.configuration import CREATED

if TYPE_CHECKING:
    from builder.adapters.engine import Engine

STEP_IMAGE = "imagebuild-stage"
"""The name of the images that steps run in."""
_LONG_TO_UNPACK_BYTES = 200_000_000


def assemble(platform: Platform, layers: Sequence[Layer], config: Mapping[str, Any]) -> Image:
    document = {
        "architecture": platform.arch,
        "os": "linux",
        "created": CREATED,
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
        "history": [{"created": CREATED, "created_by": f"imagebuild: {layer.name}"} for layer in layers],
    }
    return Image(platform, canonical_json(document), tuple(layers))


def load_image(engine: "Engine", cache: Cache, image: Image, tag: str, title: str) -> None:
    archive = _oci_archive if engine.takes_oci_archives else _docker_archive
    if present := _layers_present(engine, image):
        pull(cache, image.layers[present:])
        try:
            return _send(engine, archive(cache.blobs, image, tag, image.layers[present:]), tag, title)
        except SurroundingsError as error:
            # Podman rejects an archive that leaves layers out.
            log.debug("sending every layer, because %s", error.cause)
    pull(cache, image.layers)
    _send(engine, archive(cache.blobs, image, tag, image.layers), tag, title)


def _layers_present(engine: "Engine", image: Image) -> int:
    """Count the leading layers that the engine has. It reuses a layer only if all below it match too."""
    longest = 0
    for other in engine.images("imagebuild/*") + engine.images(STEP_IMAGE):
        pairs = zip(image.layers, other["RootFS"].get("Layers", []), strict=False)
        same = [layer.diff_id == diff_id for layer, diff_id in pairs]
        longest = max(longest, [*same, False].index(False))
    return longest


def _docker_archive(blobs: Store, image: Image, tag: str, sent: Sequence[Layer]) -> list[Entry]:
    def name(layer: Layer) -> str:
        return f"{layer.diff_id.removeprefix('sha256:')}.tar"

    config = f"{image.id.removeprefix('sha256:')}.json"
    manifest = [{"Config": config, "RepoTags": [tag], "Layers": list(map(name, image.layers))}]
    contents = {"manifest.json": Inline(canonical_json(manifest)), config: Inline(image.config)}
    layers = {name(layer): _as_sent(blobs, layer) for layer in sent}
    return [Entry(path, content) for path, content in {**contents, **layers}.items()]


def _oci_archive(blobs: Store, image: Image, tag: str, sent: Sequence[Layer]) -> list[Entry]:
    """An archive for containerd. It keeps the manifest, so the image's ID is the digest `push` prints."""
    reference = Reference.parse(tag)
    full_name = f"{reference.registry}/{reference.repository}:{reference.tag}"
    named = image.descriptor() | {"annotations": {"io.containerd.image.name": full_name}}
    by_digest: dict[str, Content] = {image.digest: Inline(image.manifest), image.id: Inline(image.config)}
    by_digest |= {layer.digest: Slice.whole(blobs.path(layer.digest)) for layer in sent}
    return [
        Entry("oci-layout", Inline(LAYOUT_MARKER)),
        Entry("index.json", Inline(index_of([named]))),
        *(Entry(f"blobs/{digest.replace(':', '/')}", content) for digest, content in by_digest.items()),
    ]


def _send(engine: "Engine", entries: list[Entry], tag: str, title: str) -> None:
    size = sum(entry.content.size for entry in entries)
    with ExitStack() as current:
        progress = current.enter_context(track(title, size))

        def stream() -> Iterator[bytes]:
            for chunk in tar_stream(entries):
                yield chunk
                progress.advance(len(chunk))
            if size > _LONG_TO_UNPACK_BYTES:
                current.close()
                current.enter_context(track(f"Wait for the engine to unpack {tag}"))

        engine.load(stream())
        # containerd silently accepts an image whose blobs are missing or damaged.
        if engine.takes_oci_archives and not engine.has_blobs_of(tag):
            engine.remove_image(tag)
            raise SurroundingsError(f"the engine lacks a layer of {tag} after loading it", "Build again.")


def _as_sent(blobs: Store, layer: Layer) -> Content:
    if layer.compression != Compression.ZSTD:
        return Slice.whole(blobs.path(layer.digest))
    # Docker before 23 cannot read zstd.
    return _Unpacked(blobs, layer, sum(map(len, _Unpacked(blobs, layer, 0).chunks())))


@dataclass(frozen=True)
class _Unpacked:
    blobs: Store
    layer: Layer
    size: int

    def chunks(self) -> Iterator[bytes]:
        with opened(self.blobs, self.layer) as stream:
            while chunk := stream.read(CHUNK):
                yield chunk
