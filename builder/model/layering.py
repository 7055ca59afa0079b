"""Which package goes in which layer, and in what order.

A node pulls every layer above a changed one again, so stable packages go lowest. A package's layer
depends on its own name and size alone, so adding another package moves nothing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from builder.model.lock import CondaPackage, Lock, LockedFile

MAX_LAYERS = 60
ENGINE_LAYERS = 120
"""About the most that Docker can stack."""
MAX_LAYER_BYTES = 10_000_000_000
"""The most that GHCR takes."""
LARGE_BYTES = 1_500_000
_SMALL_PIP_LAYERS, _SMALL_CONDA_LAYERS, _OVERFLOW_LAYERS = 10, 3, 4
_NVIDIA = ("nvidia-", "cuda-")
_TORCH = ("torch", "pytorch", "libtorch", "triton", "torchvision", "torchaudio")


class Tier(IntEnum):
    BASE = auto()
    SYSTEM = auto()
    PYTHON = auto()
    CONDA = auto()
    NVIDIA = auto()
    TORCH = auto()
    LARGE = auto()
    RAY = auto()
    APT = auto()
    SMALL = auto()


@dataclass(frozen=True, order=True)
class Slot:
    """A layer's place in the image."""

    tier: Tier
    name: str


PYTHON = Slot(Tier.PYTHON, "python")
"""Python, pip and what they need, in every prefix."""
CONDA = Slot(Tier.CONDA, "conda")
"""The rest of the `conda` program's prefix."""
CONDA_GENERATED = Slot(Tier.SMALL, "conda-generated")
"""Files that no conda package owns."""


@dataclass(frozen=True)
class Layering:
    conda: dict[str, Slot]
    pip: dict[str, Slot]


def assign_layers(lock: Lock, other_layers: int) -> Layering:
    """Assign each package to a layer. `other_layers` counts the layers with no conda or pip package."""
    envs = lock.all_envs.values()
    core = {package.name for env in envs for package in install_order(env.conda, ("python", "pip"))}
    sizes: dict[tuple[str, str], int] = defaultdict(int)
    for env in envs:
        kinds: list[tuple[str, Sequence[LockedFile]]] = [("conda", env.conda), ("pip", env.pip)]
        for kind, package in ((kind, package) for kind, packages in kinds for package in packages):
            if kind == "pip" or package.name not in core:
                sizes[kind, package.name] = max(sizes[kind, package.name], package.size)

    has_conda = any(kind == "conda" for kind, _ in sizes)
    shared = len((PYTHON, CONDA, CONDA_GENERATED)) + _SMALL_PIP_LAYERS + _SMALL_CONDA_LAYERS * has_conda + 1
    room = MAX_LAYERS - other_layers - shared - _OVERFLOW_LAYERS * (1 + has_conda)
    large = [key for key in sizes if sizes[key] >= LARGE_BYTES]
    # A wheel may take an hour to build, so no neighbour's change may call for it again.
    built = {("pip", package.name) for env in envs for package in env.pip if package.build}
    by_size = sorted(set(large) - built, key=lambda key: (key[1] != "ray", -sizes[key], key))
    alone = built.union(by_size[: max(room - len(built), 1)])

    layering = Layering(dict.fromkeys(core, PYTHON), {})
    for (kind, name), size in sizes.items():
        slots = layering.conda if kind == "conda" else layering.pip
        slots[name] = _slot(kind, name, size, (kind, name) in alone)
    return layering


def _slot(kind: str, name: str, size: int, alone: bool) -> Slot:
    if alone:
        special = Tier.NVIDIA if name.startswith(_NVIDIA) else Tier.TORCH if name in _TORCH else Tier.LARGE
        return Slot(Tier.RAY if name == "ray" else special, f"{kind}-{name}")
    if kind == "pip" and name.startswith(_NVIDIA):
        return Slot(Tier.NVIDIA, "pip.nvidia")
    # The dot stops these shared layers' names from colliding with a single package's layer.
    number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])
    if size >= LARGE_BYTES:
        return Slot(Tier.LARGE, f"{kind}.large-{number % _OVERFLOW_LAYERS}")
    count = _SMALL_PIP_LAYERS if kind == "pip" else _SMALL_CONDA_LAYERS
    return Slot(Tier.SMALL, f"{kind}.small-{number % count}")


def install_order(packages: Sequence[CondaPackage], roots: Iterable[str] | None = None) -> list[CondaPackage]:
    """Return the roots (by default all) and their dependencies, dependencies first except in a cycle."""
    unseen = {package.name: package for package in packages}
    ordered: list[CondaPackage] = []

    def visit(name: str) -> None:
        if package := unseen.pop(name, None):
            # conda lists pip as a dependency of Python, and pip depends on Python. Break that cycle.
            for needed in sorted(set(package.needs) - ({"pip"} if name == "python" else set())):
                visit(needed)
            ordered.append(package)

    for root in sorted(unseen) if roots is None else roots:
        visit(root)
    return ordered
