"""Reading what users wrote, and writing so that an interruption loses nothing."""

import codecs
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from builder.errors import InputError, Origin, shown

MAX_TEXT_BYTES = 16_000_000


def read_text(path: Path, named_at: Origin | None = None) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it, with line ends as `\\n`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        remedy = "Correct the path; it is relative to the file that names it."
        raise InputError(f"cannot read {shown(path)}: {error.strerror}", remedy, named_at) from None
    if len(data) > MAX_TEXT_BYTES:
        raise InputError("the file is larger than 16 MB", "Check that it is the right file.", Origin(path))
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        origin = Origin(path, data.count(b"\n", 0, error.start) + 1)
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8.", origin) from None
    if "\0" in text:
        raise InputError("the file is not UTF-8 text: it holds NULs", "Save it as UTF-8.", Origin(path))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> bool:
    """Write atomically, unless the file holds this already. Returns whether it changed."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data:
        return False
    with replacing(path) as file:
        file.write(data)
    return True
