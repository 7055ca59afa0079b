"""What a vulnerability scanner's report says, whichever scanner wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Ecosystem(StrEnum):
    DEBIAN = "debian"
    PYTHON = "python"
    """A Python distribution, whether pip or conda installed it."""
    NATIVE = "native"
    """A conda package, or a program that the scanner knew by its bytes, such as CPython."""
    OTHER = "other"
    """Java, Go, Rust and so on, which no lock lists."""


@dataclass(frozen=True)
class Seen:
    """One copy of a package."""

    ecosystem: Ecosystem
    name: str
    version: str
    path: str = ""
    """The absolute path of the file that it was known by, if the report has one."""


@dataclass(frozen=True)
class Finding:
    id: str
    package: Seen
    fixed_in: tuple[str, ...]
    """The first fixed version of each branch. For Debian, these are versions of the source package."""


@dataclass(frozen=True)
class Scan:
    file: Path
    findings: Sequence[Finding]
    packages: Sequence[Seen] = ()
    """All that the scanner saw, if the report lists that."""
    is_of_image: bool = False
    """Whether an image's own files were scanned, and not an SBOM, an env or a requirements file."""
    name: str = ""
    """The image's title."""
    lock: str = ""
    """The lock's checksum, or its first digits."""
    arch: str = ""
    system: tuple[str, str] | None = None
    """The distribution and its version, such as ("debian", "12.5")."""
