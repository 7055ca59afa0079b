"""Where conda and its named envs are, and the lock that the image carries."""

from __future__ import annotations

import os
import shutil
import sys
from glob import glob
from pathlib import Path
from typing import Any

USUAL_ROOTS = ("/opt/*conda*", "/opt/miniforge*", "/root/*conda*", "/root/miniforge*", "/home/*/*conda*")


def main(lock_path: str) -> dict[str, Any]:
    programs = filter(None, (os.environ.get("CONDA_EXE"), shutil.which("conda")))
    candidates = [
        os.environ.get("RAY_CONDA_HOME", ""),
        *(os.path.dirname(os.path.dirname(program)) for program in programs),
        os.environ.get("MAMBA_ROOT_PREFIX", ""),
        sys.prefix.partition("/envs/")[0],
        *(path for pattern in USUAL_ROOTS for path in sorted(glob(pattern))),
    ]
    roots = [root for root in candidates if root and os.path.isdir(root + "/envs")]
    folders = [root + "/envs" for root in roots[:1]] + [os.path.expanduser("~/.conda/envs")]
    folders += os.environ.get("CONDA_ENVS_PATH", "").split(":")
    prefixes = [
        os.path.dirname(meta) for folder in folders if folder for meta in glob(folder + "/*/conda-meta")
    ]
    return {
        "root": next((root for root in candidates if root and os.path.exists(root + "/bin/conda")), None),
        "envs": {os.path.basename(each): each for each in prefixes if not os.path.samefile(each, sys.prefix)},
        "lock": Path(lock_path).read_text(encoding="utf-8") if os.path.exists(lock_path) else None,
    }
