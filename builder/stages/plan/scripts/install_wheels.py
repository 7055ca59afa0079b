"""Installs wheels in order, with their bytecode. The Dockerfile runs this; `build` has no need to.

Usage: PREFIX/bin/python install_wheels.py LIST PREFIX SITE-PACKAGES. Each line of LIST is a pattern for one
wheel, and SITE-PACKAGES is relative to PREFIX.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

if TYPE_CHECKING:
    from . import on_disk, wheels
else:
    import on_disk
    import wheels


def main(listing: Path, prefix: Path, site_packages: Path) -> None:
    os.umask(0o022)
    sources = []
    for pattern in listing.read_text().split():
        (path,) = listing.parent.glob(pattern)
        with ZipFile(path) as wheel:
            files = wheels.installed_files(wheel, str(prefix), str(site_packages))
            for name, (content, executable) in files.items():
                data = content if isinstance(content, bytes) else wheel.read(content)
                on_disk.write(prefix / name, data, 0o755 if executable else 0o644)
            sources.append(list(wheels.sources(wheel)))
    on_disk.write_bytecode(prefix / site_packages, sources)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
