"""Streaming one file of known hash into the cache, going on from where an earlier try stopped."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from threading import Event
from typing import BinaryIO, TypeVar

import requests

from builder.adapters import http
from builder.adapters.cache import Cache, Store
from builder.progress import Step

T = TypeVar("T")

CONNECTIONS = 8
_CHUNK_BYTES = 1 << 18
_UNKNOWN_SIZE = 1 << 62

Get = Callable[[Mapping[str, str]], requests.Response]
"""One attempt at a streamed GET with these headers."""


class GoneError(Exception):
    """The server has no such file."""


class WrongHashError(Exception):
    """Carries a description of what was served."""


class StoppedError(Exception):
    """Another transfer failed, or the user interrupted."""


class Transfers:
    """Several transfers under one progress step. The first failure stops the rest."""

    def __init__(self, progress: Step) -> None:
        self._progress = progress
        self._stopped = Event()

    def advance(self, size: int) -> None:
        if self._stopped.is_set():
            raise StoppedError
        self._progress.advance(size)

    def run(self, transfer: Callable[[T], int], items: Iterable[T]) -> int:
        """The sum of the bytes that each transfer says it moved."""
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            return sum(
                done.result() for done in as_completed([pool.submit(transfer, each) for each in items])
            )
        except BaseException:
            self._stopped.set()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def bytes_begun(cache: Cache, sha256: str) -> int:
    """How much of a file an earlier download left behind."""
    try:
        return _partial_path(cache, sha256).stat().st_size
    except FileNotFoundError:
        return 0


def _partial_path(cache: Cache, sha256: str) -> Path:
    return cache.folder("partial") / sha256.removeprefix("sha256:")


def download(
    cache: Cache, store: Store, url: str, sha256: str, size: int, transfers: Transfers, get: Get | None = None
) -> int:
    """Returns the bytes received, which are none if another process was quicker."""
    path = _partial_path(cache, sha256)
    get = get or _plain_get(url)
    with cache.exclusive(f"download-{path.name}"):
        if store.has(sha256):
            transfers.advance(size)
            return 0
        with path.open("a+b") as file:
            partial = _Partial(file, size, transfers)
            try:
                partial.complete(url, get)
                if partial.hash.hexdigest() != path.name and partial.resumed:
                    # The fault may lie in the part that was there already.
                    partial.clear()
                    partial.complete(url, get)
            finally:
                if not partial.length:
                    path.unlink()
        if partial.hash.hexdigest() != path.name:
            path.unlink(missing_ok=True)
            served = f"a file with SHA-256 {partial.hash.hexdigest()}"
            raise WrongHashError(f"more than the {size} bytes expected" if partial.length > size else served)
        store.adopt(path, sha256)
    return partial.received


def download_unknown(cache: Cache, url: str, progress: Step) -> tuple[str, int]:
    """Into the cache, for a file whose source gives no hash. Returns its SHA-256 and size."""
    with cache.scratch() as folder:
        with (folder / "file").open("a+b") as file:
            partial = _Partial(file, _UNKNOWN_SIZE, Transfers(progress))
            partial.complete(url, _plain_get(url))
        cache.files.adopt(folder / "file", partial.hash.hexdigest())
    return partial.hash.hexdigest(), partial.length


def _plain_get(url: str) -> Get:
    return lambda headers: http.send("GET", url, headers=headers, stream=True)


class _Partial:
    """The start of a file, and the hash of it so far."""

    def __init__(self, file: BinaryIO, size: int, transfers: Transfers) -> None:
        self._file, self._size, self._transfers = file, size, transfers
        self.hash, self.length, self.received = hashlib.sha256(), 0, 0
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            self._count(chunk)
        self.resumed = self.length > 0

    def clear(self) -> None:
        self._file.truncate(0)
        self._transfers.advance(-self.length)
        self.hash, self.length, self.resumed = hashlib.sha256(), 0, False

    def complete(self, url: str, get: Get) -> None:
        http.retrying(url, lambda: self._attempt(get), headway=lambda: self.length)

    def _attempt(self, get: Get) -> None:
        if self.length >= self._size:
            return
        headers = {"Accept-Encoding": "identity"} | (
            {"Range": f"bytes={self.length}-"} if self.length else {}
        )
        with get(headers) as response:
            if response.status_code in (404, 410):
                raise GoneError
            if response.status_code == 416:
                self.clear()
                raise http.TryAgainError("it refuses to resume", pause=0)
            http.expect_success(response)
            self.resumed = response.status_code == 206
            if not self.resumed:
                self.clear()
            # Not decoded: some servers label a .tar.gz as gzip-encoded. `read1` keeps what came before a cut.
            while self.length <= self._size and (chunk := response.raw.read1(_CHUNK_BYTES, False)):
                self._file.write(chunk)
                self.received += len(chunk)
                self._count(chunk)
            framed = "Content-Length" in response.headers or response.raw.chunked
        if self.length < self._size < _UNKNOWN_SIZE and not framed:
            raise http.TryAgainError("the connection was cut")

    def _count(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        self.length += len(chunk)
        self._transfers.advance(len(chunk))
