"""The rows of each table, and their targets."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.release import RELEASE
from benchmarks.table import Row


@dataclass(frozen=True)
class Suite:
    image: str
    parts: tuple[str, ...]
    """What `--only` picks from. Each gives one or more rows."""
    rows: Mapping[str, Row]


_BASED = Row("cold build and push, Debian base ready on both sides", "s", 0.7)
_COLD = "cold build and push, imagebuild also assembling the base"
_LOADED = Row("that, and loading the image into Docker", "s")
_CHANGE = Row("one small package changed: build and push", "s", 0.03)
_NEW, _PULLED = "the same change: new blobs", "the same change: what Docker pulls"
_SIZE = Row("compressed size", "MB")
_UNCHANGED = Row("`build` with nothing changed", "s", under=1)
_MEMORY = {
    "memory": Row("peak memory of imagebuild's own process", "MB", under=400),
    "memory-total": Row("that, and the programs that it starts", "MB"),
}

SUITES = {
    "serve": Suite(
        "ray-serve",
        (
            "cold",
            "based",
            "change",
            "loaded",
            "app",
            "slim",
            "first-task",
            "release",
            "verify",
            "baked",
            "lock",
        ),
        {
            "based": _BASED,
            "cold": Row(_COLD, "s", 0.35, ratio_on={"fuse-overlayfs": 0.2}),
            "loaded": _LOADED,
            "release": Row(f"cold build with one baked env, against release {RELEASE}", "s", 0.6),
            "change": _CHANGE,
            "new": Row(_NEW, "MB", 0.05),
            "pulled": Row(_PULLED, "MB", 0.25),
            "app": Row("an edit of the app, built and pushed on a fresh runner", "s", under=5),
            "size": _SIZE,
            "slim": Row("compressed size with all left out", "MB", under=190),
            "baked": Row("compressed size with one baked env", "MB", 0.8),
            "first-task": Row("first task on a new node, with all left out", "s", 0.6),
            "first-pull": Row("of that, pulling and unpacking", "s"),
            "first-task-zstd": Row("first task on a new node, with all left out and zstd layers", "s"),
            "first-task-whole": Row("first task on a new node, with nothing left out", "s"),
            "verify": Row(f"`verify`, against release {RELEASE}", "s", 0.6, under=60),
            "unchanged": _UNCHANGED,
            "lock": Row("`lock`, against pip-compile and conda-lock", "s", 0.05),
            **_MEMORY,
        },
    ),
    "torch": Suite(
        "ray-torch-cuda",
        ("cold", "based", "change", "loaded"),
        {
            "based": _BASED,
            "cold": Row(_COLD, "s", 0.2),
            "loaded": _LOADED,
            "change": _CHANGE,
            "new": Row(_NEW, "MB"),
            "pulled": Row(_PULLED, "MB"),
            "size": _SIZE,
            "unchanged": _UNCHANGED,
            **_MEMORY,
        },
    ),
}
