"""Reads a layer once, to learn what each of its files costs and which package lists it."""

import gzip
import io
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard

from builder.adapters.archive import CHUNK
from builder.adapters.cache import Cache
from builder.errors import SurroundingsError
from builder.model.oci import Layer
from builder.stages.plan.scripts import debug_symbols
from builder.stages.size.owners import Owner, combined, is_file_list, listed_files

# Reading in small pieces shows where in the blob each file lies.
_PACKED_PIECE, _PLAIN_PIECE = 8 << 10, 32 << 10


class Cost(NamedTuple):
    packed: float = 0
    unpacked: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.packed + other.packed, self.unpacked + other.unpacked)


@dataclass
class File:
    paths: list[str]
    """Its path, and those of the hard links to it."""
    cost: Cost
    debug: Cost = field(default_factory=Cost)
    """The part of the cost that is debug symbols."""


@dataclass
class LayerFiles:
    files: list[File]
    owners: dict[str, Owner]


@contextmanager
def _blob(cache: Cache, layer: Layer) -> Iterator[IO[bytes]]:
    """The layer's compressed bytes. Nothing else in this stage opens a blob."""
    try:
        with cache.blobs.path(layer.digest).open("rb") as file:
            yield file
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError) as error:
        cache.blobs.verify(layer.digest)
        cause = f"cannot read the layer {layer.name}: {error}"
        raise SurroundingsError(cause, "Run imagebuild build again.") from None


def read_layer(cache: Cache, layer: Layer, scratch: Path, advance: Callable[[int], None]) -> LayerFiles:
    members: list[tuple[tarfile.TarInfo, list[debug_symbols.Edit]]] = []
    lists: list[dict[str, Owner]] = []
    with _blob(cache, layer) as blob:
        stream = _Unpacking(_Packed(blob, advance), layer.compression)
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_PLAIN_PIECE) as tar:
            for member in tar:
                content, edits = member.isfile() and member.size and tar.extractfile(member), []
                if content and is_file_list(path := _path(member.name)):
                    lists.append(listed_files(path, content.read()))
                elif content:
                    edits = _debug_edits(content, scratch)
                members.append((member, edits))

    # A member's share of the blob reaches to the next member, so that the shares add up.
    marks = [0, *(stream.packed_at(member.offset) for member, _ in members[1:]), layer.size]
    files: list[File] = []
    by_path: dict[str, File] = {}
    for (member, edits), start, end in zip(members, marks, marks[1:], strict=False):
        cost = Cost(end - start, member.size if member.isfile() else 0)
        if member.islnk() and (file := by_path.get(_path(member.linkname))):
            file.paths.append(_path(member.name))
            file.cost = file.cost.plus(cost)
            continue
        at = member.offset_data
        debug = sum(
            stream.packed_at(at + e.end) - stream.packed_at(at + e.start) for e in edits if not e.data
        )
        files.append(File([_path(member.name)], cost, Cost(debug, sum(edit.removed for edit in edits))))
        by_path[_path(member.name)] = files[-1]
    return LayerFiles(files, combined(lists))


def _path(name: str) -> str:
    return posixpath.normpath(f"/{name.lstrip('/')}")


def _debug_edits(content: IO[bytes], scratch: Path) -> list[debug_symbols.Edit]:
    if (start := content.read(len(debug_symbols.MAGIC))) != debug_symbols.MAGIC:
        return []
    with tempfile.SpooledTemporaryFile(16 * CHUNK, dir=str(scratch)) as whole:
        whole.write(start)
        shutil.copyfileobj(content, whole, _PLAIN_PIECE)
        return debug_symbols.find_edits(whole)


class _Packed(io.RawIOBase):
    """Counts what is read of a blob."""

    def __init__(self, blob: IO[bytes], advance: Callable[[int], None]) -> None:
        self._blob, self._advance, self.count = blob, advance, 0

    def read(self, size: int = -1) -> bytes:
        data = self._blob.read(size if 0 <= size < _PACKED_PIECE else _PACKED_PIECE)
        if (self.count + len(data)) // CHUNK > self.count // CHUNK:
            self._advance(CHUNK)
        self.count += len(data)
        return data


class _Unpacking(io.RawIOBase):
    """A layer's tar stream, which remembers how much of the blob each part of it took."""

    def __init__(self, packed: Any, compression: str) -> None:
        self._packed = self._plain = packed
        if compression == "zstd":
            self._plain = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        elif compression:
            self._plain = gzip.GzipFile(fileobj=packed, mode="rb")
        self._offsets, self._counts = [0], [0]

    def read(self, size: int = -1) -> bytes:
        if data := self._plain.read(size):
            if len(self._counts) > 1 and self._counts[-1] == self._packed.count:
                self._offsets[-1] += len(data)
            else:
                self._offsets.append(self._offsets[-1] + len(data))
                self._counts.append(self._packed.count)
        return bytes(data)

    def packed_at(self, offset: int) -> float:
        after = max(bisect_left(self._offsets, offset), 1)
        (start, end), (low, high) = self._offsets[after - 1 : after + 1], self._counts[after - 1 : after + 1]
        return low + (high - low) * (offset - start) / (end - start)
