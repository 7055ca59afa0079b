"""The modules, programs and shared libraries that a package installs."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

CODE = re.compile(r"\.py$|\.so(\.\d+)*$|(^|/)s?bin/[^/]+$")
"""Matches the path of a module, a shared library or a program."""
STRAY = frozenset(
    {
        *("test", "tests", "testing", "unit_tests", "integration_tests", "conftest", "noxfile", "setup"),
        *("doc", "docs", "example", "examples", "sample", "samples", "demo", "demos", "tutorials"),
        *("benchmark", "benchmarks", "scripts", "notebooks", "build", "__init__", "__main__"),
    }
)
"""Top-level names that careless packaging installs by accident, and that nothing imports."""

_MODULE = re.compile(r"(.+?)(?:/__init__)?(?:\.(?:cpython-[^./]+|abi3))?\.so")


@dataclass(frozen=True, eq=False)
class PackageFiles:
    kind: Literal["pip", "conda"]
    name: str
    version: str
    files: Mapping[str, str | None]
    """By absolute path, what identifies the contents: a SHA-256 in hex, or the function that a launcher
    calls. It is None if the package does not record that."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The size of each `__init__.py`."""
    provides: tuple[str, ...] = ()
    """For a conda package, the Python distributions in it."""
    needs: tuple[str, ...] = ()
    """For a conda package, the names of those that it depends on."""
    is_empty: bool = False
    """Whether it has nothing but metadata."""
    is_local: bool = False
    """Whether it was installed from a folder."""
    top_level: tuple[str, ...] = ()
    """The modules that its top_level.txt names, for a package that does not list their files."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}" + " (conda)" * (self.kind == "conda")


def module_path(path: str) -> str | None:
    """The path without what makes it a module, so that a.py, a/__init__.py and a.abi3.so give the same."""
    if path.endswith(".py"):  # Most are, and the pattern is slow.
        return path.removesuffix(".py").removesuffix("/__init__") or None
    found = _MODULE.fullmatch(path)
    return found[1] if found else None


def launcher_content(entry_point: str) -> str:
    """Installers write different scripts for one entry point, so a launcher is known by its function."""
    return "".join(entry_point.partition("[")[0].split())


def in_hex(recorded: str | None) -> str | None:
    """A hash from a wheel's RECORD, spelled as conda spells it."""
    if found := re.fullmatch(r"sha256=([\w-]{43})=?", recorded or "", re.ASCII):
        return base64.urlsafe_b64decode(f"{found[1]}=").hex()
    return recorded.removeprefix("sha256=") if recorded else None
