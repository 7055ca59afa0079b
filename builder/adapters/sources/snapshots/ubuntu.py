"""Ubuntu's service shows the archive at any given time, and has no API.

A lock records no time, so one is found by bisection: an index tells whether the locked version was still
to come, or was superseded. A lock's packages were all in the archive together, so one time mostly serves all.
"""

import lzma
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from builder.adapters.download import Remote
from builder.adapters.sources.snapshots.service import Service
from builder.errors import SurroundingsError
from builder.model.debian_version import version_key
from builder.model.lock import LockedFile
from builder.model.platform import Platform

FIRST_SNAPSHOT = datetime(2023, 3, 1, tzinfo=UTC)
_HOUR = timedelta(hours=1)
_VERSION = re.compile(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)", re.MULTILINE)


class Timeline:
    def __init__(self, service: Service, release: str, platform: Platform) -> None:
        self._service, self._release, self._arch = service, release, platform.arch
        self._useful: list[str] = []
        self._indexes: dict[str, dict[str, str]] = {}

    def locate(self, file: LockedFile) -> Remote | None:
        path = quote(file.file)
        stamp = next((each for each in self._useful if self._service.has(f"{each}/{path}")), None)
        if not stamp and (stamp := self._bisect(file)):
            self._useful.insert(0, stamp)
        return self._service.file(f"{stamp}/{path}") if stamp else None

    def _bisect(self, file: LockedFile) -> str | None:
        hours = (datetime.now(UTC) - FIRST_SNAPSHOT) // _HOUR
        # With a power of two, every run asks for the same times, which the service's caches then have.
        low, high = 0, 1 << hours.bit_length()
        while low < high:
            if (middle := (low + high) // 2) > hours:
                high = middle
                continue
            stamp = (FIRST_SNAPSHOT + middle * _HOUR).strftime("%Y%m%dT%H%M%SZ")
            if self._service.has(f"{stamp}/{quote(file.file)}"):
                return stamp
            listed = self._versions(stamp, file).get(file.name)
            if listed and version_key(listed) >= version_key(file.version):
                high = middle
            else:
                low = middle + 1
        return None

    def _versions(self, stamp: str, file: LockedFile) -> dict[str, str]:
        """A release's own suite never changes, so a file that was dropped is from one of the other two."""
        suite = f"{self._release}-{'security' if file.source.endswith('-security') else 'updates'}"
        component = file.file.removeprefix("pool/").partition("/")[0]
        path = f"{stamp}/dists/{suite}/{quote(component)}/binary-{self._arch}/Packages.xz"
        if path not in self._indexes:
            try:
                text = lzma.decompress(packed) if (packed := self._service.read(path)) else b""
            except lzma.LZMAError:
                cause = f"its index of {suite} is malformed"
                raise SurroundingsError(cause, "Check its address and the proxy.") from None
            self._indexes[path] = dict(_VERSION.findall(text.decode(errors="replace")))
        return self._indexes[path]
