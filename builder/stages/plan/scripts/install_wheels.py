"""Installs wheels in order, with their bytecode. The Dockerfile runs this; `build` has no need to.

Usage: PREFIX/bin/python install_wheels.py LIST PREFIX SITE-PACKAGES [LEFT-OUT ...]. Each line of LIST is a
pattern for one wheel, and SITE-PACKAGES is relative to PREFIX.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from zipfile import ZipFile, ZipInfo

if TYPE_CHECKING:
    from . import on_disk, trim_wheel, wheels
else:
    import on_disk
    import trim_wheel
    import wheels


def main(listing: Path, prefix: Path, site_packages: Path, *left_out: str) -> None:
    os.umask(0o022)
    sources = []
    for pattern in listing.read_text().split():
        (path,) = listing.parent.glob(pattern)
        with ZipFile(path) as wheel, TemporaryDirectory(dir=listing.parent) as scratch:
            trimmed = trim_wheel.TrimmedWheel(wheel, left_out, Path(scratch))
            for name, (content, executable) in trimmed.files(str(prefix), str(site_packages)).items():
                source = wheel.read(content) if isinstance(content, ZipInfo) else content
                data = source.read_bytes() if isinstance(source, Path) else source
                on_disk.write(prefix / name, data, 0o755 if executable else 0o644)
            sources.append(list(wheels.sources(wheel)))
    on_disk.write_bytecode(prefix / site_packages, sources)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), *sys.argv[4:])
