"""Manifests and indexes that were made elsewhere. Their bytes are kept, and nothing in them is trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from builder.model import oci

MAX_DOCUMENT_BYTES = 4 << 20
"""The size of manifest that the distribution spec asks every registry to take."""

T = TypeVar("T", bound=BaseModel)


class MalformedError(ValueError):
    """Says what is wrong with a document. Its text is safe to print."""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class ImagePlatform(_Strict):
    os: Annotated[str, Field(pattern=r"^[\w.-]*$")] = ""
    architecture: Annotated[str, Field(pattern=r"^[\w.-]*$")] = ""
    variant: Annotated[str, Field(pattern=r"^[\w.-]*$")] = ""

    @property
    def name(self) -> str:
        """As `--platform` takes it. v8 is what arm64 means without a variant."""
        variant = "" if (self.architecture, self.variant) == ("arm64", "v8") else self.variant
        return "/".join(filter(None, (self.os, self.architecture, variant)))


class Descriptor(_Strict):
    # The digest becomes part of a URL and of a file name.
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
    size: Annotated[int, Field(ge=0, lt=1 << 63)]
    media_type: Annotated[str, Field(alias="mediaType")] = ""
    annotations: dict[str, str] | None = None
    urls: list[str] | None = None

    @property
    def is_foreign(self) -> bool:
        """Whether it is a layer that registries do not store, as those of Windows images."""
        return bool(self.urls) and (".foreign." in self.media_type or ".nondistributable." in self.media_type)


class Index(_Strict):
    manifests: list[Descriptor] | None


class _Settings(_Strict):
    labels: Annotated[dict[str, str] | None, Field(alias="Labels")] = None


class Config(ImagePlatform):
    config: _Settings | None = None

    def label(self, name: str) -> str | None:
        return (self.config and self.config.labels and self.config.labels.get(name)) or None


class _Fields(_Strict):
    version: Annotated[Literal[2], Field(alias="schemaVersion")]
    media_type: Annotated[str, Field(alias="mediaType")] = ""
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class _Referrer(_Strict):
    subject: Descriptor
    artifact_type: Annotated[str, Field(alias="artifactType")] = ""
    annotations: dict[str, str] | None = None


def parsed(kind: type[T], content: bytes) -> T:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
    if not first["loc"]:
        raise MalformedError("it is not a JSON object")
    place = ".".join(map(str, first["loc"]))[:80]
    if first["type"] == "missing":
        raise MalformedError(f"it lacks {place!r}")
    if first["loc"][-1] == "digest":
        raise MalformedError(f"{place!r} is not sha256: and 64 hexadecimal digits")
    raise MalformedError(f"{place!r} cannot be {first['input']!r:.80}")


@dataclass(frozen=True)
class Document:
    """A manifest, which has a config, or an index, which has manifests."""

    content: bytes
    media_type: str
    manifests: Sequence[Descriptor] = ()
    config: Descriptor | None = None
    layers: Sequence[Descriptor] = ()

    @classmethod
    def parse(cls, content: bytes) -> Self:
        fields = parsed(_Fields, content)
        is_index = fields.manifests is not None
        if is_index and (fields.config or fields.layers):
            raise MalformedError("it is both a manifest and an index")
        if not fields.manifests and not fields.config:
            raise MalformedError("it has neither a config nor manifests")
        types = oci.INDEX_TYPES if is_index else oci.MANIFEST_TYPES
        if (media_type := fields.media_type or types[0]) not in types:
            raise MalformedError(f"'mediaType' cannot be {media_type!r:.80}")
        return cls(content, media_type, fields.manifests or (), fields.config, fields.layers or ())

    @property
    def digest(self) -> str:
        return oci.digest_of(self.content)

    @property
    def blobs(self) -> list[Descriptor]:
        return [each for each in (self.config, *self.layers) if each and not each.is_foreign]

    def descriptor(self, platform: ImagePlatform) -> dict[str, Any]:
        about = platform.model_dump(include=set(ImagePlatform.model_fields), exclude_defaults=True)
        return oci.descriptor_of(self.content, self.media_type) | {"platform": about}

    def as_referrer(self) -> tuple[str, dict[str, Any]]:
        """The digest of its subject, and its entry in the list of that subject's referrers."""
        fields = parsed(_Referrer, self.content)
        kind = fields.artifact_type or (self.config and self.config.media_type)
        about = {"artifactType": kind, "annotations": fields.annotations}
        entry = oci.descriptor_of(self.content, self.media_type)
        return fields.subject.digest, entry | {key: value for key, value in about.items() if value}


@dataclass(frozen=True)
class Member:
    """One platform's image in a push."""

    manifest: Document
    config: Config
