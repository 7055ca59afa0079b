"""`grype --output json`. It lists only the packages that have findings."""

import re
from pathlib import Path
from typing import Any

from pydantic import Base64Bytes, Field, field_validator

from builder.formats.scans.fields import Fields, Text, absolute, arch_of, title_and_lock, versions
from builder.model.scans import Ecosystem, Finding, Scan, Seen

_ECOSYSTEMS = {
    "deb": Ecosystem.DEBIAN,
    "python": Ecosystem.PYTHON,
    "conda": Ecosystem.NATIVE,
    "binary": Ecosystem.NATIVE,
}
# Our SBOM names the image, and its version is Ray's with the start of the lock's checksum.
_OUR_SBOM = re.compile(r"([\w.-]+):\d[\w.+!]*-([0-9a-f]{12})(:.*)?")


class _Fix(Fields):
    versions: list[Text] = Field([])


class _Vulnerability(Fields):
    id: Text
    fix: _Fix = _Fix()


class _Location(Fields):
    path: Text = ""


class _Artifact(Fields):
    name: Text
    version: Text
    type: str
    purl: str = ""
    locations: list[_Location] = Field([])

    def seen(self) -> Seen:
        # An SBOM may tell a package's type only by its URL.
        is_native = self.purl.startswith(("pkg:conda/", "pkg:generic/"))
        ecosystem = Ecosystem.NATIVE if is_native else _ECOSYSTEMS.get(self.type, Ecosystem.OTHER)
        return Seen(
            ecosystem, self.name, self.version, absolute(self.locations[0].path) if self.locations else ""
        )


class _Match(Fields):
    vulnerability: _Vulnerability
    artifact: _Artifact


class _Image(Fields):
    given: Text = Field("", alias="userInput")
    digest: Text = Field("", alias="manifestDigest")
    architecture: Text = ""
    config: Base64Bytes = b""
    labels: dict[str, Text] = Field({})
    layers: list[Any] = Field([])

    @property
    def arch(self) -> str:
        """The report's own field is empty for an archive."""
        found = re.search(rb'"architecture": ?"(\w+)"', self.config)
        return self.architecture or (found[1].decode() if found else "")


class _Source(Fields):
    target: _Image = _Image()

    @field_validator("target", mode="before")
    @classmethod
    def _unless_a_path(cls, value: Any) -> Any:
        return {} if isinstance(value, str) else value


class _Distro(Fields):
    name: Text = ""
    version: Text = ""


class GrypeReport(Fields):
    matches: list[_Match]
    source: _Source = _Source()
    distro: _Distro = _Distro()

    def scan(self, file: Path) -> Scan:
        image = self.source.target
        name, lock = title_and_lock(image.labels)
        if not image.layers and (ours := _OUR_SBOM.fullmatch(f"{image.given}:{image.digest}")):
            name, lock = ours[1], ours[2]
        return Scan(
            file,
            [
                Finding(
                    each.vulnerability.id, each.artifact.seen(), versions(each.vulnerability.fix.versions)
                )
                for each in self.matches
            ],
            is_of_image=bool(image.layers or image.labels),
            name=name,
            lock=lock,
            arch=image.arch or arch_of(each.artifact.purl for each in self.matches),
            system=(self.distro.name, self.distro.version) if self.distro.name else None,
        )
