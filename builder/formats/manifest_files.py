"""Manifest files: finding them, reading them byte for byte, and writing all of them or none."""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from builder.adapters.files import MAX_TEXT_BYTES, decode, read_bytes, replacing
from builder.errors import InputError, Origin
from builder.formats.yaml_tree import Text, Value
from builder.model.manifests import STDIN
from builder.progress import log

T = TypeVar("T")

_SUFFIXES = (".yaml", ".yml", ".json")
# A file that fails to parse is an error if it matches this. Otherwise it may be skipped.
_ABOUT_RAY = re.compile(rb"kind\W{1,9}(Ray|Kustomization)|ray\.io/v|cluster_name:|rayStartParams", re.I)


@dataclass(frozen=True)
class ManifestFile:
    path: Path
    text: Text
    codec: str
    bom: bytes

    def encode(self, content: str) -> bytes:
        return self.bom + content.encode(self.codec)


def read_manifest(path: Path) -> ManifestFile:
    return _decode(path, _read(path))


def search(
    paths: Sequence[Path], find: Callable[[Value], list[T]], nothing: InputError | None
) -> Iterator[tuple[ManifestFile, list[list[T]]]]:
    """Yield each file in which `find` matches something, with the matches in each of its documents.

    If `nothing` is given, it is raised for a path with no match. Unrelated files in a folder are skipped.
    """
    has_matches: dict[Path, bool] = {}
    for named in paths:
        is_folder = named != STDIN and named.is_dir()
        files = {path.resolve(): path for path in (_files_in(named) if is_folder else [named])}
        for real, path in files.items():
            if real not in has_matches:
                file = _parsed(path, may_be_unrelated=is_folder or not nothing)
                matches = [find(document) for document in file.text.documents] if file else []
                has_matches[real] = any(matches)
                if file and any(matches):
                    yield file, matches
        if nothing and not any(has_matches[real] for real in files):
            raise InputError(nothing.cause, nothing.remedy, Origin(_label(named)))


def write_all(contents: Mapping[Path, bytes]) -> None:
    """Write every file or none. Links and modes are kept."""
    for path in contents:
        real = path.resolve()
        # os.access lets root write anything, so check the mode bits too.
        writable = real.stat().st_mode & 0o222 and os.access(real, os.W_OK)
        if not (real.is_file() and writable and os.access(real.parent, os.W_OK)):
            remedy = "Make it writable, then pin again. No file was changed."
            raise InputError("the file or its folder is read-only", remedy, Origin(path))
    originals = {path: path.read_bytes() for path in contents}
    try:
        _replace_all(contents)
    except BaseException:
        _replace_all({path: old for path, old in originals.items() if path.read_bytes() != old})
        raise


def _replace_all(contents: Mapping[Path, bytes]) -> None:
    """Write all the new contents to temporary files before replacing any file."""
    with ExitStack() as staged:
        for path, content in contents.items():
            with staged.enter_context(replacing(path.resolve())) as file:
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
                file.write(content)


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        left_out = {"templates"} if "Chart.yaml" in names else set()
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in left_out)
        for name in sorted(names):
            path = Path(parent, name)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and path.is_file():
                yield path


def _label(path: Path) -> Path:
    return Path("<stdin>") if path == STDIN else path


def _read(path: Path) -> bytes:
    if path == STDIN:
        return sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    return read_bytes(path, "Name a manifest, a folder of them, or - for stdin.")


def _decode(path: Path, data: bytes) -> ManifestFile:
    content, codec = decode(data, _label(path))
    bom = "\ufeff".encode(codec)
    return ManifestFile(path, Text(_label(path), content), codec, bom if data.startswith(bom) else b"")


def _parsed(path: Path, *, may_be_unrelated: bool) -> ManifestFile | None:
    data = _read(path)
    try:
        file = _decode(path, data)
        return file if file.text.documents else None
    except InputError as error:
        if not may_be_unrelated or _ABOUT_RAY.search(data.replace(b"\0", b"")):  # UTF-16 has NULs.
            raise
        log.warning("left out %s", error)
        return None
