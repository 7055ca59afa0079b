"""What an SBOM says, in neither format's terms."""

from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

from packageurl import PackageURL

Kind = Literal[
    "application", "container", "data", "file", "library", "machine-learning-model", "operating-system"
]


@dataclass(frozen=True)
class SourcePackage:
    """What a Debian package was built from. Debian's and Ubuntu's advisories name only this."""

    name: str
    version: str | None


@dataclass
class Item:
    ref: str
    kind: Kind
    name: str
    version: str | None = None
    purl: PackageURL | None = None
    group: str | None = None
    sha256: str | None = None
    cpe: str | None = None
    is_shipped: bool | None = None
    """False for what only the build uses, and None for what describes the image as a whole."""
    licenses: tuple[str, ...] = ()
    source_package: SourcePackage | None = None
    path: str | None = None
    """Where a bundled package is in the image."""
    properties: set[tuple[str, str]] = field(default_factory=set)
    files: list["Item"] = field(default_factory=list)
    """The files of a download."""
    needs: set[str] = field(default_factory=set)
    contains: set[str] = field(default_factory=set)
    """Both hold other items' `ref`."""


@dataclass(frozen=True)
class Inventory:
    serial: UUID
    image: Item
    items: list[Item]
