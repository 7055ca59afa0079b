"""Streaming files into the cache. A download resumes where an earlier attempt stopped."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import BinaryIO, TypeVar

import requests
import urllib3

from builder.adapters import http
from builder.adapters.cache import Cache, Store
from builder.errors import RefusedError
from builder.model.sources import without_login
from builder.progress import Progress, track

T = TypeVar("T")

CONNECTIONS = 8
_CHUNK_BYTES = 1 << 18
_UNKNOWN_SIZE = 1 << 62

Get = Callable[[Mapping[str, str]], requests.Response]
"""One attempt at a streamed GET with these headers."""


@dataclass(frozen=True)
class Remote:
    url: str
    request: Get | None = None
    """Replaces the plain GET for a registry, which has its own authentication."""

    @classmethod
    def of_file(cls, path: Path) -> "Remote":
        """A file on this machine, which is read as a download is."""

        def request(_: Mapping[str, str]) -> requests.Response:
            response = requests.Response()
            response.status_code, response.headers["Content-Length"] = 200, str(path.stat().st_size)
            response.raw = urllib3.HTTPResponse(path.open("rb"), preload_content=False)
            return response

        return cls(path.as_uri(), request)

    def get(self, headers: Mapping[str, str]) -> requests.Response:
        if self.request:
            return self.request(headers)
        return http.send("GET", self.url, headers=headers, stream=True)

    def exists(self) -> bool:
        if not self.request:
            return http.exists(self.url)
        with http.retrying(self.url, lambda: self.get({})) as response:
            return response.status_code not in (404, 410)


@dataclass(frozen=True)
class Download:
    name: str
    source: str
    sha256: str
    size: int
    locate: Callable[[], Remote | None]
    """Finds the file, or returns None if it is not listed. Called late, because it may send a request."""
    hash_remedy: str = ""
    """The remedy for a wrong hash, if this file has one of its own."""


class _GoneError(Exception):
    """The server has no such file."""


class StoppedError(Exception):
    """Another transfer failed, or the user interrupted."""


class Transfers:
    """Parallel transfers that share one progress bar. The first failure stops the rest."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._stopped = Event()

    def advance(self, size: int) -> None:
        if self._stopped.is_set():
            raise StoppedError
        self._progress.advance(size)

    def run(self, transfer: Callable[[T], int], items: Iterable[T]) -> int:
        """Transfer the items in parallel, and return the total number of bytes moved."""
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            futures = [pool.submit(transfer, each) for each in items]
            return sum(future.result() for future in as_completed(futures))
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


def download_all(
    cache: Cache,
    store: Store,
    title: str,
    downloads: Sequence[Download],
    hash_remedy: str,
    *,
    one_by_one: bool = False,
) -> tuple[int, list[Download]]:
    """Return the bytes received and the files that are gone. `hash_remedy` is shown for a wrong hash."""
    gone: list[Download] = []

    def transfer(file: Download) -> int:
        with suppress(_GoneError), http.naming(file.source):
            if remote := file.locate():
                return _download(cache, store, file, remote, transfers, hash_remedy)
        gone.append(file)
        return 0

    if not downloads:
        return 0, []
    with cache.in_use(), track(title, sum(file.size for file in downloads)) as progress:
        transfers = Transfers(progress)
        if one_by_one:
            return sum(map(transfer, downloads)), gone
        # The largest go first, so that none is left running alone at the end.
        return transfers.run(transfer, sorted(downloads, key=lambda file: -file.size)), gone


def _download(
    cache: Cache, store: Store, file: Download, remote: Remote, transfers: Transfers, hash_remedy: str
) -> int:
    path = _partial_path(cache, file.sha256)
    with cache.exclusive(f"download-{path.name}"):
        if store.has(file.sha256):  # Another process was quicker.
            transfers.advance(file.size)
            return 0
        with path.open("a+b") as stream:
            partial = _Partial(stream, file.size, transfers)
            partial.complete(remote, path.name)
        if partial.hash.hexdigest() != path.name:
            path.unlink(missing_ok=True)
            served = f"a file with SHA-256 {partial.hash.hexdigest()}"
            served = f"more than the {file.size} bytes expected" if partial.length > file.size else served
            cause = f"{file.name} has the wrong hash: it should be {path.name},"
            raise RefusedError(f"{cause}\nbut {file.source} served {served}", file.hash_remedy or hash_remedy)
        store.adopt(path, file.sha256)
    return partial.received


def download_unknown(
    cache: Cache, url: str | Remote, source: str, progress: Progress, expected: str = ""
) -> tuple[str, int] | None:
    """Download a file that is not locked yet. Returns its SHA-256 and size, or None if it is gone.

    `expected` is the hash that it should have, if the spec gives one. The caller compares the two.
    """
    remote = Remote(url) if isinstance(url, str) else url
    key = expected or hashlib.sha256(without_login(remote.url).encode()).hexdigest()
    with suppress(_GoneError), http.naming(source), cache.in_use(), cache.exclusive(f"download-{key}"):
        path, version = _partial_path(cache, key), None if expected else _Version(cache, key)
        with path.open("a+b") as stream:
            partial = _Partial(stream, _UNKNOWN_SIZE, Transfers(progress), version)
            try:
                partial.complete(remote, expected)
            except _UnchangedError as unchanged:
                return unchanged.sha256, cache.files.path(unchanged.sha256).stat().st_size
        sha256 = partial.hash.hexdigest()
        cache.files.adopt(path, sha256)
        if version:
            version.remember(version.validator, sha256)
        return sha256, partial.length
    return None


class _UnchangedError(Exception):
    """The server's file is the one that an earlier download put into the cache."""

    def __init__(self, sha256: str) -> None:
        self.sha256 = sha256


class _Version:
    """Which version of an address was last read. With no hash to check, two must never be joined."""

    def __init__(self, cache: Cache, key: str) -> None:
        self._cache, self._key = cache, key
        record: list[str] = cache.read_record("validators", key) or ["", ""]
        self.validator, self.sha256 = record

    def remember(self, validator: str, sha256: str = "") -> None:
        self.validator, self.sha256 = validator, sha256
        self._cache.write_record("validators", self._key, [validator, sha256])

    def conditions(self, resuming: bool) -> dict[str, str]:
        if resuming:
            return {"If-Range": self.validator}
        is_cached = self.sha256 and self.validator.startswith('"') and self._cache.files.has(self.sha256)
        return {"If-None-Match": self.validator} if is_cached else {}


def _validator(response: requests.Response) -> str:
    etag = response.headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")


class _Partial:
    """A partly downloaded file and its running hash."""

    def __init__(
        self, file: BinaryIO, size: int, transfers: Transfers, version: _Version | None = None
    ) -> None:
        self._file, self._size, self._transfers, self._version = file, size, transfers, version
        self.hash, self.length, self.received = hashlib.sha256(), 0, 0
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            self._count(chunk)
        self.resumed = self.length > 0

    def clear(self) -> None:
        self._file.truncate(0)
        self._transfers.advance(-self.length)
        self.hash, self.length, self.resumed = hashlib.sha256(), 0, False

    def complete(self, remote: Remote, sha256: str) -> None:
        try:
            http.retrying(remote.url, lambda: self._attempt(remote.get), progress=lambda: self.length)
        except BaseException:
            if not self.length:
                Path(self._file.name).unlink()
            raise
        if self.resumed and sha256 not in ("", self.hash.hexdigest()):
            # The bytes from the earlier attempt may be corrupt, so start over once.
            self.clear()
            self.complete(remote, "")

    def _attempt(self, get: Get) -> None:
        if self.length >= self._size:
            return
        if (version := self._version) and not version.validator:
            self.clear()
        resume = {"Range": f"bytes={self.length}-"} if self.length else {}
        conditions = version.conditions(bool(resume)) if version else {}
        with get({"Accept-Encoding": "identity"} | resume | conditions) as response:
            if version and response.status_code == 304 and "If-None-Match" in conditions:
                raise _UnchangedError(version.sha256)
            if response.status_code in (404, 410):
                raise _GoneError
            if response.status_code == 416 or (response.status_code == 206 and not self._fits(response)):
                self.clear()
                raise http.TryAgainError("it refuses to resume", pause=0)
            http.expect_success(response)
            self.resumed = response.status_code == 206
            if not self.resumed:
                self.clear()
                if version:
                    version.remember(_validator(response))
            # Read raw, as some servers label a .tar.gz gzip-encoded. `read1` loses no data on a disconnect.
            while self.length <= self._size and (chunk := response.raw.read1(_CHUNK_BYTES, False)):
                self._file.write(chunk)
                self.received += len(chunk)
                self._count(chunk)
            framed = "Content-Length" in response.headers or response.raw.chunked
        if self.length < self._size < _UNKNOWN_SIZE and not framed:
            raise http.TryAgainError("the connection was cut")

    def _fits(self, part: requests.Response) -> bool:
        """Whether a part is the whole rest of this file. Some servers ignore If-Range."""
        if not self._version:
            return True
        span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", part.headers.get("Content-Range", ""))
        is_rest = span is not None and (int(span[1]), int(span[2]) + 1) == (self.length, int(span[3]))
        return is_rest and _validator(part) in ("", self._version.validator)

    def _count(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        self.length += len(chunk)
        self._transfers.advance(len(chunk))
