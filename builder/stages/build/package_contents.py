"""What a wheel or a conda package installs, read from its file on the host."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from builder.adapters.packages import conda_member
from builder.model.lock import CondaPackage
from builder.model.package_files import CODE, PackageFiles, in_hex, launcher_content
from builder.stages.plan.scripts import wheels

_ENTRY_POINT = re.compile(r"^\s*([^\s=\[]+)\s*=\s*([\w.]+\s*:\s*[\w.]+)", re.M)


class WheelContents:
    def __init__(self, file: Path, prefix: str, site: str) -> None:
        self._file = file
        with ZipFile(file) as wheel:
            installed = wheels.installed_files(wheel, prefix, site)
            record = next(
                path for path in installed if re.fullmatch(r"[^/]+-info/RECORD", path[len(site) + 1 :])
            )
            info = record.split("/")[-2]
            points = f"{info}/entry_points.txt"
            launchers = _launchers(
                prefix, [wheel.read(points).decode()] if points in wheel.namelist() else []
            )
        self._sources = {f"{prefix}/{path}": each.content for path, each in installed.items()}
        text = installed[record].content
        assert isinstance(text, bytes)
        hashes = {row[0]: in_hex(row[1]) for row in csv.reader(io.StringIO(text.decode())) if row[1:]}
        files = {}
        for path, source in self._sources.items():
            if CODE.search(path):
                inside = path.removeprefix(f"{prefix}/{site}/")
                recorded = hashes.get(inside) or hashes.get(f"../../..{path.removeprefix(prefix)}")
                files[path] = (
                    launchers.get(path) or recorded or hashlib.sha256(self._read(source)).hexdigest()
                )
        name, _, version = info.removesuffix(".dist-info").rpartition("-")
        self.package = PackageFiles("pip", re.sub(r"[-_.]+", "-", name).lower(), version, files)

    def read(self, path: str) -> bytes:
        return self._read(self._sources[path])

    def _read(self, source: Any) -> bytes:
        if isinstance(source, bytes):
            return source
        with ZipFile(self._file) as wheel:
            return wheel.read(source.filename)


class CondaContents:
    def __init__(self, file: Path, locked: CondaPackage, prefix: str, site: str) -> None:
        self._file, self._name, self._prefix = file, locked.filename, prefix
        info = _conda_info(file, locked.filename)
        noarch = info.get("info/link.json", {}).get("noarch", {})
        moved = {"site-packages": site, "python-scripts": "bin"} if noarch.get("type") == "python" else {}
        self._members, files = {}, {}
        for about in info.get("info/paths.json", {}).get("paths", ()):
            top, slash, rest = about["_path"].partition("/")
            self._members[path := f"{prefix}/{moved.get(top, top)}{slash}{rest}"] = about["_path"]
            if CODE.search(path):
                files[path] = about.get("sha256")
        files |= _launchers(prefix, noarch.get("entry_points", ()))
        self.package = PackageFiles(
            "conda", locked.name, locked.version, files, provides=tuple(locked.versions())
        )

    def read(self, path: str) -> bytes:
        return conda_member(self._file, self._name, self._members[path])

    def identify_launchers(self) -> None:
        """Know the launchers that it ships ready-made by their functions. This unpacks the whole package."""
        texts = (
            self.read(path).decode() for path in self._members if path.endswith("-info/entry_points.txt")
        )
        launchers, files = _launchers(self._prefix, texts), self.package.files
        self.package = replace(self.package, files={path: launchers.get(path, files[path]) for path in files})


def _launchers(prefix: str, texts: Iterable[str]) -> dict[str, str]:
    """The programs that entry points make. A text is an entry_points.txt, or one line of its scripts."""
    sections = (section for text in texts for section in re.split(r"(?m)^(?=\[)", text))
    scripts = (each for each in sections if re.match(r"\[(console|gui)_scripts]|[^\[]", each))
    points = (point for each in scripts for point in _ENTRY_POINT.findall(each))
    return {f"{prefix}/bin/{name}": launcher_content(function) for name, function in points}


def _conda_info(file: Path, name: str) -> dict[str, Any]:
    from conda_package_streaming.package_streaming import stream_conda_info

    found = {}
    with file.open("rb") as packed:
        for tar, member in stream_conda_info(name, packed):
            if member.name in ("info/paths.json", "info/link.json") and (text := tar.extractfile(member)):
                found[member.name] = json.load(text)
            elif "info/paths.json" in found and not member.name.startswith("info/"):
                break  # A .tar.bz2 has its metadata first, and the rest is slow to unpack.
    return found
