"""Handing sealed layers to the engine, without those that it has."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from builder.adapters.archive import CHUNK, Content, Entry, Inline, Slice, tar_stream
from builder.adapters.cache import Store
from builder.adapters.engine import Engine
from builder.errors import SurroundingsError
from builder.model.building import Compression
from builder.model.oci import Image, Layer, canonical_json
from builder.model.platform import Platform
from builder.progress import log, step
from builder.stages.build.seal import opened
from builder.stages.render.configuration import CREATED

STAGE_IMAGE = "imagebuild-stage"
"""The name of the images that stages run in."""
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


def load_image(engine: Engine, blobs: Store, image: Image, tag: str, title: str) -> None:
    present = _layers_present(engine, image)
    try:
        _send(engine, blobs, image, tag, title, skip=present)
    except SurroundingsError as error:
        if not present:
            raise
        # Only Docker's classic store takes an archive without the layers that it has.
        log.debug("sending every layer, because %s", error.cause)
        _send(engine, blobs, image, tag, title, skip=0)


def _layers_present(engine: Engine, image: Image) -> int:
    """An engine keeps a layer together with all below it, so only a common start counts."""
    longest = 0
    for other in engine.images("imagebuild/*") + engine.images(STAGE_IMAGE):
        pairs = zip(image.layers, other["RootFS"].get("Layers", []), strict=False)
        same = [layer.diff_id == diff_id for layer, diff_id in pairs]
        longest = max(longest, [*same, False].index(False))
    return longest


def _send(engine: Engine, blobs: Store, image: Image, tag: str, title: str, skip: int) -> None:
    names = [f"{layer.diff_id.removeprefix('sha256:')}.tar" for layer in image.layers]
    config = f"{image.id.removeprefix('sha256:')}.json"
    manifest = [{"Config": config, "RepoTags": [tag], "Layers": names}]
    entries = [
        Entry("manifest.json", Inline(json.dumps(manifest).encode())),
        Entry(config, Inline(image.config)),
    ]
    missing = dict(zip(names[skip:], image.layers[skip:], strict=True))
    entries += [Entry(name, _as_sent(blobs, layer)) for name, layer in missing.items()]

    size = sum(entry.content.size for entry in entries)
    with ExitStack() as current:
        progress = current.enter_context(step(title, size if missing else None))

        def stream() -> Iterator[bytes]:
            for chunk in tar_stream(entries):
                yield chunk
                progress.advance(len(chunk))
            if size > _LONG_TO_UNPACK_BYTES:
                current.close()
                current.enter_context(step(f"Wait for the engine to unpack {tag}"))

        engine.load(stream())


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
