"""The report of `size`. `packed` bytes are what a node downloads, and `unpacked` ones what its disk holds."""

from dataclasses import dataclass

from builder.model.leaving_out import LeftOut
from builder.model.platform import Platform


@dataclass(frozen=True)
class LayerSize:
    name: str
    digest: str
    packed: int
    unpacked: int


@dataclass(frozen=True)
class PackageSize:
    """All of a package's versions, in every env. A file that envs share counts once."""

    name: str
    kind: str
    """One of pip, conda, debian, conda-program, download, copy, run, base and other."""
    packed: int
    """An estimate, since a layer is compressed as a whole."""
    unpacked: int


@dataclass(frozen=True)
class Saving:
    """An estimate of what one more item of `leave-out` would save, on top of the items before it."""

    name: LeftOut
    packed: int
    unpacked: int


@dataclass(frozen=True)
class SizeReport:
    name: str
    platform: Platform
    packed: int
    unpacked: int
    layers: list[LayerSize]
    """Lowest first."""
    packages: list[PackageSize]
    """Largest first. They add up to the image."""
    left_out: list[LeftOut]
    could_go: list[Saving]
