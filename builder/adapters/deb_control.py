"""Reads the control file of a .deb, without unpacking the rest."""

import io
import os
import tarfile
from pathlib import Path

import zstandard

from builder.errors import InputError, Origin

_MAGIC, _HEADER_BYTES = b"!<arch>\n", 60
_MAX_CONTROL_BYTES = 64_000_000


def control_of(deb: Path, name: str, origin: Origin) -> str:
    """`name` is the file's, for messages."""
    with deb.open("rb") as file:
        if (start := file.read(len(_MAGIC))) != _MAGIC:
            if start.lstrip().startswith(b"<"):
                remedy = "Name the file itself, and not a page that links to it or asks for a login."
                raise InputError(f"{name} is a web page, not a .deb", remedy, origin)
            if start == b"version ":
                raise InputError(f"{name} is a Git LFS pointer, not a .deb", "Run git lfs pull.", origin)
            raise InputError(f"{name} is not a .deb", "Name a file that dpkg-deb --info can read.", origin)
        try:
            return _control(file)
        except (ValueError, OSError, EOFError, tarfile.TarError, zstandard.ZstdError) as error:
            raise InputError(f"{name} is a damaged .deb: {error}", "Get the file again.", origin) from None


def _control(file: io.BufferedReader) -> str:
    control = None
    while len(header := file.read(_HEADER_BYTES)) == _HEADER_BYTES:
        member, size = header[:16].rstrip(b"/ "), int(header[48:58])
        if not file.tell() <= (end := file.tell() + size) <= os.fstat(file.fileno()).st_size:
            raise ValueError("it is cut short")
        if member.startswith(b"control.tar"):
            control = _from_tar(file.read(min(size, _MAX_CONTROL_BYTES)), zstd=member.endswith(b".zst"))
        elif member.startswith(b"data.tar") and control:
            return control
        file.seek(end + size % 2)
    raise ValueError("it lacks its control file or its data")


def _from_tar(packed: bytes, *, zstd: bool) -> str | None:
    stream = zstandard.ZstdDecompressor().stream_reader(packed) if zstd else io.BytesIO(packed)
    with tarfile.open(fileobj=stream, mode="r|*") as tar:
        for member in tar:
            if member.name.removeprefix("./") == "control" and (file := tar.extractfile(member)):
                return file.read(_MAX_CONTROL_BYTES).decode(errors="replace")
    return None
