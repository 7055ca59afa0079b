"""Which of this Python's NVIDIA libraries are missing, or do not load."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

LIBRARY = re.compile(r"(^|/)lib[^/]+\.so(\.\d+)*$")
CONDA_PACKAGE = re.compile(r"cuda|cudnn|nccl|libcu(?!rl|ps)|libnv|libnpp")
# These errors are expected: the driver's libraries come from the node, not the image.
OF_THE_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+)\.so\S*: cannot open")
# Stubs for the linker, a stand-in for BLAS that wants a settings file, and the InfiniBand plugin.
NEVER_LOADED = re.compile(r"/stubs/|libnvblas|libcufile_rdma")


def recorded() -> dict[str, list[str]]:
    """Each library's path, with the name and version of the package that installed it."""
    owners = {}
    for found in metadata.distributions():
        name = (found.metadata["Name"] or "").lower().replace("_", "-")
        if name.startswith("nvidia-"):
            # Not `found.files`, which from Python 3.12 leaves out those that are gone.
            for line in (found.read_text("RECORD") or "").splitlines():
                owners[str(found.locate_file(line.partition(",")[0]))] = [name, found.version]
    for record in Path(sys.prefix, "conda-meta").glob("*.json"):
        if CONDA_PACKAGE.match(record.name):
            about = json.loads(record.read_bytes())
            files = (os.path.join(sys.prefix, file) for file in about["files"] if file.startswith("lib/"))
            owners.update({file: [about["name"], about["version"]] for file in files})
    return {path: each for path, each in owners.items() if LIBRARY.search(path)}


def load_all(paths: list[str]) -> dict[str, str]:
    """Return the error of each library that fails to load. Retry, since one may need another first."""
    errors = {}
    for path in paths:
        try:
            ctypes.CDLL(path, os.RTLD_LAZY)
        except OSError as error:
            errors[path] = str(error)
    return errors if len(errors) in (0, len(paths)) else load_all(list(errors))


def main(framework: str) -> dict[str, Any]:
    owners = {path: each for path, each in recorded().items() if not NEVER_LOADED.search(path)}
    faults = {path: "is missing" for path in owners if not os.path.exists(path)}
    if not faults:
        # Import the framework first, so that it has to find its libraries by itself.
        importlib.import_module(framework)
        errors = load_all(sorted(owners))
        faults = {path: f"does not load ({e})" for path, e in errors.items() if not OF_THE_DRIVER.search(e)}
    return {"count": len(owners), "faults": [[path, fault, owners[path]] for path, fault in faults.items()]}
