"""Split the files of the conda prefixes into layers, by package."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from builder.adapters.archive import Entry, parents, sha256_of
from builder.model.layering import CONDA_GENERATED
from builder.model.layout import CONDA_PREFIX
from builder.model.plan import Conda

_PYC = re.compile(r"__pycache__/([^/]+)\.cpython-\d+\.pyc$")


def split_by_package(step: Conda, entries: list[Entry]) -> Mapping[str, list[Entry]]:
    owners: dict[str, str] = {}
    for entry in sorted(entries, key=lambda entry: entry.path):
        prefix, _, name = entry.path.rpartition("/conda-meta/")
        if f"/{prefix}" in step.layers and name.endswith(".json"):
            record = json.loads(b"".join(entry.content.chunks()))
            layer = step.layers[f"/{prefix}"][record["name"]]
            owners |= dict.fromkeys([entry.path, *(f"{prefix}/{file}" for file in record["files"])], layer)

    occupied = {parent for entry in entries for parent in parents(entry.path)}
    occupied.add(CONDA_PREFIX[1:])  # It is empty if the image has neither conda nor a baked env.
    layers: dict[str, list[Entry]] = defaultdict(list)
    # Skip non-empty folders: sealing adds the parent folders of each layer's files.
    for entry in _with_identities([entry for entry in entries if entry.path not in occupied], step.layers):
        owner = owners.get(entry.path) or owners.get(_PYC.sub(r"\1.py", entry.path))
        layers[owner or CONDA_GENERATED.name].append(entry)
    return layers


def _with_identities(entries: list[Entry], prefixes: Iterable[str]) -> Iterator[Entry]:
    """Mark files with the same bytes and path in their prefixes as identical, whatever the engine."""
    starts = sorted((f"{prefix[1:]}/" for prefix in prefixes), key=len, reverse=True)
    by_place: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        start = next((start for start in starts if entry.path.startswith(start)), "")
        by_place[entry.path.removeprefix(start)].append(entry)
    for place, group in by_place.items():
        contents = {entry.content for entry in group}
        hashes = {content: sha256_of(content) if len(contents) > 1 else "" for content in contents}
        yield from (replace(entry, identity=(place, hashes[entry.content])) for entry in group)
