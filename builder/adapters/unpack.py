"""Lists a downloaded tar or zip archive, which nobody has vouched for. Nothing is written under its names."""

import bz2
import gzip
import io
import lzma
import re
import stat
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import zstandard

from builder.adapters import members as rules
from builder.adapters.archive import CHUNK, Slice
from builder.adapters.members import TOO_LARGE, Member, Tree, link_member, normal_path, too_many, unsafe
from builder.adapters.packages import ZipMember
from builder.errors import InputError, RefusedError
from builder.model.wording import human_size

MAX_BYTES = 200_000_000_000
# An archive may always unpack to this size, and beyond it to so many times its own.
ALWAYS_ALLOWED_BYTES, MAX_RATIO = 1_000_000_000, 200

_DAMAGE = (tarfile.TarError, BadZipFile, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_MALFORMED = (ValueError, IndexError, OverflowError, RecursionError, NotImplementedError)


@contextmanager
def unpacked(path: Path, spool: Path | None) -> Iterator[list[Member]]:
    """Yield the members. A compressed tar file is expanded into `spool`, which its members read from.

    With no `spool`, the whole archive is checked, and the members' contents cannot be read.
    """
    limit = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * path.stat().st_size))
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        start = file.read(tarfile.BLOCKSIZE)
        file.seek(0)
        # A plain tar file starts with a name, which may look like another format's mark.
        start = b"" if start[257:262] == b"ustar" else start
        try:
            if start.startswith((b"PK\3\4", b"PK\5\6")):
                archive = stack.enter_context(ZipFile(stack.enter_context(_ZipReader(io.FileIO(str(path))))))
                tree = _read_zip(archive, limit, check=spool is None)
            elif (stream := _decompressing(file, start)) and spool:
                stack.callback(spool.unlink, missing_ok=True)
                with spool.open("wb") as copy:
                    tree = _read_tar(_TarReader(stream, limit, copy=copy), spool)
            else:
                tree = _read_tar(_TarReader(stream or file, limit, is_plain=not stream), path)
        except (*_DAMAGE, *_MALFORMED, OSError) as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, gzip.BadGzipFile):
                raise
            remedy = "Check the address. unpack takes zip, and tar that is plain or in gz, bz2, xz or zst."
            raise InputError(f"it is not an archive, or is damaged ({str(error)[:200]})", remedy) from None
        found = list(tree.members.values())
        del tree
        yield found


def _decompressing(file: IO[bytes], start: bytes) -> IO[bytes] | None:
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if start.startswith(b"BZh"):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    # pzstd starts with a frame that is to be skipped.
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", start):
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return None


def _too_large(limit: int) -> RefusedError:
    cause = f"it unpacks to more than {human_size(limit)}, the limit for an archive of its size"
    return RefusedError(cause, TOO_LARGE)


class _TarReader:
    """A tar stream for `tarfile`, which would otherwise read headers of any size into memory."""

    def __init__(
        self, stream: IO[bytes], limit: int, *, is_plain: bool = False, copy: IO[bytes] | None = None
    ) -> None:
        self._stream, self._is_plain, self._copy, self._position = stream, is_plain, copy, 0
        self.limit, self.header_bytes, self.last = limit, 0, b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        self.header_bytes += size
        if size < 0 or self.header_bytes > CHUNK:
            raise tarfile.ReadError("a header is too large")
        self.last = self._take(size)
        return self.last

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a header points backwards")
        if self._is_plain:
            self._position = self._stream.seek(position)
        while self._position < position and self._take(min(CHUNK, position - self._position)):
            pass

    def finish(self) -> None:
        """Read to the end, where a compressed stream has its checksum."""
        # tarfile takes a damaged header for the end of the archive.
        if self.last.strip(b"\0"):
            raise tarfile.ReadError("a header is not valid")
        while not self._is_plain and self._take(CHUNK):
            pass

    def _take(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        if self._position > self.limit:
            raise _too_large(self.limit)
        if self._copy:
            self._copy.write(data)
        return data


def _read_tar(reader: _TarReader, plain: Path) -> Tree:
    tree = Tree()
    with tarfile.TarFile(fileobj=cast(IO[bytes], reader), encoding="utf-8") as tar:
        for header in headers(tar):
            reader.header_bytes = 0
            if header.size < 0 or len(tar.pax_headers) > 50:
                raise tarfile.ReadError("a header is not valid")
            tree.add(_tar_member(header, plain, tree))
            if header.offset_data + header.size > reader.limit:
                raise _too_large(reader.limit)
    reader.finish()
    return tree


def headers(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """The headers, one at a time. Iterating over `tar` would keep them all in memory."""
    while header := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]
        yield header


def _tar_member(header: tarfile.TarInfo, plain: Path, tree: Tree) -> Member:
    name = header.name
    if header.issparse():
        raise unsafe(name, "is a sparse file, which a layer cannot hold")
    if header.isfile():
        return Member(name, Slice(plain, header.offset_data, header.size), bool(header.mode & stat.S_IXUSR))
    if header.isdir():
        return Member(name)
    if header.issym():
        return link_member(name, header.linkname)
    if not header.islnk():
        raise unsafe(name, "is a device, a pipe or another special file")
    is_inside = not header.linkname.startswith("/") and ".." not in header.linkname.split("/")
    first = tree.members.get(normal_path(header.linkname)) if is_inside else None
    if not first or first.is_folder:
        raise unsafe(name, "is a hard link to a file outside the archive")
    return replace(first, path=name)


class _ZipReader(io.BufferedReader):
    """Refuses a directory that is too large before `zipfile`, which reads it at once, has parsed it."""

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > rules.MAX_NAME_BYTES + 150 * rules.MAX_ENTRIES:
            raise too_many()
        data = super().read(size)
        if data.startswith(b"PK\1\2") and data.count(b"PK\1\2") > rules.MAX_ENTRIES:
            raise too_many()
        return data


def _read_zip(archive: ZipFile, limit: int, *, check: bool) -> Tree:
    if sum(info.file_size for info in archive.infolist()) > limit:
        raise _too_large(limit)
    tree = Tree()
    for info in archive.infolist():
        # Some Windows programs write backslashes, and only Unix ones record a mode.
        is_unix = info.create_system == 3
        name = info.orig_filename if is_unix else info.orig_filename.replace("\\", "/")
        mode, content = info.external_attr >> 16 if is_unix else 0, ZipMember(archive, info)
        if info.flag_bits & 1:
            raise InputError(f"its entry {name[:200]!r} is encrypted", "Use an archive with no password.")
        if info.header_offset < 0:
            raise BadZipFile("an entry lies before its start")
        # zipfile expands the other methods with no limit on memory.
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise InputError(f"its entry {name[:200]!r} is not compressed with deflate", "Use a tar archive.")
        if name.endswith("/") or stat.S_ISDIR(mode):
            tree.add(Member(name))
        elif stat.S_ISLNK(mode):
            tree.add(link_member(name, next(content.chunks(), b"").decode(errors="surrogateescape")))
        elif stat.S_IFMT(mode) not in (0, stat.S_IFREG):
            raise unsafe(name, "is a device, a pipe or another special file")
        else:
            tree.add(Member(name, content, bool(mode & stat.S_IXUSR)))
            if check:
                _check(content)
    return tree


def _check(member: ZipMember) -> None:
    """Read a member as sealing may. zipfile alone would not notice a stream that goes on past its size."""
    member.zip.open(member.info).close()
    is_deflated = member.is_deflated and member.info.compress_size
    size = 0
    for chunk in (plain for _, plain in member.both_forms()) if is_deflated else member.chunks():
        if (size := size + len(chunk)) > member.size:
            break
    if size != member.size:
        raise BadZipFile(f"{member.info.filename!r} does not have the size that it states")
