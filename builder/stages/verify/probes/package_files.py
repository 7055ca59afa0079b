"""The files that each conda package and each other Python distribution installed, by their own records."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

METADATA = re.compile(r"\.(dist|egg)-info(/|$)|^(info|licenses?)/|(^|/)(LICEN[CS]E|README)[^/]*$")
DISTRIBUTION = re.compile(r"lib/python[^/]+/site-packages/[^/]+\.(dist|egg)-info(?=/|$)")


def launchers(distribution: metadata.Distribution) -> dict[str, str]:
    points = distribution.entry_points
    return {point.name: point.value for point in points if point.group in ("console_scripts", "gui_scripts")}


def described(root: str, rows: list[tuple[str, str | None, int | None]], code: str) -> dict[str, Any]:
    """`rows` has each file's path from `root`, its hash and its size."""
    wanted = re.compile(code)
    kept = [(os.path.normpath(f"{root}/{row[0]}"), *row[1:]) for row in rows if wanted.search(row[0])]
    return {
        "files": {path: sha256 for path, sha256, _ in kept},
        "sizes": {path: size for path, _, size in kept if size and path.endswith("/__init__.py")},
        "is_empty": all(METADATA.search(row[0]) for row in rows),
    }


def conda_package(record: dict[str, Any], prefix: str, code: str) -> dict[str, Any] | None:
    infos = {f"{prefix}/{found[0]}" for found in map(DISTRIBUTION.match, record.get("files", ())) if found}
    installers = [Path(info, "INSTALLER") for info in infos]
    if not all(map(os.path.exists, infos)) or any(replaced(record, prefix, each) for each in installers):
        return None  # pip has replaced it, and conda's record is out of date.
    paths = {each["_path"]: each for each in (record.get("paths_data") or {}).get("paths", ())}
    rows = [
        (path, about.get("sha256") or about.get("sha256_in_prefix"), about.get("size_in_bytes"))
        for path in record.get("files", ())
        for about in [paths.get(path, {})]
    ]
    distributions = [metadata.PathDistribution(Path(info)) for info in sorted(infos)]
    return {
        "kind": "conda",
        "name": record["name"],
        "version": record["version"],
        "needs": [re.split(r"[ <>=!]", each)[0] for each in record.get("depends", ())],
        "provides": [os.path.basename(info).split("-")[0] for info in sorted(infos)],
        "launchers": {name: value for each in distributions for name, value in launchers(each).items()},
        "infos": sorted(infos),
        **described(prefix, rows, code),
    }


def replaced(record: dict[str, Any], prefix: str, installer: Path) -> bool:
    """Whether pip has reinstalled the version that conda had installed."""
    for about in (record.get("paths_data") or {}).get("paths", ()):
        if f"{prefix}/{about['_path']}" == str(installer) and about.get("sha256") and installer.exists():
            return bool(hashlib.sha256(installer.read_bytes()).hexdigest() != about["sha256"])
    return False


def pip_package(info: Path, code: str) -> dict[str, Any] | None:
    found = metadata.PathDistribution(info)
    if not (found.read_text("METADATA") or found.read_text("PKG-INFO") or found.read_text("")):
        return None
    about = found.metadata
    if not about["Name"] or not about["Version"]:
        return None
    is_local = '"dir_info"' in (found.read_text("direct_url.json") or "")
    rows = [
        (row[0], row[1] or None, int(row[2]) if row[2].isdigit() else None)
        for row in csv.reader((found.read_text("RECORD") or "").splitlines())
        if len(row) == 3
    ]
    package = described(str(info.parent), rows, code)
    if is_local:
        # Local packages are installed last, so the files that they give no hash for are their own.
        unhashed = [path for path, sha256 in package["files"].items() if not sha256 and os.path.isfile(path)]
        package["files"].update(
            {path: hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in unhashed}
        )
        package["everything"] = [os.path.normpath(info.parent / row[0]) for row in rows]
    unlisted = not rows or any(row[0].endswith(".pth") for row in rows)
    return {
        "kind": "pip",
        "name": about["Name"],
        "version": about["Version"],
        "is_local": is_local,
        "launchers": launchers(found),
        "top_level": (found.read_text("top_level.txt") or "").split() if unlisted else [],
        **package,
    }


def main(code: str) -> dict[str, Any]:
    """`code` is a pattern for the paths to list."""
    prefix = os.path.realpath(sys.prefix)
    records = (json.loads(path.read_bytes()) for path in sorted(Path(prefix).glob("conda-meta/*.json")))
    packages = list(filter(None, (conda_package(record, prefix, code) for record in records)))
    of_conda = {info for package in packages for info in package.pop("infos")}
    folders = list(dict.fromkeys(os.path.realpath(entry) for entry in sys.path if os.path.isdir(entry)))
    infos = [info for folder in folders for info in sorted(Path(folder).glob("*.*-info"))]
    packages += filter(None, (pip_package(info, code) for info in infos if str(info) not in of_conda))
    compiled = [
        name for each in folders if each.endswith("/lib-dynload") for name in sorted(os.listdir(each))
    ]
    standard = [name.partition(".")[0] for name in compiled if name.endswith(".so")]
    return {"packages": packages, "path": folders, "standard": standard}
