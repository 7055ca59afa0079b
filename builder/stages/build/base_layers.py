"""The layers and configuration of `[base] image`, taken over as they are."""

import json
from typing import Any

from builder.adapters.archive import compression_of
from builder.adapters.cache import Cache
from builder.model.lock import LockedBase
from builder.model.oci import Layer
from builder.model.plan import BaseImage
from builder.stages.plan.configuration import HERMETIC_LABEL


def base_layers(step: BaseImage, cache: Cache) -> list[Layer]:
    diff_ids = _document(step.image, cache)["rootfs"]["diff_ids"]
    layers = []
    for name, blob, diff_id in zip(step.layer_names, step.image.layers, diff_ids, strict=True):
        path = cache.files.path(blob.sha256)
        cache.blobs.link(path)
        digest = f"sha256:{blob.sha256}"
        layers.append(Layer(name, step.name, step.key, diff_id, digest, blob.size, compression_of(path)))
    return layers


def inheriting(base: LockedBase, cache: Cache, own: dict[str, Any]) -> dict[str, Any]:
    """Merge the image's configuration over the base's, as a Dockerfile's FROM would."""
    below = {key: value for key, value in _document(base, cache).get("config", {}).items() if value}
    variables = base_variables(base, cache) | dict(entry.split("=", 1) for entry in own["Env"])
    env = [f"{name}={value}" for name, value in sorted(variables.items())]
    # However the base was made, it is locked by its digest.
    labels = {name: value for name, value in below.get("Labels", {}).items() if name != HERMETIC_LABEL}
    return below | own | {"Env": env, "Labels": labels | own["Labels"]}


def base_variables(base: LockedBase, cache: Cache) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in _document(base, cache).get("config", {}).get("Env") or ())


def _document(base: LockedBase, cache: Cache) -> Any:
    return json.loads(cache.files.path(base.config.sha256).read_bytes())
