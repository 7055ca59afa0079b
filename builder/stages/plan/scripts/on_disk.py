"""Writing files, and their bytecode, into a prefix."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import bytecode
else:
    import bytecode


def write(path: Path, data: bytes, mode: int = 0o644) -> None:
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(0o755)
    # Never in place: the old file may be linked into other prefixes.
    if os.path.lexists(path):
        path.unlink()
    path.write_bytes(data)
    path.chmod(mode)


def pyc_of(root: Path, name: str) -> Path:
    return root / bytecode.pyc_path(name, sys.implementation.cache_tag)


def write_bytecode(root: Path, packages: list[list[tuple[str, bytes]]]) -> None:
    """Jobs are named by their content, so what another prefix holds too is compiled once."""
    folder = Path(__file__).absolute().with_name(f"bytecode-{sys.hexversion}")
    (folder / "jobs").mkdir(parents=True, exist_ok=True)
    names = []
    for job in (job for sources in packages for job in bytecode.jobs(sources)):
        names.append(hashlib.sha256(job).hexdigest())
        (folder / "jobs" / names[-1]).write_bytes(job)
    subprocess.run(bytecode.command(sys.executable, bytecode.__file__, str(folder)), check=True)
    for result in names:
        for name, pyc in bytecode.unpack((folder / "results" / result).read_bytes()):
            write(pyc_of(root, name), pyc)
