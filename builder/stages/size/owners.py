"""Which package a file belongs to, by the lists that pip, conda and dpkg keep in an image."""

import csv
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from builder.adapters.packages import MERGED_FOLDERS

_PIP = re.compile(r"(?P<root>.*-packages)/(?P<name>[^/]+)-[^/-]+\.dist-info/RECORD")
_CONDA = re.compile(r"(?P<root>.*)/conda-meta/(?P<name>[^/]+)-[^/-]+-[^/-]+\.json")
_DEBIAN = re.compile(r"/var/lib/dpkg/info/(?P<name>[^/:]+)(:\w+)?\.list")
_BYTECODE = re.compile(r"__pycache__/([^/]+?)\.cpython-[^/]+\.pyc$")


class Owner(NamedTuple):
    kind: str
    name: str


def is_file_list(path: str) -> bool:
    return path.endswith(("/RECORD", ".json", ".list")) and any(
        pattern.fullmatch(path) for pattern in (_PIP, _CONDA, _DEBIAN)
    )


def listed_files(path: str, content: bytes) -> dict[str, Owner]:
    """The absolute paths in a package's list. A list that cannot be read names only itself."""
    text = content.decode(errors="surrogateescape")
    found = _PIP.fullmatch(path) or _CONDA.fullmatch(path) or _DEBIAN.fullmatch(path)
    assert found
    if found.re is _DEBIAN:
        lines = text.splitlines()
        moved = [f"/usr{line}" for line in lines if line[1:].partition("/")[0] in MERGED_FOLDERS]
        return dict.fromkeys([path, *lines, *moved], Owner("debian", found["name"]))
    is_pip = found.re is _PIP
    try:
        names = [r[0] for r in csv.reader(text.splitlines()) if r] if is_pip else json.loads(text)["files"]
        paths = [posixpath.normpath(posixpath.join(found["root"], name)) for name in names]
    except (csv.Error, ValueError, KeyError, TypeError):
        paths = []
    owner = Owner("pip", canonicalize_name(found["name"])) if is_pip else Owner("conda", found["name"])
    return dict.fromkeys([path, *paths], owner)


def combined(lists: list[dict[str, Owner]]) -> dict[str, Owner]:
    """conda's and Debian's Python packages have a RECORD too, but pip did not install them."""
    ordered = sorted(lists, key=lambda files: next(iter(files.values())).kind != "pip")
    return {path: owner for files in ordered for path, owner in files.items()}


def owner_of(paths: Sequence[str], owners: Mapping[str, Owner]) -> Owner | None:
    """The owner of a file with these paths. Envs share one RECORD, which is read for only one of them."""
    found = (owners.get(path) or owners.get(_BYTECODE.sub(r"\1.py", path)) for path in paths)
    return next(filter(None, found), None)
