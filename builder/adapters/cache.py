"""The cache on disk. Everything in it can be recreated, and several processes may share it."""

import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from builder.adapters.cleanup import afterwards
from builder.adapters.files import file_sha256, write_file
from builder.adapters.rootfs.container import remove_tree
from builder.progress import log

_IN_USE = ".in-use"


class Store:
    """Files named by their SHA-256, with or without the `sha256:` in front.

    Hashing gigabytes on every run would be slow. So a verified file is given a modification time
    taken from its hash, and is hashed again only when some write has moved that time.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, sha256: str) -> Path:
        return self.folder / sha256.removeprefix("sha256:")

    def has(self, sha256: str) -> bool:
        """Whether the file is present and intact. A damaged file is removed."""
        path = self.path(sha256)
        try:
            return path.stat().st_mtime == _stamp(path) or self.verify(sha256)
        except FileNotFoundError:
            return False

    def verify(self, sha256: str) -> bool:
        """Like `has`, but hashes the file regardless of its modification time."""
        path = self.path(sha256)
        with suppress(FileNotFoundError):
            if file_sha256(path) == path.name:
                os.utime(path, (_stamp(path),) * 2)
                return True
            log.warning("removed a damaged file from the cache: %s", path)
            path.unlink()
        return False

    def adopt(self, finished: Path, sha256: str | None = None) -> Path:
        """Move in a file from elsewhere in the cache. It is hashed, unless the caller has done that."""
        path = self.path(sha256 or file_sha256(finished))
        self.folder.mkdir(parents=True, exist_ok=True)
        finished.chmod(0o644)
        os.utime(finished, (_stamp(path),) * 2)
        os.replace(finished, path)
        return path

    def link(self, stored: Path) -> None:
        """Hard-link a file from another store into this one."""
        if not self.has(stored.name):
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path(stored.name).hardlink_to(stored)


def _stamp(path: Path) -> int:
    # A time between 2001 and 2018. It is even, because some file systems have a 2-second resolution.
    return 1_000_000_000 + 2 * int(path.name[:7], 16)


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = Store(root / "files")
        """Locked downloads."""
        self.blobs = Store(root / "blobs")
        """Build outputs: layers, bytecode and wheels."""

    def folder(self, name: str) -> Path:
        """Return a folder in the cache, such as a solver's index cache, creating it if needed."""
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def read_record(self, kind: str, key: str) -> Any:
        """Read a small JSON value. Returns None if it is missing or damaged."""
        try:
            checksum, _, body = (self.root / "records" / kind / key).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return None
        return json.loads(body) if hashlib.sha256(body).hexdigest().encode() == checksum else None

    def write_record(self, kind: str, key: str, value: object) -> None:
        body = json.dumps(value)
        write_file(self.root / "records" / kind / key, f"{hashlib.sha256(body.encode()).hexdigest()}\n{body}")

    def exclusive(self, name: str) -> AbstractContextManager[None]:
        """A lock between processes, which the system frees when its holder dies."""
        return _locked(self.folder("locks") / name, fcntl.LOCK_EX)

    def in_use(self) -> AbstractContextManager[None]:
        """A shared lock that every user of the cache holds. `alone` waits until all of them release it."""
        return _locked(self.folder("locks") / "cache", fcntl.LOCK_SH)

    def alone(self) -> AbstractContextManager[None]:
        return self.exclusive("cache")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder on the cache's disk, after removing those that killed processes left."""
        for left in self.abandoned():
            remove_tree(left)
        with ExitStack() as cleanup:
            cleanup.enter_context(self.in_use())
            with self.exclusive("scratch"):
                path = Path(tempfile.mkdtemp(dir=self.folder("scratch")))
                cleanup.enter_context(_locked(path / _IN_USE, fcntl.LOCK_EX))
            cleanup.enter_context(afterwards(lambda: remove_tree(path)))
            yield path

    def abandoned(self) -> list[Path]:
        """The scratch folders of killed processes."""
        found = []
        with self.exclusive("scratch"):
            for path in self.folder("scratch").iterdir():
                with suppress(OSError), _locked(path / _IN_USE, fcntl.LOCK_EX, wait=False):
                    found.append(path)
        return found


@contextmanager
def _locked(path: Path, mode: int, *, wait: bool = True) -> Iterator[None]:
    with path.open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
            log.debug("waiting for %s", path)
            fcntl.flock(file, mode)
        yield
