"""A built image, as OCI descriptors and documents."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from builder.model.platform import Platform

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_INDEX_TYPE = "application/vnd.docker.distribution.manifest.list.v2+json"
MANIFEST_TYPES = (MANIFEST_TYPE, DOCKER_MANIFEST_TYPE)
INDEX_TYPES = (INDEX_TYPE, DOCKER_INDEX_TYPE)
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
EMPTY_TYPE, EMPTY_CONFIG = "application/vnd.oci.empty.v1+json", b"{}"
LAYOUT_MARKER = b'{"imageLayoutVersion":"1.0.0"}'
NAME_IN_LAYOUT = "org.opencontainers.image.ref.name"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+{}"

# These annotations record which step made each layer, so that `--cache-from` can reuse it.
_NAME, _STEP, _KEY = (f"dev.imagebuild.{word}" for word in ("layer", "stage", "key"))


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def lasting_tag(digest: str) -> str:
    """A tag that never moves. Some registries collect a manifest as soon as no tag names it."""
    return f"img-{digest.removeprefix('sha256:')[:12]}"


def referrers_tag(digest: str) -> str:
    """Where a registry with no referrers API keeps the list of a manifest's referrers."""
    return digest.replace(":", "-")


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Layer:
    name: str
    step: str
    key: str
    """The hash of its step's inputs."""
    diff_id: str
    digest: str
    size: int
    compression: str
    """Empty for an uncompressed layer of a base image."""

    def descriptor(self) -> dict[str, Any]:
        return {
            "mediaType": LAYER_TYPE.format(self.compression).rstrip("+"),
            "digest": self.digest,
            "size": self.size,
            "annotations": {_NAME: self.name, _STEP: self.step, _KEY: self.key},
        }


def layers_of(manifest: dict[str, Any], config: dict[str, Any]) -> list[Layer]:
    """Return the layers of an image that imagebuild built, or none for any other image."""
    return [
        Layer(
            annotations[_NAME],
            annotations[_STEP],
            annotations[_KEY],
            diff_id,
            layer["digest"],
            layer["size"],
            layer["mediaType"].partition("+")[2],
        )
        for layer, diff_id in zip(manifest["layers"], config["rootfs"]["diff_ids"], strict=True)
        if _KEY in (annotations := layer.get("annotations", {}))
    ]


@dataclass(frozen=True)
class Image:
    """An image for one platform. The cache has its layers' blobs, or knows where they are."""

    platform: Platform
    config: bytes
    layers: tuple[Layer, ...]
    annotations: Mapping[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return digest_of(self.config)

    @property
    def manifest(self) -> bytes:
        return canonical_json(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST_TYPE,
                "config": {"mediaType": CONFIG_TYPE, "digest": self.id, "size": len(self.config)},
                "layers": [layer.descriptor() for layer in self.layers],
            }
            | ({"annotations": self.annotations} if self.annotations else {})
        )

    @property
    def digest(self) -> str:
        return digest_of(self.manifest)

    def descriptor(self) -> dict[str, Any]:
        return {
            "mediaType": MANIFEST_TYPE,
            "digest": self.digest,
            "size": len(self.manifest),
            "platform": {"os": "linux", "architecture": self.platform.arch},
        }


def index_of(descriptors: list[dict[str, Any]], media_type: str = INDEX_TYPE) -> bytes:
    return canonical_json({"schemaVersion": 2, "mediaType": media_type, "manifests": descriptors})


def top_document(images: Sequence[Image]) -> tuple[bytes, str]:
    """Return the document that a tag points to, and its media type: a manifest, or an index of several."""
    if len(images) == 1:
        return images[0].manifest, MANIFEST_TYPE
    ordered = sorted(images, key=lambda image: image.platform)
    return index_of([image.descriptor() for image in ordered]), INDEX_TYPE


def descriptor_of(content: bytes, media_type: str) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


def artifact_manifest(
    artifact_type: str,
    layers: Sequence[Mapping[str, Any]],
    *,
    subject: Mapping[str, Any] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> bytes:
    """A manifest of files that are not an image. Its config is the blob `EMPTY_CONFIG`."""
    return canonical_json(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "artifactType": artifact_type,
            "config": descriptor_of(EMPTY_CONFIG, EMPTY_TYPE),
            "layers": list(layers),
        }
        | ({"subject": subject} if subject else {})
        | ({"annotations": annotations} if annotations else {})
    )
