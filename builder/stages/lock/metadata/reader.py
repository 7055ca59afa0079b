"""Reads one locked file's facts, from the cache if the file is there, and otherwise from its source."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from builder.adapters import http, ranges
from builder.adapters.download import Remote
from builder.adapters.hub import Hub
from builder.adapters.sources.fetcher import Fetcher, is_made_locally
from builder.errors import ImagebuildError, RefusedError
from builder.formats.model_card import CARD, card_licenses
from builder.model.downloads import downloads_of
from builder.model.lock import CondaPackage, DebianPackage, DownloadedFile, Lock, LockedFile, PipPackage
from builder.model.metadata import Facts
from builder.model.sources import is_direct
from builder.stages.lock.job import LockJob
from builder.stages.lock.metadata.base import base_facts
from builder.stages.lock.metadata.debs import deb_facts
from builder.stages.lock.metadata.python import conda_facts, sdist_facts, wheel_facts

_ZIP_FILES = (".whl", ".conda", ".zip")


class Reader:
    def __init__(self, job: LockJob, lock: Lock) -> None:
        self._job, self._lock, self._files = job, lock, job.project.cache.files
        self._fetcher = Fetcher.of(job.project.settings, job.definition, lock)

    def is_local(self, pin: LockedFile) -> bool:
        base = self._lock.base
        needed = base.layers if base and pin == base.manifest else [pin]
        return not isinstance(pin, DownloadedFile) and all(self._files.has(file.sha256) for file in needed)

    def reach(self, pin: LockedFile) -> None:
        """Ask the pin's source something small, to learn whether it answers."""
        with http.naming(pin.source):
            if isinstance(pin, DownloadedFile):
                self._card(pin)
            elif not is_made_locally(pin) and (remote := self._locate(pin)):
                remote.exists()

    def read(self, pin: LockedFile) -> Facts:
        try:
            with http.naming(pin.source):
                return self._read(pin)
        except ImagebuildError:
            raise
        except Exception as error:  # Each archive format and decompressor has errors of its own.
            raise RefusedError(f"it cannot be read: {error}", "Tell whoever publishes it.") from None

    def _read(self, pin: LockedFile) -> Facts:
        if isinstance(pin, DownloadedFile):
            return Facts(name=pin.name, licenses=card_licenses(self._card(pin).decode(errors="replace")))
        if (base := self._lock.base) and pin == base.manifest:
            ranges.require_small(sum(layer.size for layer in base.layers if not self.is_local(layer)))
            self._fetcher.fetch(base.layers)
            return base_facts(self._job.project.cache, base)
        with self._open(pin) as file:
            if isinstance(pin, DebianPackage):
                return deb_facts(file, pin)
            if isinstance(pin, CondaPackage):
                return conda_facts(file, pin)
            return wheel_facts(file, pin) if pin.file.endswith(".whl") else sdist_facts(file, pin)

    @contextmanager
    def _open(self, pin: LockedFile) -> Iterator[IO[bytes]]:
        """A file that is only looked into stays out of the cache, where `--repair` would count it as safe."""
        if is_made_locally(pin):
            self._fetcher.fetch([pin])
        if self.is_local(pin):
            with self._files.path(pin.sha256).open("rb") as file:
                yield file
        elif remote := self._locate(pin):
            with ranges.open_remote(remote, pin, in_parts=pin.file.endswith(_ZIP_FILES)) as file:
                yield file
        else:
            raise ranges.gone(pin)

    def _locate(self, pin: LockedFile) -> Remote | None:
        if not isinstance(pin, PipPackage) or is_direct(pin.source):
            return self._fetcher.locate(pin)
        # The solver has often read this page already.
        for file in self._job.page(pin.source, pin.name):
            if file.filename == pin.filename:
                return Remote.of_file(file.path) if file.path else Remote(file.url)
        return None

    def _card(self, pin: DownloadedFile) -> bytes:
        locked = self._lock.download(pin.source)
        for file in locked.files if locked else ():
            if file.file == CARD and self._files.has(file.sha256):
                return self._files.path(file.sha256).read_bytes()
        download = next(
            d for d in downloads_of(self._job.definition, self._lock.platform) if d.source == pin.source
        )
        remote = Hub(download, self._job.project.settings.hf_mirror).file(pin.revision or "", CARD)

        def attempt() -> bytes:
            with remote.get({}) as response:
                return b"" if response.status_code == 404 else http.expect_success(response).content

        return http.retrying(remote.url, attempt)
