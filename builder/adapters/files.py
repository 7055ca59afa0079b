"""Reads users' text files, and writes files atomically."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import webencodings

from builder.errors import InputError, Origin, shown

MAX_TEXT_BYTES = 16_000_000


def read_text(path: Path, named_at: Origin | None = None) -> str:
    """The file's text, with line ends as `\\n`."""
    data = read_bytes(path, "Correct the path; it is relative to the file that names it.", named_at)
    text, _ = decode(data, path)
    if "\0" in text:
        raise InputError("the file is not UTF-8 text: it holds NULs", "Save it as UTF-8.", Origin(path))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, remedy: str, named_at: Origin | None = None, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Reads at most one byte past the limit, which `decode` then refuses."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {shown(path)}: {error.strerror}", remedy, named_at) from None


def decode(data: bytes, path: Path, limit: int = MAX_TEXT_BYTES) -> tuple[str, str]:
    """The text and its codec: UTF-8, unless a byte order mark says UTF-16, as PowerShell's files do."""
    if len(data) > limit:
        cause = f"the file is larger than {limit // 10**6} MB"
        raise InputError(cause, "Check that it is the right file, or split it.", Origin(path))
    try:
        text, encoding = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        origin = Origin(path, error.object.count(b"\n", 0, error.start) + 1)
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8.", origin) from None
    return text, encoding.codec_info.name


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is completely written."""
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
