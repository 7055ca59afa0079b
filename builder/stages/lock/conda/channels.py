"""The indexes of an image's conda channels, read with rattler."""

import asyncio
import os
import re
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import rattler
from rattler import (
    BuildString,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
)
from rattler.exceptions import GatewayError, InstallerError, InvalidMatchSpecError, SolverError
from rattler.networking import AddHeadersMiddleware, Client, RetryMiddleware

from builder.adapters import http
from builder.adapters.credentials import login_for
from builder.adapters.http import naming
from builder.adapters.process import redact
from builder.errors import InputError, SurroundingsError
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage
from builder.model.sources import without_login
from builder.stages.lock.job import LockJob

T = TypeVar("T")


def name_in(spec: MatchSpec | str) -> str:
    return str((MatchSpec(spec) if isinstance(spec, str) else spec).name.normalized)


def hash_of(record: RepoDataRecord) -> str:
    return (record.sha256 or b"").hex()


def released(record: RepoDataRecord) -> datetime | None:
    """The release time that rattler compares with its cut-off."""
    return record.indexed_timestamp or record.timestamp


@contextmanager
def _trusting(bundle: str) -> Iterator[None]:
    """Set SSL_CERT_FILE while rattler creates a client. It has no other setting for a CA."""
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = bundle
    try:
        yield
    finally:
        if before is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = before


class Channels:
    def __init__(self, job: LockJob) -> None:
        self._job = job
        self._addresses = {name: job.sources.conda_channel(name) for name in job.sources.channels}
        self._urls = {
            name: rattler.Channel(without_login(url)).base_url for name, url in self._addresses.items()
        }
        with _trusting(http.ca_bundle()):
            self._client = Client([RetryMiddleware(3), AddHeadersMiddleware(self._login_header)], timeout=600)
        self._gateway = rattler.Gateway(job.project.cache.folder("conda-index"), client=self._client)
        # Assume only what every node has: no GPU driver, and the architecture's baseline CPU.
        self.virtual_packages = {
            "__unix": ("0", "0"),
            "__linux": ("5.10", "0"),
            "__glibc": (job.glibc, "0"),
            "__archspec": ("1", job.platform.machine),
        }

    def __str__(self) -> str:
        return " or ".join(self._urls)

    def match_spec(self, dependency: Dependency) -> MatchSpec:
        channel, _, text = dependency.text.rpartition("::")
        channel = re.sub(r"/(noarch|linux-\w+)$", "", channel.strip())
        if "://" in dependency.text or "channel=" in text:
            cause = f"{http.shown_url(dependency.text)!r} names a channel or a file by its address"
            raise InputError(
                cause, "Name the channel in [sources], and write channel::package.", dependency.origin
            )
        if channel and channel not in self._urls:
            cause = f"{dependency.text!r} asks for the channel {channel}, which is not among the sources"
            remedy = f'Add "{channel}" to conda in [sources], or take the package from {self}.'
            raise InputError(cause, remedy, dependency.origin)
        try:
            return MatchSpec(f"{self._urls[channel]}::{text}" if channel and len(self._urls) > 1 else text)
        except InvalidMatchSpecError as error:
            cause = f"{dependency.text!r} is not a conda requirement: {error}"
            raise InputError(
                cause, 'Write it as "name", "name=1.2" or "name>=1,<2".', dependency.origin
            ) from None

    def source_of(self, record: RepoDataRecord) -> str:
        return next(
            name for name, url in self._urls.items() if url.rstrip("/") == str(record.channel).rstrip("/")
        )

    def pin_of(self, record: RepoDataRecord) -> CondaPackage:
        if not record.sha256 or record.size is None:
            cause = f"{self.source_of(record)} gives no SHA-256 or size for {record.file_name}"
            raise SurroundingsError(cause, "Ask for a newer version, or use a mirror that keeps them.")
        return CondaPackage(
            name=record.name.normalized,
            version=str(record.version),
            source=self.source_of(record),
            file=f"{record.subdir}/{record.file_name}",
            size=record.size,
            sha256=hash_of(record),
            needs=tuple(sorted({name_in(need) for need in record.depends if not need.startswith("__")})),
        )

    def records(self, names: Iterable[str], subdir: str | None = None) -> list[RepoDataRecord]:
        """Every build of these packages."""
        subdirs = [Subdir(subdir or self._job.platform.conda_subdir), Subdir("noarch")]
        urls, specs = list(self._urls.values()), list(names)
        found = self._wait(
            lambda: self._gateway.query(urls, subdirs, specs, False, channel_relations="disabled")
        )
        return [record for records in found for record in records]

    def solve(
        self, specs: Sequence[MatchSpec], limits: Sequence[MatchSpec], prefer: Sequence[RepoDataRecord]
    ) -> list[RepoDataRecord] | str:
        """Solve with rattler, keeping what it can of `prefer`. On failure, return its explanation."""
        virtual = [
            GenericVirtualPackage(PackageName(name), Version(version), BuildString(build))
            for name, (version, build) in self.virtual_packages.items()
        ]
        backdated = {hash_of(record): record for record in self._exempt}
        solve = partial(
            rattler.solve,
            list(self._urls.values()),
            specs,
            self._gateway,
            [Subdir(self._job.platform.conda_subdir), Subdir("noarch")],
            locked_packages=[backdated.get(hash_of(record), record) for record in prefer],
            virtual_packages=virtual,
            constraints=limits,
            exclude_newer=self._job.cutoff,
            timestamp_policy="allow-missing",
            additional_packages=self._exempt,
            channel_relations="disabled",
        )
        try:
            return self._wait(solve)
        except SolverError as error:
            return str(error).strip()

    def install(self, records: list[RepoDataRecord], prefix: Path) -> None:
        """Install the packages into a prefix on this machine."""
        packages = self._job.project.cache.folder("conda-packages")
        self._wait(
            lambda: rattler.install(records, prefix, packages, show_progress=False, client=self._client)
        )

    @cached_property
    def _exempt(self) -> list[RepoDataRecord]:
        """Locked packages newer than the cut-off, backdated because rattler allows no exceptions."""
        job = self._job
        names = {file.name for file in job.exempt_files if isinstance(file, CondaPackage)}
        locked = [record for record in self.records(names) if hash_of(record) in job.exempt] if names else []
        late = [record for record in locked if not job.offers(None, released(record))]
        for record in late:
            record.timestamp, record.indexed_timestamp = job.cutoff, None
        return late

    def _login_header(self, host: str, path: str) -> dict[str, str] | None:
        for address in self._addresses.values():
            parts = urlsplit(address)
            if host == parts.hostname and path.startswith(f"{parts.path}/") and (login := login_for(address)):
                return {"Authorization": login.header}
        return None

    def _wait(self, work: Callable[[], Coroutine[Any, Any, T]], *, again: bool = True) -> T:
        try:
            return asyncio.run(work())
        except (GatewayError, InstallerError) as error:
            if not again:
                cause = f"cannot read from {self}: {redact(str(error))}"
                raise SurroundingsError(cause, "Try again; imagebuild doctor tries each source.") from None
        # Our HTTP client gives clearer errors (DNS, certificate, login) and can get a login from keyring.
        for name, address in self._addresses.items():
            with naming(name):
                http.expect_success(
                    http.request("GET", f"{address}/noarch/repodata.json", stream=True)
                ).close()
        return self._wait(work, again=False)
