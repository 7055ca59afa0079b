"""Takes the debug symbols out of a conda prefix's packages, and corrects conda's records of their files.

Usage: PREFIX/bin/python strip_conda.py PREFIX
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import debug_symbols, on_disk
else:
    import debug_symbols
    import on_disk


def strip(path: Path) -> tuple[str, int] | None:
    """Return the file's new hash and size, if it had debug symbols."""
    with path.open("rb") as file:
        if not (edits := debug_symbols.find_edits(file)):
            return None
        # Never in place: the file may be running, or be linked into other prefixes.
        digest, new = hashlib.sha256(), path.with_name(".stripped")
        with new.open("wb") as result:
            for chunk in debug_symbols.edited(file, edits):
                digest.update(chunk)
                result.write(chunk)
    shutil.copymode(path, new)
    new.replace(path)
    return digest.hexdigest(), path.stat().st_size


def correct(about: dict[str, Any], sha256: str, size: int) -> None:
    # Where conda wrote the prefix into a file, `sha256` never described the installed one.
    if "sha256" in about and about.get("sha256_in_prefix", about["sha256"]) == about["sha256"]:
        about["sha256"] = sha256
    if "sha256_in_prefix" in about:
        about["sha256_in_prefix"] = sha256
    if "size_in_bytes" in about:
        about["size_in_bytes"] = size


def main(prefix: Path) -> None:
    records = {path: json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json"))}
    real = {name: Path(os.path.realpath(prefix / name)) for r in records.values() for name in r["files"]}
    own = {path for path in real.values() if prefix in path.parents and path.is_file()}
    stripped = {path: strip(path) for path in sorted(own)}
    for path, record in records.items():
        for about in record.get("paths_data", {}).get("paths", ()):
            if now := stripped.get(real.get(about["_path"], prefix)):
                correct(about, *now)
        on_disk.write(path, json.dumps(record, indent=1, sort_keys=True).encode())


if __name__ == "__main__":
    main(Path(os.path.realpath(sys.argv[1])))
