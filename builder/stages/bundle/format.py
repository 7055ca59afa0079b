"""A bundle is a plain tar file: its manifest first, then exactly the members that the manifest lists.

It is not compressed, because the locked files already are. It does not record when or where it was made.
"""

import posixpath
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from builder.model.layout import EPOCH
from builder.model.lock import Record, Sha256, Word
from builder.model.platform import Platform

FORMAT = 1
MANIFEST = "bundle.json"
PROJECT, FILES = "project/", "files/"
MAX_MANIFEST_BYTES = 64_000_000

Kind = Literal["file", "program", "folder", "link"]


class Member(Record):
    name: str
    """`project/` and a path in the project, or `files/` and a locked file's hash."""
    kind: Kind = "file"
    size: int = Field(default=0, ge=0)
    sha256: Sha256 | None = None
    link: str = ""

    def header(self) -> tarfile.TarInfo:
        info = tarfile.TarInfo(self.name)
        info.type = {"folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}.get(self.kind, tarfile.REGTYPE)
        info.mode = 0o644 if self.kind == "file" else 0o755
        info.size, info.linkname, info.mtime = self.size, self.link, EPOCH
        return info


class BundledImage(Record):
    name: Word
    platform: Platform


class Manifest(Record):
    format: int
    images: list[BundledImage]
    members: list[Member]


@dataclass(frozen=True)
class BundleReport:
    file: Path
    size: int
    sha256: str
    images: list[BundledImage]
    locked_files: int
    project_files: int
    left_out: list[Path]
    """Paths that the build needs, but that lie or point outside the project."""


def stays_inside(path: str, link: str = "") -> bool:
    """Whether a relative path, and its target if it is a link, stay inside the project and out of .git.

    A target may have `..` only at its start, so that no other link can change where it leads.
    """
    parts = path.split("/")
    if "\0" in path + link or not {"", ".", "..", ".git"}.isdisjoint(part.lower() for part in parts):
        return False
    if link and posixpath.normpath(link) != link.removeprefix("./").rstrip("/"):
        return False
    return posixpath.normpath(posixpath.join(*parts[:-1], link)).split("/")[0] not in ("", "..")
