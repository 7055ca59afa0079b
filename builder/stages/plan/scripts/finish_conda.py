"""Takes the traces of this one build out of a conda prefix, and gives it bytecode that stays valid.

Usage: PREFIX/bin/python finish_conda.py PREFIX
"""

from __future__ import annotations

import importlib.util
import json
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import bytecode, on_disk
else:
    import bytecode
    import on_disk


def sources_to_compile(prefix: Path, files: list[str]) -> Iterator[tuple[str, bytes]]:
    for name in sorted(files):
        if not re.fullmatch(r"lib/python[^/]*/.*\.py", name) or not (prefix / name).is_file():
            continue
        source, path = (prefix / name).read_bytes(), on_disk.pyc_of(prefix, name)
        shipped = path.read_bytes() if path.exists() else b""
        # Shipped bytecode is tied to its source's time, which a layer does not keep; a new header is
        # all it needs. Where conda wrote the prefix into the source, the size tells.
        timed = shipped[:8] == importlib.util.MAGIC_NUMBER + bytes(4)
        if timed and shipped[12:16] == struct.pack("<I", len(source)):
            on_disk.write(path, bytecode.header(source) + shipped[16:])
        elif shipped[:16] != bytecode.header(source):
            yield name, source


def main(prefix: Path) -> None:
    packages = []
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_bytes())
        # It came from a folder that is gone; its parent names the real channel.
        record["channel"] = record["url"].split("/")[-3]
        for key in ("url", "link", "extracted_package_dir", "package_tarball_full_path"):
            record.pop(key, None)
        on_disk.write(path, json.dumps(record, indent=1, sort_keys=True).encode())
        packages.append(list(sources_to_compile(prefix, record["files"])))
    on_disk.write_bytecode(prefix, packages)
    # conda knows a prefix by this file, which holds the time of the install.
    on_disk.write(prefix / "conda-meta/history", b"")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
