"""conda-forge's index, read with rattler."""

import asyncio
import os
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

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
from rattler.exceptions import GatewayError, InvalidMatchSpecError, SolverError
from rattler.networking import AuthenticationMiddleware, Client, RetryMiddleware

from builder.adapters import http
from builder.errors import InputError, SurroundingsError
from builder.model.lock import CondaPackage
from builder.stages.lock.demands import Demand
from builder.stages.lock.job import Job

T = TypeVar("T")

CHANNEL = "conda-forge"


def match_spec(demand: Demand) -> MatchSpec:
    channel, _, text = demand.text.rpartition("::")
    if channel not in ("", CHANNEL) or "://" in text or "channel=" in text:
        cause = f"{http.shown_url(demand.text)!r} asks for another channel than {CHANNEL}"
        raise InputError(cause, f"Take the package from {CHANNEL}, or with pip.", demand.origin)
    try:
        return MatchSpec(text)
    except InvalidMatchSpecError as error:
        cause = f"{demand.text!r} is not a conda requirement: {error}"
        raise InputError(cause, 'Write it as "name", "name=1.2" or "name>=1,<2".', demand.origin) from None


def name_in(spec: MatchSpec | str) -> str:
    return str((MatchSpec(spec) if isinstance(spec, str) else spec).name.normalized)


def hash_of(record: RepoDataRecord) -> str:
    return (record.sha256 or b"").hex()


def pin_of(record: RepoDataRecord) -> CondaPackage:
    if not record.sha256 or record.size is None:
        cause = f"{CHANNEL} gives no SHA-256 or size for {record.file_name}"
        raise SurroundingsError(cause, "Ask for a newer version, or use a mirror that keeps them.")
    return CondaPackage(
        name=record.name.normalized,
        version=str(record.version),
        source=CHANNEL,
        file=f"{record.subdir}/{record.file_name}",
        size=record.size,
        sha256=hash_of(record),
        needs=tuple(sorted({name_in(need) for need in record.depends if not need.startswith("__")})),
    )


class Channel:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._url = job.sources.conda_channel(CHANNEL)
        # rattler has no setting for a CA, and reads only this variable.
        os.environ["SSL_CERT_FILE"] = http.ca_bundle()
        client = Client([RetryMiddleware(3), AuthenticationMiddleware()], timeout=600)
        self._gateway = rattler.Gateway(job.project.cache.folder("conda-index"), client=client)
        # What any node offers the image: no GPU driver, and the plainest CPU of its architecture.
        self.virtual_packages = {
            "__unix": ("0", "0"),
            "__linux": ("5.10", "0"),
            "__glibc": (job.glibc, "0"),
            "__archspec": ("1", job.platform.machine),
        }

    def records(self, names: Iterable[str], subdir: str | None = None) -> list[RepoDataRecord]:
        """Every build of these packages."""
        subdirs = [Subdir(subdir or self._job.platform.conda_subdir), Subdir("noarch")]
        query = self._gateway.query([self._url], subdirs, list(names), False, channel_relations="disabled")
        return [record for records in self._wait(query) for record in records]

    def trial(
        self, specs: Sequence[MatchSpec], limits: Sequence[MatchSpec], prefer: Sequence[RepoDataRecord]
    ) -> list[RepoDataRecord] | str:
        """A solution that keeps what it can of `prefer`, or else why there is none."""
        virtual = [
            GenericVirtualPackage(PackageName(name), Version(version), BuildString(build))
            for name, (version, build) in self.virtual_packages.items()
        ]
        solving = rattler.solve(
            [self._url],
            specs,
            self._gateway,
            [Subdir(self._job.platform.conda_subdir), Subdir("noarch")],
            locked_packages=prefer,
            virtual_packages=virtual,
            constraints=limits,
            exclude_newer=self._job.cutoff,
            timestamp_policy="allow-missing",
            channel_relations="disabled",
        )
        try:
            return self._wait(solving)
        except SolverError as error:
            return str(error).strip()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run(work)
        except GatewayError as error:
            # Our own client says better what is wrong: the name, the certificate, the login.
            http.expect_success(http.request("GET", f"{self._url}/noarch/repodata.json", stream=True)).close()
            cause = f"cannot read {CHANNEL}'s index: {http.shown_url(str(error))}"
            raise SurroundingsError(cause, "Try again; imagebuild doctor tries each source.") from None
