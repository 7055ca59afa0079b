"""Which files a wheel installs, and where.

This describes an install without making it, so that `build` can seal a wheel's compressed bytes
straight into a layer. A test holds the result to what pip installs.
"""

from __future__ import annotations

import configparser
import csv
import io
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import ZipFile, ZipInfo

LAUNCHER = """\
#!{python}
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""


class BadWheel(Exception):
    pass


class Installed(NamedTuple):
    content: ZipInfo | bytes
    executable: bool = False


def installed_files(wheel: ZipFile, prefix: str, site_packages: str) -> dict[str, Installed]:
    """By path below the prefix."""
    info = _dist_info(wheel)
    python = f"{prefix}/bin/python"
    files: dict[str, Installed] = {}
    for member, scheme, path in _members(wheel):
        file = Installed(member, bool(member.external_attr >> 16 & 0o111))
        if scheme == "scripts":
            file = Installed(_with_shebang(wheel, member, python), True)
        files[posixpath.join(_folder(scheme, site_packages, info), path)] = file
    for name, text in _launchers(wheel, info, python):
        files[f"bin/{name}"] = Installed(text, True)
    files[f"{site_packages}/{info}/INSTALLER"] = Installed(b"imagebuild\n")
    files[f"{site_packages}/{info}/RECORD"] = Installed(_record(wheel, info, files, site_packages))
    return files


def sources(wheel: ZipFile) -> Iterator[tuple[str, bytes]]:
    """The Python files, by path below site-packages, in order."""
    found = {path: member for member, scheme, path in _members(wheel) if scheme.endswith("lib")}
    return ((path, wheel.read(found[path])) for path in sorted(found) if path.endswith(".py"))


def _dist_info(wheel: ZipFile) -> str:
    found = [name[:-9] for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    if len(found) != 1:
        raise BadWheel(f"it has {len(found)} .dist-info folders")
    return found[0]


def _members(wheel: ZipFile) -> Iterator[tuple[ZipInfo, str, str]]:
    for member in wheel.infolist():
        if member.filename.startswith("/") or ".." in member.filename.split("/"):
            raise BadWheel(f"its member {member.filename} points outside its folder")
        if not member.is_dir():
            path = posixpath.normpath(member.filename)
            data = re.fullmatch(r"[^/]+\.data/(purelib|platlib|scripts|headers|data)/(.+)", path)
            yield (member, data[1], data[2]) if data else (member, "purelib", path)


def _folder(scheme: str, site_packages: str, info: str) -> str:
    if scheme == "headers":
        return f"include/{site_packages.split('/')[1]}/{info.split('-')[0].replace('_', '-')}"
    return {"scripts": "bin", "data": ""}.get(scheme, site_packages)


def _with_shebang(wheel: ZipFile, member: ZipInfo, python: str) -> ZipInfo | bytes:
    with wheel.open(member) as script:
        if not script.readline(1024).startswith(b"#!python"):
            return member
        return f"#!{python}\n".encode() + script.read()


def _launchers(wheel: ZipFile, info: str, python: str) -> Iterator[tuple[str, bytes]]:
    if f"{info}/entry_points.txt" not in wheel.namelist():
        return
    points = configparser.ConfigParser(delimiters=["="], interpolation=None, strict=False)
    points.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        points.read_string(wheel.read(f"{info}/entry_points.txt").decode())
    except (configparser.Error, UnicodeDecodeError) as error:
        raise BadWheel(f"its entry_points.txt is malformed: {error}") from None
    for section in ("console_scripts", "gui_scripts"):
        for name, value in points.items(section) if points.has_section(section) else []:
            yield name, launcher(name, value, python)


def launcher(name: str, entry_point: str, python: str) -> bytes:
    target = re.match(r"([\w.]+)\s*:\s*([\w.]+)", entry_point)
    if "/" in name or name in (".", ".."):
        raise BadWheel(f"its script {name} points outside its folder")
    if not target:
        raise BadWheel(f"its script {name} names no function")
    module, function = target.groups()
    return LAUNCHER.format(
        python=python, module=module, name=function.split(".")[0], function=function
    ).encode()


def _record(wheel: ZipFile, info: str, files: dict[str, Installed], site_packages: str) -> bytes:
    """Written files get no hash, which the format allows, so that one RECORD serves every env."""
    listed = wheel.read(f"{info}/RECORD").decode() if f"{info}/RECORD" in wheel.namelist() else ""
    hashes = {row[0]: row[1:] for row in csv.reader(listed.splitlines()) if row}
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")
    for path in sorted({*files, f"{site_packages}/{info}/RECORD"}):
        content = files[path].content if path in files else b""
        known = hashes.get(content.filename) if isinstance(content, ZipInfo) else None
        inside = path.startswith(f"{site_packages}/")
        writer.writerow(
            [path[len(site_packages) + 1 :] if inside else f"../../../{path}", *(known or ["", ""])]
        )
    return record.getvalue().encode()
