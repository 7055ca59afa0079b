"""Reads the control file and the other members of a .deb, without unpacking it."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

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
            return read_control(file)
        except (ValueError, OSError, EOFError, tarfile.TarError, zstandard.ZstdError) as error:
            raise InputError(f"{name} is a damaged .deb: {error}", "Get the file again.", origin) from None


def deb_members(file: IO[bytes], part: str) -> Iterator[tuple[str, tarfile.TarFile, tarfile.TarInfo]]:
    """Each path in the part `control` or `data`, with the archive that it can be read from at that moment."""
    for name, start in _parts(file).items():
        if name.startswith(f"{part}.tar"):
            file.seek(start)
            is_zstd = name.endswith(".zst")
            stream = zstandard.ZstdDecompressor().stream_reader(file, closefd=False) if is_zstd else file
            with tarfile.open(fileobj=stream, mode="r|*") as tar:
                yield from ((member.name.removeprefix("./"), tar, member) for member in tar)


def read_control(file: IO[bytes]) -> str:
    if any(name.startswith("data.tar") for name in _parts(file)):
        for path, tar, member in deb_members(file, "control"):
            if path == "control" and (content := tar.extractfile(member)):
                return content.read(_MAX_CONTROL_BYTES).decode(errors="replace")
    raise ValueError("it lacks its control file or its data")


def _parts(file: IO[bytes]) -> dict[str, int]:
    """Where each member of the outer archive starts, up to the data."""
    length, found = file.seek(0, os.SEEK_END), {}
    file.seek(len(_MAGIC))
    while len(header := file.read(_HEADER_BYTES)) == _HEADER_BYTES:
        name, size = header[:16].rstrip(b"/ ").decode(errors="replace"), int(header[48:58])
        if not file.tell() <= (end := file.tell() + size) <= length:
            raise ValueError("it is cut short")
        found[name] = file.tell()
        if name.startswith("data.tar"):
            break
        file.seek(end + size % 2)
    return found
