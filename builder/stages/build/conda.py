"""Dealing the files of the conda prefixes out to layers, package by package."""

import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from builder.adapters.archive import Entry, parents, sha256_of
from builder.model.layering import CONDA_GENERATED
from builder.model.plan import Conda

_PYC = re.compile(r"__pycache__/([^/]+)\.cpython-\d+\.pyc$")


def split_by_package(stage: Conda, entries: list[Entry]) -> Mapping[str, list[Entry]]:
    owners: dict[str, str] = {}
    for entry in sorted(entries, key=lambda entry: entry.path):
        prefix, _, name = entry.path.rpartition("/conda-meta/")
        if f"/{prefix}" in stage.layers and name.endswith(".json"):
            record = json.loads(b"".join(entry.content.chunks()))
            layer = stage.layers[f"/{prefix}"][record["name"]]
            owners |= dict.fromkeys([entry.path, *(f"{prefix}/{file}" for file in record["files"])], layer)

    prefixes = sorted((f"{prefix[1:]}/" for prefix in stage.layers), key=len, reverse=True)
    occupied = {parent for entry in entries for parent in parents(entry.path)}
    checksum = cache(sha256_of)
    layers: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.path in occupied:
            continue  # Each layer brings the folders that its own files are in.
        if entry.type == tarfile.REGTYPE:
            prefix = next((prefix for prefix in prefixes if entry.path.startswith(prefix)), "")
            entry = replace(entry, twin=(entry.path.removeprefix(prefix), checksum(entry.content)))
        owner = owners.get(entry.path) or owners.get(_PYC.sub(r"\1.py", entry.path))
        layers[owner or CONDA_GENERATED.name].append(entry)
    return layers
