"""What the cache remembers of builds: each stage's layers, and each image's last build."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from builder.adapters.cache import Cache
from builder.adapters.files import file_sha256
from builder.model.oci import Layer
from builder.model.plan import Plan, Stage
from builder.model.platform import Platform
from builder.stages.project import Project


def cached_layers(cache: Cache, stage: Stage, compression: str) -> list[Layer] | None:
    layers = [Layer(**row) for row in cache.read_record("stages", f"{stage.key}-{compression}") or []]
    return layers if layers and all(cache.blobs.has(layer.digest) for layer in layers) else None


def remember_layers(cache: Cache, layers: Sequence[Layer], compression: str) -> None:
    cache.write_record("stages", f"{layers[0].key}-{compression}", [asdict(layer) for layer in layers])


def cached_blob(cache: Cache, key: str) -> Path | None:
    """A built wheel, or a wheel's bytecode."""
    sha256 = cache.read_record("blobs", key)
    return cache.blobs.path(sha256) if sha256 and cache.blobs.verify(sha256) else None


def remember_blob(cache: Cache, key: str, finished: Path) -> Path:
    sha256 = file_sha256(finished)
    path = cache.blobs.adopt(finished, sha256)
    cache.write_record("blobs", key, sha256)
    return path


@dataclass(frozen=True)
class LastBuild:
    plan_key: str
    layers: list[Layer]
    inputs: dict[str, dict[str, str]]
    """Of each stage, to explain the next rebuild."""
    blob_keys: list[str]


def last_build(cache: Cache, build_dir: Path) -> LastBuild | None:
    record = cache.read_record("builds", _key(build_dir))
    return LastBuild(**record | {"layers": [Layer(**row) for row in record["layers"]]}) if record else None


def remember_build(
    cache: Cache, build_dir: Path, plan: Plan, layers: list[Layer], blob_keys: list[str]
) -> None:
    inputs = {stage.name: stage.inputs for stage in plan.stages}
    cache.write_record("builds", _key(build_dir), asdict(LastBuild(plan.key, layers, inputs, blob_keys)))


def _key(build_dir: Path) -> str:
    return hashlib.sha256(json.dumps(str(build_dir.resolve())).encode()).hexdigest()


def why_rebuilt(stage: Stage, last: LastBuild | None) -> str:
    if last is None or (old := last.inputs.get(stage.name)) is None:
        return "it has not been built here before"
    new = stage.inputs
    reasons = [f"{name} changed" for name in new if name in old and new[name] != old[name]]
    reasons += [f"{name} is new" for name in new if name not in old]
    reasons += [f"{name} is gone" for name in old if name not in new]
    more = f", and {len(reasons) - 6} more" if len(reasons) > 6 else ""
    return ", ".join(reasons[:6]) + more or "its layers are not in the cache"


def blobs_in_use(project: Project) -> set[str]:
    """What the last builds of the project's images made or used."""
    cache, used = project.cache, set()
    for name in project.names():
        for last in filter(None, (last_build(cache, project.build_dir(name, each)) for each in Platform)):
            used |= {layer.digest.removeprefix("sha256:") for layer in last.layers}
            used |= {sha256 for key in last.blob_keys if (sha256 := cache.read_record("blobs", key))}
    return used
