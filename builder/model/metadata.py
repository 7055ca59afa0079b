"""metadata.json: what the locked files say about themselves. An SBOM needs it, and a build does not.

It is kept apart from the lock, whose checksum is in the image, so that adding to it changes no digest.
"""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field

from builder.model.lock import CondaPackage, DebianPackage, Lock, LockedFile, PipPackage, Record, Sha256, Word

FORMAT = 1

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*(:\w[\w.+-]*)?$")]


class Package(Record):
    name: Line
    licenses: tuple[Line, ...] = ()
    """Each is an SPDX expression, or else the name that the package gives."""
    licenses_of: Word | None = None
    """The Debian package whose copyright file this one links to."""
    source: Word | None = None
    source_version: Word | None = None
    """The source package that a Debian package was built from."""


class Contained(Package):
    """A package inside a locked file. The name of a Maven package is `group:artifact`."""

    name: Name
    kind: Literal["deb", "pypi", "maven"]
    version: Line
    arch: Word | None = None
    path: Line | None = None
    """Its metadata or its jar, relative to site-packages. In a base image, the path is absolute."""


class Facts(Package):
    """What one locked file says."""

    release: Word | None = None
    """For a base image, its distribution's release number."""
    provides: dict[Name, Line] = Field(default_factory=dict)
    """For a conda package, the versions of its Python distributions. The lock has them only for envs."""
    contains: tuple[Contained, ...] = ()


class Metadata(Record):
    format: Literal[1] = 1
    files: dict[Sha256, Facts] = Field(default_factory=dict)

    def to_json(self) -> str:
        """One package per line, in the order of their names, so that a diff has one line for each change."""
        ordered = sorted(self.files.items(), key=lambda item: (item[1].name, item[0]))
        rows = ",".join(f'\n    "{sha256}": {_row(facts)}' for sha256, facts in ordered)
        return f'{{\n  "format": {self.format},\n  "files": {{{rows}\n  }}\n}}\n'

    def lacks(self, lock: Lock) -> list[LockedFile]:
        return [file for key, file in described_files(lock).items() if key not in self.files]


def described_files(lock: Lock) -> dict[str, LockedFile]:
    """What metadata.json describes, by key. A manifest stands for its image, and any file for its model."""
    packages = (file for file in lock.files() if isinstance(file, DebianPackage | CondaPackage | PipPackage))
    found: dict[str, LockedFile] = {file.sha256: file for file in packages}
    if lock.base:
        found[lock.base.manifest.sha256] = lock.base.manifest
    models = (download.files[0] for download in lock.downloads if download.kind == "hf")
    return found | {card_key(file.name, file.revision): file for file in models}


def card_key(name: str, commit: str | None) -> str:
    """A model's card is often not among its locked files, but it is fixed by the commit."""
    return hashlib.sha256(f"{name}@{commit}".encode()).hexdigest()


def _row(facts: Facts) -> str:
    own = json.dumps(facts.model_dump(exclude_defaults=True, exclude={"contains"}))
    inner = ",".join(
        f"\n      {json.dumps(each.model_dump(exclude_defaults=True))}" for each in facts.contains
    )
    return f'{own[:-1]}, "contains": [{inner}\n    ]}}' if inner else own
