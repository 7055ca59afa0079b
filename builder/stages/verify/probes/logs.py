"""The end of each of Ray's logs."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

MOST_BYTES = 400_000


def main(also: list[str], since: float) -> dict[str, str]:
    root = Path(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp", "ray")
    # A start that fails early leaves no `session_latest`.
    paths = {
        str(path.relative_to(logs)): path for logs in root.glob("session_2*/logs") for path in logs.rglob("*")
    }
    if since:
        paths = {
            name: path for name, path in paths.items() if os.lstat(path).st_mtime > time.time() - since - 5
        }
    paths.update({os.path.basename(path): Path(path) for path in also})
    texts = {}
    for name, path in sorted(paths.items()):
        with contextlib.suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - MOST_BYTES))
            texts[name] = file.read().decode(errors="replace")
    return {name: text for name, text in texts.items() if text}
