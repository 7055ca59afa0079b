"""What a wheel, an sdist or a conda package says about itself."""

import json
import re
import tarfile
from typing import IO
from zipfile import ZipFile

from packaging.utils import canonicalize_name

from builder.formats.python_licenses import PROJECT_FILES, project_licenses, read_distribution
from builder.model.licenses import stated
from builder.model.lock import CondaPackage, LockedFile
from builder.model.metadata import Facts
from builder.stages.lock.metadata.archives import tar_content, zip_content
from builder.stages.lock.metadata.bundled import METADATA, bundled_in, bundling

_SITE_PACKAGES = re.compile(r"(?:lib/python[\d.t]+/)?site-packages/(.+)")
# The name of its metadata tells a distribution's version, without the package being unpacked.
_NAMED = re.compile(r"([^\W_][\w.]*)-(\d[\w.+!]*)(-[^/]+)?\.(dist|egg)-info(/|$)")
_INDEX, _PATHS = "info/index.json", "info/paths.json"


def wheel_facts(file: IO[bytes], pin: LockedFile) -> Facts:
    with ZipFile(file) as wheel:
        sizes = {member.filename: member.file_size for member in wheel.infolist()}
        own = next((zip_content(wheel, path) for path in sizes if re.fullmatch(METADATA, path)), b"")
        contains = bundled_in((path, zip_content(wheel, path)) for path in bundling(sizes))
    return Facts(name=pin.name, licenses=read_distribution(own)[2], contains=contains)


def sdist_facts(file: IO[bytes], pin: LockedFile) -> Facts:
    def name(path: str) -> str:
        return path.removeprefix("./").partition("/")[2]

    if pin.file.endswith(".zip"):
        with ZipFile(file) as zipped:
            found = {name(p): zip_content(zipped, p) for p in zipped.namelist() if name(p) in PROJECT_FILES}
    else:
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            found = {name(m.name): tar_content(tar, m) for m in tar if name(m.name) in PROJECT_FILES}
    texts = {path: content.decode(errors="replace") for path, content in found.items()}
    return Facts(name=pin.name, licenses=project_licenses(texts))


def conda_facts(file: IO[bytes], pin: CondaPackage) -> Facts:
    info = _conda_members(file, pin, "info", {_INDEX, _PATHS})
    listed = json.loads(info.get(_PATHS, "{}")).get("paths", ())
    rows = {found[1]: row for row in listed if (found := _SITE_PACKAGES.fullmatch(row["_path"]))}
    sizes = {path: row.get("size_in_bytes", 0) for path, row in rows.items()}
    wanted = {rows[path]["_path"]: path for path in bundling(sizes)}
    members = _conda_members(file, pin, "pkg", set(wanted)) if wanted else {}
    return Facts(
        name=pin.name,
        licenses=stated([json.loads(info[_INDEX]).get("license")]),
        provides={canonicalize_name(each[1]): each[2] for each in map(_NAMED.match, sorted(rows)) if each},
        contains=bundled_in((wanted[path], content) for path, content in members.items()),
    )


def _conda_members(file: IO[bytes], pin: CondaPackage, part: str, paths: set[str]) -> dict[str, bytes]:
    from conda_package_streaming.package_streaming import stream_conda_component

    found = {}
    file.seek(0)
    for tar, member in stream_conda_component(pin.filename, file, part):
        if member.name in paths:
            found[member.name] = tar_content(tar, member)
        if len(found) == len(paths):
            break
    return found
