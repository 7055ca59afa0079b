"""The options and reports of `fetch`, `build` and `push`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from builder.model.platform import Platform


class Compression(StrEnum):
    GZIP = "gzip"
    ZSTD = "zstd"


class EngineChoice(StrEnum):
    AUTO = "auto"
    DOCKER = "docker"
    NONE = "none"


@dataclass(frozen=True)
class BuildOptions:
    locked: bool = False
    offline: bool = False
    use_cache: bool = True
    load: bool = True
    cache_from: str | Sequence[str] | None = None
    oci: Path | None = None
    compression: Compression = Compression.GZIP
    check_reproducible: bool = False
    hermetic: bool = False
    """Refuse an image that has a command with the network."""
    engine: EngineChoice | None = None
    """None leaves it to the user's settings."""
    push: str | None = None
    """A repository that gets each layer as soon as it is built, and then the image."""
    no_tag: bool = False
    """Have `push` set only the lasting tag."""
    sources_from: Sequence[str] = ()
    """Repositories that `push --sources` filled. They take the place of those in the user's settings."""

    @property
    def cache_sources(self) -> Sequence[str]:
        return (
            [self.cache_from]
            if self.cache_from and isinstance(self.cache_from, str)
            else self.cache_from or ()
        )


@dataclass(frozen=True)
class FetchReport:
    name: str
    platform: Platform
    files: int
    bytes_downloaded: int
    context: Path


@dataclass(frozen=True)
class LayerReport:
    name: str
    digest: str
    size: int
    reused: bool


@dataclass(frozen=True)
class Difference:
    """A file that differs between two builds from the same inputs."""

    layer: str
    path: str
    what: str
    written_at: str | None
    """The file and line of the [[run]] command that made it, if one did."""


@dataclass(frozen=True)
class BuildReport:
    name: str
    platform: Platform
    tag: str | None
    """None if the image was not loaded into the engine."""
    id: str
    digest: str
    layers: list[LayerReport]
    differences: list[Difference] | None = None
    """None unless reproducibility was checked."""
    hermetic: bool = True
    """False if a command had the network, so that the lock does not cover all of the image."""
    reference: str | None = None
    """What `push` prints, if the build pushed the image."""


@dataclass(frozen=True)
class SourcesReport:
    """The locked files of one platform, as `push --sources` stored them."""

    platform: Platform
    reference: str
    files: int
    files_pushed: int
    bytes_pushed: int


@dataclass(frozen=True)
class Attached:
    """An OCI referrer of the image."""

    kind: str
    """sbom, provenance, verify or signature."""
    subject: str
    """The digest of the manifest or index that it is about."""
    digest: str
    artifact_type: str
    signed: bool


@dataclass(frozen=True)
class PushReport:
    name: str
    reference: str
    bytes_pushed: int
    """Those of the image itself."""
    sources: Sequence[SourcesReport] = ()
    attached: Sequence[Attached] = ()
