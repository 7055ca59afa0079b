"""The text of every file that matches a pattern."""

from __future__ import annotations

import contextlib
from glob import glob


def main(patterns: list[str]) -> dict[str, str]:
    texts = {}
    for path in sorted({path for pattern in patterns for path in glob(pattern)}):
        with contextlib.suppress(IsADirectoryError, FileNotFoundError), open(path, "rb") as file:
            texts[path] = file.read(100_000).decode(errors="replace")
    return texts
