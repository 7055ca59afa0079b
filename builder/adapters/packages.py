"""Reads the contents of .deb files, conda packages and wheels."""

import lzma
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from isal import isal_zlib

from builder.adapters.archive import CHUNK, Entry, Slice, read_tar
from builder.errors import RefusedError

MERGED_FOLDERS = ("bin", "sbin", "lib", "lib64")


def deb_entries(deb: Path, name: str, spool: Path) -> list[Entry]:
    """List a .deb's files, with /bin, /lib and so on moved under /usr. Their bytes go to `spool`."""
    with deb.open("rb") as file, spool.open("wb") as out:
        file.seek(len(b"!<arch>\n"))
        while (header := file.read(60)) and not header.startswith(b"data.tar"):
            size = int(header[48:58])
            file.seek(size + size % 2, 1)
        if not header.startswith((b"data.tar.xz", b"data.tar.gz")):
            raise RefusedError(f"{name} is not packed as Debian packs its files", "Check the Debian mirror.")
        unpacker = lzma.LZMADecompressor() if b".xz" in header[:16] else zlib.decompressobj(31)
        for chunk in Slice(deb, file.tell(), int(header[48:58])).chunks():
            out.write(unpacker.decompress(chunk))
    return [
        replace(entry, path=f"usr/{entry.path}") if entry.path.partition("/")[0] in MERGED_FOLDERS else entry
        for entry in read_tar(spool, name)
        if entry.path not in MERGED_FOLDERS
    ]


def conda_member(package: Path, name: str, member: str) -> bytes:
    from conda_package_streaming.package_streaming import stream_conda_component

    with package.open("rb") as packed:
        for tar, found in stream_conda_component(name, packed):
            if found.name == member and (file := tar.extractfile(found)):
                return bytes(file.read())
    raise RefusedError(f"{name} has no {member}", "Run imagebuild lock --upgrade.")


@dataclass(frozen=True, slots=True)
class ZipMember:
    zip: ZipFile
    info: ZipInfo

    @property
    def size(self) -> int:
        return self.info.file_size

    @property
    def is_deflated(self) -> bool:
        return self.info.compress_type == ZIP_DEFLATED

    def chunks(self) -> Iterator[bytes]:
        with self.zip.open(self.info) as file:
            while chunk := file.read(CHUNK):
                yield chunk

    def both_forms(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the member in chunks, as pairs of raw deflate data and decompressed data."""
        path = Path(str(self.zip.filename))
        header = b"".join(Slice(path, self.info.header_offset, 30).chunks())
        start = self.info.header_offset + 30 + sum(struct.unpack_from("<HH", header, 26))
        # ISA-L inflates twice as fast as zlib, and that is most of the work for a CUDA image.
        inflater, crc, size = isal_zlib.decompressobj(-15), 0, 0
        with suppress(isal_zlib.error):  # type: ignore[arg-type]
            for packed in Slice(path, start, self.info.compress_size).chunks():
                plain = inflater.decompress(packed, CHUNK)
                while packed or plain:
                    crc, size = isal_zlib.crc32(plain, crc), size + len(plain)
                    yield packed, plain
                    packed, plain = b"", inflater.decompress(inflater.unconsumed_tail, CHUNK)
        if not inflater.eof or inflater.unused_data or (crc, size) != (self.info.CRC, self.size):
            raise BadZipFile(f"its member {self.info.filename} is damaged")
