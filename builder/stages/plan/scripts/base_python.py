"""Describes the base image's own Python for `lock`, or prepares it for the image.

Usage: base_python.py, which prints the description as JSON, or base_python.py PREFIX [NAME ...], which
gives the prefix a `python` and removes these distributions.
"""

from __future__ import annotations

import csv
import hashlib
import json
import os
import platform
import re
import site
import sys
import sysconfig
from contextlib import suppress
from glob import escape
from importlib import metadata
from pathlib import Path
from typing import Any

MARK = "imagebuild-python: "


def distributions() -> dict[str, metadata.Distribution]:
    """By normalized name. Of two copies, this has the one that Python imports."""
    found: dict[str, metadata.Distribution] = {}
    for each in metadata.distributions():
        has_metadata = each.read_text("METADATA") or each.read_text("PKG-INFO") or each.read_text("")
        if has_metadata and each.metadata["Name"] and each.version:
            found.setdefault(re.sub(r"[-_.]+", "-", each.metadata["Name"]).lower(), each)
    return found


def describe() -> dict[str, Any]:
    searched = list(map(os.path.realpath, site.getsitepackages()))
    # Before 3.10, Debian's Python names a folder here that it does not search.
    wanted = os.path.realpath(sysconfig.get_path("purelib"))
    target = Path(wanted if wanted in searched else searched[0])
    later = searched[searched.index(str(target)) + 1 :]
    program, prefix = Path(os.path.realpath(sys.executable)), target.parents[2]
    on_the_way = {target, prefix / "bin", *target.parents, *program.parents}
    states = {str(path): path.stat() for path in on_the_way if path.exists() and path.name}
    return {
        "version": platform.python_version(),
        "implementation": platform.python_implementation() + sys.abiflags,
        "executable": sys.executable,
        "sha256": hashlib.sha256(program.read_bytes()).hexdigest(),
        "prefix": str(prefix),
        "site_packages": str(target.relative_to(prefix)),
        "folders": {path: [each.st_mode & 0o7777, each.st_uid, each.st_gid] for path, each in states.items()},
        "distributions": {
            name: {
                "version": each.version,
                "requires": each.requires or [],
                "is_removable": bool(each.read_text("RECORD")),
                "is_searched_later": os.path.realpath(str(each.locate_file(""))) in later,
            }
            for name, each in distributions().items()
        },
    }


def prepare(prefix: str, *names: str) -> None:
    link = Path(prefix, "bin/python")
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(sys.executable)
    elif not link.exists() or not link.samefile(sys.executable):
        sys.exit(f"{link} is another Python than {sys.executable}, which is first on the base image's PATH")
    found = distributions()
    for name in names:
        remove(found[name])


def remove(distribution: metadata.Distribution) -> None:
    """Remove the files of its RECORD, as pip does. One with no RECORD is only hidden by its replacement."""
    root = Path(str(distribution.locate_file("")))
    rows = filter(None, csv.reader((distribution.read_text("RECORD") or "").splitlines()))
    paths = [Path(os.path.normpath(root / row[0])) for row in rows]
    paths += [pyc for path in paths if path.suffix == ".py" for pyc in bytecode_of(path)]
    # conda and uv add files of their own to the metadata's folder.
    paths += [
        each
        for path in paths
        if path.name == "RECORD" and path.parent.parent == root
        for each in path.parent.rglob("*")
    ]
    for path in paths:
        if not path.is_dir():
            path.unlink(missing_ok=True)
    for folder in sorted(
        {each for path in paths for each in path.parents if root in each.parents}, reverse=True
    ):
        with suppress(OSError):  # Another package has files in it.
            folder.rmdir()


def bytecode_of(source: Path) -> list[Path]:
    return list(source.parent.glob(f"__pycache__/{escape(source.stem)}.*.pyc"))


if __name__ == "__main__":
    if sys.argv[1:]:
        prepare(*sys.argv[1:])
    else:
        print(MARK + json.dumps(describe()))
