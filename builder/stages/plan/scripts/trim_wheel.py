"""What a wheel installs when the spec leaves something out. Its RECORD lists exactly that."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import ZipFile, ZipInfo

if TYPE_CHECKING or __package__:  # `build` imports it on the host.
    from . import debug_symbols, wheels
else:
    import debug_symbols
    import wheels


def dropped_by(path: str) -> str | None:
    """The item of `leave-out` that drops a whole file. Its path is relative to site-packages."""
    if path.startswith("ray/jars/"):
        return "ray-java"  # Ray starts without Java support if this folder is absent.
    # Only a browser's debugger asks for these. Other packages may fail without theirs, as Django does.
    is_source_map = path.startswith("ray/dashboard/client/") and path.endswith((".js.map", ".css.map"))
    return "debug-symbols" if is_source_map else None


class Stripped(NamedTuple):
    path: Path
    sha256: bytes


class TrimmedWheel:
    def __init__(self, wheel: ZipFile, left_out: Collection[str], scratch: Path | None = None) -> None:
        """Stripped files are written to `scratch`, and its owner removes them."""
        self._wheel, self._left_out, self._scratch = wheel, left_out, scratch
        self._stripped: dict[ZipInfo, Stripped | None] = {}

    def files(self, prefix: str, site_packages: str) -> dict[str, tuple[ZipInfo | bytes | Path, bool]]:
        """By path below the prefix: each file's content, and whether it is executable."""
        installed = wheels.installed_files(self._wheel, prefix, site_packages)
        files: dict[str, tuple[ZipInfo | bytes | Path, bool]] = {}
        changes: dict[str, Stripped | None] = {}
        for path, (content, executable) in installed.items():
            if dropped_by(path.partition(f"{site_packages}/")[2]) in self._left_out:
                changes[path] = None
            elif isinstance(content, ZipInfo) and (stripped := self._strip(content)):
                files[path], changes[path] = (stripped.path, executable), stripped
            else:
                files[path] = (content, executable)
        for path, (content, _) in installed.items() if changes else ():
            if isinstance(content, bytes) and re.search(r"\.dist-info/RECORD$", path):
                files[path] = (_record(content, changes, site_packages), False)
        return files

    def _strip(self, member: ZipInfo) -> Stripped | None:
        if "debug-symbols" in self._left_out and member not in self._stripped:
            self._stripped[member] = self._write_stripped(member)
        return self._stripped.get(member)

    def _write_stripped(self, member: ZipInfo) -> Stripped | None:
        with self._wheel.open(member) as packed:
            if (start := packed.read(len(debug_symbols.MAGIC))) != debug_symbols.MAGIC:
                return None
            # The section table comes last, and a library may be larger than the memory.
            with tempfile.TemporaryFile(dir=self._scratch) as whole:
                whole.write(start)
                shutil.copyfileobj(packed, whole, 1 << 20)
                if not (edits := debug_symbols.find_edits(whole)):
                    return None
                digest = hashlib.sha256()
                with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as result:
                    for chunk in debug_symbols.edited(whole, edits):
                        digest.update(chunk)
                        result.write(chunk)
        return Stripped(Path(result.name), digest.digest())


def _record(record: bytes, changes: dict[str, Stripped | None], site_packages: str) -> bytes:
    """`changes` has None for a file that is gone."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in csv.reader(io.StringIO(record.decode(), newline="")):
        path = row[0][len("../../../") :] if row[0].startswith("../") else f"{site_packages}/{row[0]}"
        if path not in changes:
            writer.writerow(row)
        elif stripped := changes[path]:
            digest = base64.urlsafe_b64encode(stripped.sha256).decode().rstrip("=")
            writer.writerow([row[0], f"sha256={digest}", stripped.path.stat().st_size])
    return text.getvalue().encode()
