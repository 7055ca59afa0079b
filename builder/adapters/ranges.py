"""Reads a remote file without keeping it. Of a zip file, only the parts that are read are requested."""

import hashlib
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from builder.adapters import http
from builder.adapters.archive import CHUNK
from builder.adapters.download import Remote
from builder.errors import RefusedError
from builder.model.lock import LockedFile
from builder.model.wording import human_size

MAX_WHOLE_BYTES = 100_000_000
# A smaller file comes in one request, and so its hash can be checked.
_BLOCK_BYTES = 1 << 19
FETCH_FIRST = "Run imagebuild fetch, and then imagebuild lock --metadata."


@contextmanager
def open_remote(remote: Remote, file: LockedFile, *, in_parts: bool) -> Iterator[IO[bytes]]:
    """A file that is read whole is checked against its hash. One that is read in parts cannot be."""
    start = max(file.size - _BLOCK_BYTES, 0) if in_parts else 0
    with tempfile.SpooledTemporaryFile(8 * _BLOCK_BYTES) as first:
        if _request(remote, file, start, file.size, first):
            yield first
        else:
            yield io.BufferedReader(_Parts(remote, file, first.read()), _BLOCK_BYTES)


def require_small(size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise RefusedError(
            f"lock does not download more than {human_size(MAX_WHOLE_BYTES)} for that", FETCH_FIRST
        )


def gone(file: LockedFile) -> RefusedError:
    return RefusedError(f"{file.source} no longer has it", FETCH_FIRST)


def _request(remote: Remote, file: LockedFile, start: int, end: int, into: IO[bytes]) -> bool:
    """Returns whether the whole file came, as it does from a server that has no ranges."""
    span = f"{start}-{end - 1}"
    headers = {"Accept-Encoding": "identity"} | (
        {"Range": f"bytes={span}"} if end - start < file.size else {}
    )
    other = RefusedError(f"{file.source} serves another file than the locked one", "Check the mirror.")

    def attempt() -> bool:
        require_small(end - start)
        into.seek(0)
        into.truncate()
        with remote.get(headers) as response:
            if response.status_code in (404, 410):
                raise gone(file)
            is_whole = response.status_code == 200
            if response.status_code == 416:
                raise other
            http.expect_success(response)
            require_small(expected := file.size if is_whole else end - start)
            if not is_whole and response.headers.get("Content-Range") != f"bytes {span}/{file.size}":
                raise other
            digest = hashlib.sha256()
            while into.tell() <= expected and (chunk := response.raw.read(CHUNK, False)):
                digest.update(chunk)
                into.write(chunk)
        if into.tell() != expected or (is_whole and digest.hexdigest() != file.sha256):
            raise other
        into.seek(0)
        return is_whole

    return http.retrying(remote.url, attempt)


class _Parts(io.RawIOBase):
    def __init__(self, remote: Remote, file: LockedFile, tail: bytes) -> None:
        self._remote, self._file, self._tail, self._position = remote, file, tail, 0
        self._received = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, tail_start = self._position, self._file.size - len(self._tail)
        if start >= tail_start:
            data = self._tail[start - tail_start :][: len(buffer)]
        else:
            end, received = min(start + len(buffer), tail_start), io.BytesIO()
            self._received += end - start
            require_small(self._received)
            is_whole = _request(self._remote, self._file, start, end, received)
            data = received.getvalue()[start:end] if is_whole else received.getvalue()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
