"""Reads tar files, and writes reproducible tar streams whose bytes depend only on their entries."""

import gzip
import hashlib
import posixpath
import tarfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Protocol, cast

from builder.errors import RefusedError, SurroundingsError
from builder.model.layout import EPOCH

CHUNK = 1 << 20


class Content(Hashable, Protocol):
    @property
    def size(self) -> int: ...

    def chunks(self) -> Iterator[bytes]: ...


@dataclass(frozen=True, slots=True)
class Inline:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def chunks(self) -> Iterator[bytes]:
        yield self.data


@dataclass(frozen=True, slots=True)
class Slice:
    """A run of bytes in a file on disk."""

    path: Path
    offset: int
    size: int

    @classmethod
    def whole(cls, path: Path) -> "Slice":
        return cls(path, 0, path.stat().st_size)

    def chunks(self) -> Iterator[bytes]:
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset)
            left = self.size
            while left:
                if not (chunk := file.read(min(left, CHUNK))):
                    raise SurroundingsError(f"{self.path} shrank while it was read", "Try again.")
                left -= len(chunk)
                yield chunk


def sha256_of(content: Content) -> str:
    digest = hashlib.sha256()
    for chunk in content.chunks():
        digest.update(chunk)
    return digest.hexdigest()


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    """Relative to the root, with no slash at either end."""
    content: Content = Inline(b"")
    mode: int = 0o644
    type: bytes = tarfile.REGTYPE
    link: str = ""
    uid: int = 0
    gid: int = 0
    identity: Hashable = None
    """Files with the same value here have the same bytes, and are stored once."""


def folder(path: str, mode: int = 0o755, uid: int = 0, gid: int = 0) -> Entry:
    return Entry(path, mode=mode, type=tarfile.DIRTYPE, uid=uid, gid=gid)


def symlink(path: str, target: str, uid: int = 0, gid: int = 0) -> Entry:
    return Entry(path, mode=0o777, type=tarfile.SYMTYPE, link=target, uid=uid, gid=gid)


def parents(path: str) -> Iterator[str]:
    """Yield the path's parent folders, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def arranged(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Sort entries, add missing parents and hard-link identical files. The last entry at a path wins."""
    by_path = {entry.path: entry for entry in entries}
    for path in list(by_path):
        for parent in parents(path):
            if parent in by_path:
                break
            by_path[parent] = folder(parent)
    stored: dict[Hashable, str] = {}
    for path in sorted(by_path, key=lambda path: path.replace("/", "\0")):
        entry, first = by_path[path], path
        if entry.identity is not None and entry.content.size:
            first = stored.setdefault((entry.identity, entry.mode, entry.uid, entry.gid), path)
        yield (
            entry if first == path else replace(entry, type=tarfile.LNKTYPE, link=first, content=Inline(b""))
        )


def tar_parts(entries: Iterable[Entry]) -> Iterator[Content]:
    for entry in entries:
        header = tarfile.TarInfo(entry.path)
        header.type, header.linkname, header.size = entry.type, entry.link, entry.content.size
        header.mode, header.uid, header.gid, header.mtime = entry.mode, entry.uid, entry.gid, EPOCH
        yield Inline(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
        if header.size:
            yield entry.content
            yield Inline(bytes(-header.size % tarfile.BLOCKSIZE))
    yield Inline(bytes(2 * tarfile.BLOCKSIZE))


def tar_stream(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Yield a tar file in large chunks. None is empty, because that would end a chunked upload."""
    pending = bytearray()
    for chunk in (chunk for part in tar_parts(entries) for chunk in part.chunks()):
        pending += chunk
        if len(pending) >= CHUNK:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def compression_of(path: Path) -> str:
    """Return "gzip" or "zstd", or an empty string for any other file."""
    with path.open("rb") as file:
        start = file.read(4)
    return "gzip" if start.startswith(b"\x1f\x8b") else "zstd" if start == b"\x28\xb5\x2f\xfd" else ""


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open a layer as an uncompressed tar stream."""
    compression = compression_of(path)
    with path.open("rb") as file:
        if compression == "zstd":
            import zstandard

            yield zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        else:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if compression else file


def read_tar(path: Path, what: str) -> list[Entry]:
    """List an uncompressed tar file, which the entries read from later. Hard links share an identity."""
    entries: dict[str, Entry] = {}
    with tarfile.open(path, "r:", encoding="utf-8") as tar:
        for member in tar:
            name = _inside(member.name, what)
            entry = Entry(name, mode=member.mode & 0o7777, uid=member.uid, gid=member.gid)
            if member.islnk():
                entries[name] = replace(entries[_inside(member.linkname, what)], path=name)
            elif member.isfile():
                content = Slice(path, member.offset_data, member.size)
                entries[name] = replace(entry, content=content, identity=content)
            elif member.issym():
                entries[name] = symlink(name, member.linkname, member.uid, member.gid)
            elif (member.isdir() or member.isfifo()) and name != ".":
                entries[name] = replace(entry, type=member.type)
    return list(entries.values())


def _inside(name: str, what: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        cause = f"{what} has a member that points outside its folder: {name}"
        raise RefusedError(cause, "Do not use this package, and tell its maintainers.")
    return posixpath.normpath(name)
