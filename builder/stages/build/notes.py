"""What a build learnt by reading layers, kept in the manifest so that `--cache-from` need not read them.

Each note is a record of the cache. It follows from the image's inputs alone, so the digest does too.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from builder.adapters.cache import Cache
from builder.model.activation import Activation
from builder.model.oci import Layer, canonical_json
from builder.model.plan import App, Plan
from builder.model.target import Target
from builder.stages.build.app_layer import ground_key, paths_looked_at
from builder.stages.plan.activation import plan_activation
from builder.stages.plan.scripts.place_files import Node

_PREFIX = "dev.imagebuild.record."
# Registries limit a manifest's size. Without a note, a later build only reads the layers again.
_MOST_PATHS = 200


def notes_of(cache: Cache, target: Target, plan: Plan, layers: Sequence[Layer]) -> dict[str, str]:
    """The manifest's annotations. They are remembered, and `remembered_notes` then gives them."""
    if (known := remembered_notes(cache, plan.key)) is not None:
        return known
    found: dict[str, object] = {}
    if not target.lock.base_python:
        key = plan_activation(target).key
        found[f"activations.{key}"] = cache.read_record("activations", key)
    for step in (step for step in plan.steps if isinstance(step, App)):
        below = [layer for layer in layers if layer.key in {each.key for each in step.below}]
        if len(paths := paths_looked_at(step, cache, below)) <= _MOST_PATHS:
            found[f"paths.{ground_key(below)}"] = paths
    written = {_PREFIX + name: canonical_json(value).decode() for name, value in found.items()}
    cache.write_record("notes", plan.key, written)
    return written


def remembered_notes(cache: Cache, plan_key: str) -> dict[str, str] | None:
    found: dict[str, str] | None = cache.read_record("notes", plan_key)
    return found


def take_over(cache: Cache, annotations: Mapping[str, str]) -> None:
    """Put a pushed image's notes into the cache. A malformed one raises the error of parsing it."""
    from pydantic import TypeAdapter

    for name, text in annotations.items():
        if found := re.fullmatch(re.escape(_PREFIX) + r"(activations|paths)\.([0-9a-f]{64})", name):
            value: Any = json.loads(text)
            if found[1] == "activations":
                value = asdict(TypeAdapter(Activation).validate_python(value))
            else:
                TypeAdapter(dict[str, Node | None]).validate_python(value)
            cache.write_record(found[1], found[2], value)
