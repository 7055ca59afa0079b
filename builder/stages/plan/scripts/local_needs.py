"""What a local package's wheel needs, and whether its env has that.

Usage: PREFIX/bin/python local_needs.py FOLDER OVERRULED [EXTRA ...], for the wheel in FOLDER. OVERRULED has
the names to pass over, with commas. The Dockerfile runs this; `build` asks the same of the lock.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from email import message_from_bytes
from email.message import Message
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

if TYPE_CHECKING or __package__:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet
    from packaging.utils import canonicalize_name
else:  # Every env has pip, and not every env has packaging.
    from pip._vendor.packaging.requirements import Requirement
    from pip._vendor.packaging.specifiers import SpecifierSet
    from pip._vendor.packaging.utils import canonicalize_name


def read_metadata(path: Path) -> Message:
    with ZipFile(path) as wheel:
        name = next(n for n in wheel.namelist() if n.count("/") == 1 and n.endswith(".dist-info/METADATA"))
        return message_from_bytes(wheel.read(name))


def requirements(metadata: Message, extras: Iterable[str], markers: Mapping[str, str]) -> list[Requirement]:
    """The requirements that apply with these extras, without their markers."""
    own = canonicalize_name(metadata["Name"])
    found: dict[str, Requirement] = {}
    asked = ["", *extras]
    for extra in asked:
        for need in map(Requirement, metadata.get_all("Requires-Dist", [])):
            if need.marker and not need.marker.evaluate({**markers, "extra": extra}):
                continue
            need.marker = None
            if canonicalize_name(need.name) == own:
                asked += sorted(need.extras - set(asked))
            else:
                found[str(need)] = need
    return list(found.values())


def unmet(
    metadata: Message,
    extras: Iterable[str],
    markers: Mapping[str, str],
    python: str,
    versions: Mapping[str, str],
    is_excused: Callable[[str], bool] = lambda name: False,
) -> list[str]:
    """A phrase for each requirement that these versions do not meet."""
    found = []
    if not SpecifierSet(pythons := metadata.get("Requires-Python", "")).contains(python, prereleases=True):
        found.append(f"Python {pythons} (the image has {python})")
    for need in requirements(metadata, extras, markers):
        if is_excused(name := canonicalize_name(need.name)):
            continue
        version = versions.get(name)
        if version is None or (need.specifier and not need.specifier.contains(version, prereleases=True)):
            found.append(f"{need.name}{need.specifier} (the image has {version or 'none'})")
    return found


def main(folder: str, overruled: str, *extras: str) -> None:
    metadata = read_metadata(next(Path(folder).glob("*.whl")))
    versions = {str(canonicalize_name(d.metadata["Name"] or "")): d.version for d in distributions()}
    python = ".".join(map(str, sys.version_info[:3]))
    if found := unmet(metadata, extras, {}, python, versions, overruled.split(",").__contains__):
        sys.exit(f"{metadata['Name']} needs {', '.join(found)}. Run imagebuild build for a remedy.")


if __name__ == "__main__":
    main(*sys.argv[1:])
