"""The cache's build records: each step's layers, and each image's last build."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.adapters.cache import Cache
from builder.errors import SurroundingsError
from builder.model.building import BuildOptions
from builder.model.oci import Layer
from builder.model.plan import Plan, Step
from builder.model.platform import Platform
from builder.model.wording import listed
from builder.project import Project


class LostLayerError(SurroundingsError):
    """A layer turned out to be damaged or gone, and has been forgotten. Another try builds it."""


def cached_layers(cache: Cache, step: Step, options: BuildOptions) -> list[Layer] | None:
    return _held_layers(cache, step.key, options.compression, offline=options.offline)


def stored_layers(cache: Cache, key: str, compression: str) -> list[Layer] | None:
    """A step's layers, if the cache has them itself and not by reference."""
    return _held_layers(cache, key, compression, offline=True)


def _held_layers(cache: Cache, key: str, compression: str, *, offline: bool) -> list[Layer] | None:
    layers = [_layer(row) for row in cache.read_record("stages", f"{key}-{compression}") or []]
    return layers if layers and all(holds(cache, layer, offline=offline) for layer in layers) else None


def holds(cache: Cache, layer: Layer, *, offline: bool = False) -> bool:
    """Whether the cache has the layer's blob, or knows a repository that has it."""
    return cache.blobs.has(layer.digest) or (not offline and bool(repository_of(cache, layer.digest)))


def repository_of(cache: Cache, digest: str) -> str | None:
    found: str | None = cache.read_record("repositories", digest.removeprefix("sha256:"))
    return found


def remember_repository(cache: Cache, digest: str, name: str | None) -> None:
    cache.write_record("repositories", digest.removeprefix("sha256:"), name)


def remember_layers(cache: Cache, layers: Sequence[Layer], compression: str) -> None:
    cache.write_record("stages", f"{layers[0].key}-{compression}", list(map(_row, layers)))


def cached_blob(cache: Cache, key: str) -> Path | None:
    """The cached file for a key: a wheel built from an sdist, or a wheel's bytecode."""
    sha256 = cache.read_record("blobs", key)
    return cache.blobs.path(sha256) if sha256 and cache.blobs.verify(sha256) else None


def remember_blob(cache: Cache, key: str, finished: Path) -> Path:
    path = cache.blobs.adopt(finished)
    name_blob(cache, key, path)
    return path


def name_blob(cache: Cache, key: str, blob: Path) -> None:
    cache.write_record("blobs", key, blob.name)


@dataclass(frozen=True)
class LastBuild:
    plan_key: str
    layers: list[Layer]
    inputs: dict[str, dict[str, str]]
    """Each step's input hashes, kept to explain the next rebuild."""
    blob_keys: list[str]


def last_build(cache: Cache, build_dir: Path) -> LastBuild | None:
    record = cache.read_record("builds", _key(build_dir))
    return LastBuild(**record | {"layers": list(map(_layer, record["layers"]))}) if record else None


def remember_build(
    cache: Cache, build_dir: Path, plan: Plan, layers: list[Layer], blob_keys: list[str]
) -> None:
    inputs = {step.name: step.inputs for step in plan.steps}
    record = vars(LastBuild(plan.key, layers, inputs, blob_keys)) | {"layers": list(map(_row, layers))}
    cache.write_record("builds", _key(build_dir), record)


def _row(layer: Layer) -> dict[str, object]:
    """The layer as a record. The key is "stage" because earlier releases share the cache."""
    return {"stage" if key == "step" else key: value for key, value in vars(layer).items()}


def _layer(row: dict[str, Any]) -> Layer:
    return Layer(**{"step" if key == "stage" else key: value for key, value in row.items()})


def _key(build_dir: Path) -> str:
    return hashlib.sha256(json.dumps(str(build_dir.resolve())).encode()).hexdigest()


def why_rebuilt(step: Step, last: LastBuild | None) -> str:
    if last is None or (old := last.inputs.get(step.name)) is None:
        return "it has not been built here before"
    new = step.inputs
    reasons = [f"{name} changed" for name in new if name in old and new[name] != old[name]]
    reasons += [f"{name} is new" for name in new if name not in old]
    reasons += [f"{name} is gone" for name in old if name not in new]
    return listed(reasons, most=6).replace("the stage ", "the step ") or "its layers are not in the cache"


def blobs_in_use(project: Project) -> set[str]:
    """The hashes of the blobs that the last builds of the project's images made or used."""
    cache, used = project.cache, set()
    for name in project.names():
        for last in filter(None, (last_build(cache, project.build_dir(name, each)) for each in Platform)):
            used |= {layer.digest.removeprefix("sha256:") for layer in last.layers}
            used |= {sha256 for key in last.blob_keys if (sha256 := cache.read_record("blobs", key))}
    return used


def damaged(name: str) -> SurroundingsError:
    cause = f"a layer of {name} was damaged in the cache, and has been removed"
    return SurroundingsError(cause, f"Run imagebuild build {name} again.")
