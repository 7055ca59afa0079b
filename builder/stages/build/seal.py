"""From entries to a compressed layer whose bytes are the same on every machine.

A layer is a run of independent gzip members or zstd frames, which every client reads as one stream.
That lets all cores work on one layer, and lets a wheel's large files keep the deflate stream that
they came in, so that gigabytes of CUDA libraries are never compressed again.
"""

import hashlib
import os
import secrets
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from threading import BoundedSemaphore, Event
from typing import IO

import deflate

from builder.adapters.archive import CHUNK, Content, Entry, arranged, decompressed, tar_parts
from builder.adapters.cache import Store
from builder.adapters.packages import ZipMember
from builder.errors import RefusedError
from builder.model.building import Compression
from builder.model.layering import MAX_LAYER_BYTES
from builder.model.oci import Layer
from builder.model.plan import Step
from builder.model.wording import human_size

_KEEP_DEFLATED_FROM = 128 * 1024
_GZIP_HEADER = bytes.fromhex("1f8b 08 00 00000000 00 ff")
_CORES = os.cpu_count() or 1
# These limit memory use on machines with many cores.
_LAYERS_AT_ONCE, _CHUNKS_IN_FLIGHT = min(_CORES, 6), min(_CORES + 1, 8)


def _gzip(chunk: bytes, tightly: bool = False) -> bytes:
    return bytes(deflate.gzip_compress(chunk, 8 if tightly else 5))


def _zstd(chunk: bytes) -> bytes:
    import zstandard

    return zstandard.compress(chunk, 6)


class Sealer:
    def __init__(self, blobs: Store, scratch: Path, compression: Compression) -> None:
        self._blobs, self._scratch, self._compression = blobs, scratch, compression
        self._pool = ThreadPoolExecutor(_CORES)
        self._stopped = Event()
        self.turn = BoundedSemaphore(_LAYERS_AT_ONCE)
        """Hold this while gathering a layer's entries and sealing them."""

    def seal(
        self, name: str, step: Step, entries: Iterable[Entry], advance: Callable[[int], None] | None = None
    ) -> Layer:
        """Compress the entries into a cached layer. `advance` is called with the size of each piece."""
        plain, packed = hashlib.sha256(), hashlib.sha256()
        path = self._scratch / f"layer-{secrets.token_hex(8)}"
        with path.open("wb") as file:
            for piece in self._in_order(self._pieces(tar_parts(arranged(entries)), plain.update, step)):
                if self._stopped.is_set():
                    raise CancelledError
                if file.tell() + len(piece) > MAX_LAYER_BYTES:
                    limit = human_size(MAX_LAYER_BYTES)
                    raise RefusedError(
                        f"the layer {name} is larger than {limit}, which some registries refuse",
                        "Split its largest files, or keep them on a volume and out of the image.",
                    )
                packed.update(piece)
                file.write(piece)
                if advance:
                    advance(len(piece))
        size = self._blobs.adopt(path, packed.hexdigest()).stat().st_size
        diff_id, digest = f"sha256:{plain.hexdigest()}", f"sha256:{packed.hexdigest()}"
        return Layer(name, step.name, step.key, diff_id, digest, size, self._compression.value)

    def stop(self) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)

    def _pieces(
        self, parts: Iterable[Content], hash_plain: Callable[[bytes], None], step: Step
    ) -> Iterator[bytes | Future[bytes]]:
        is_gzip = self._compression is Compression.GZIP
        pending = bytearray()

        def compress(size: int) -> Future[bytes]:
            chunk = bytes(memoryview(pending)[:size])
            del pending[:size]
            hash_plain(chunk)
            return self._pool.submit(partial(_gzip, tightly=step.packs_tightly) if is_gzip else _zstd, chunk)

        for part in parts:
            if is_gzip and isinstance(part, ZipMember) and _worth_keeping(part):
                yield compress(len(pending))
                yield _GZIP_HEADER
                for packed, plain in part.both_forms():
                    hash_plain(plain)
                    yield packed
                yield struct.pack("<II", part.info.CRC, part.size % 2**32)
                continue
            for chunk in part.chunks():
                pending += chunk
                while len(pending) > CHUNK:
                    yield compress(CHUNK)
        yield compress(len(pending))

    @staticmethod
    def _in_order(pieces: Iterable[bytes | Future[bytes]]) -> Iterator[bytes]:
        """Yield the pieces in order, submitting a few ahead to keep the pool busy."""
        remaining = iter(pieces)
        ahead = deque(islice(remaining, _CHUNKS_IN_FLIGHT))
        while ahead:
            first = ahead.popleft()
            yield first if isinstance(first, bytes) else first.result()
            ahead.extend(islice(remaining, 1))


def _worth_keeping(member: ZipMember) -> bool:
    return member.is_deflated and member.size >= _KEEP_DEFLATED_FROM


def opened(blobs: Store, layer: Layer) -> AbstractContextManager[IO[bytes]]:
    """A layer's uncompressed tar stream."""
    return decompressed(blobs.path(layer.digest))
