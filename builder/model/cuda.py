"""The driver and GPUs that a lock's CUDA packages need on a node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from builder.model.lock import Lock, LockedEnv
from builder.model.platform import Platform


@dataclass(frozen=True)
class Toolkit:
    """One major version of CUDA."""

    least_driver: str
    """The oldest driver that runs every minor version, under NVIDIA's minor version compatibility."""
    generations: tuple[str, str]
    """The oldest and newest GPU generations that its last release supports."""
    source: str
    last_minor: int | None = None
    """Its last minor version, or None while it still gets releases."""


_NOTES = "NVIDIA's release notes for CUDA Toolkit {}: driver table, deprecated architectures"
TOOLKITS = {
    11: Toolkit("450.80.02", ("Kepler", "Hopper"), _NOTES.format("11.8"), last_minor=8),
    12: Toolkit("525.60.13", ("Maxwell", "Blackwell"), _NOTES.format("12.9"), last_minor=9),
    13: Toolkit("580.65.06", ("Turing", "Blackwell"), _NOTES.format("13.0")),
}

# From old to new, each with the CUDA release whose notes first list it. A GPU runs the code of an older
# one with the same major compute capability, so Ada counts from Ampere's release.
GENERATIONS = {
    "Kepler": (5, 0),
    "Maxwell": (6, 0),
    "Pascal": (8, 0),
    "Volta": (9, 0),
    "Turing": (10, 0),
    "Ampere": (11, 0),
    "Ada": (11, 0),
    "Hopper": (11, 8),
    "Blackwell": (12, 8),
}


@dataclass(frozen=True)
class TorchFloor:
    """From these torch and CUDA versions on, torch drops GPUs older than `oldest`."""

    torch: tuple[int, int]
    cuda: tuple[int, int]
    oldest: str
    source: str


_X86 = "PyTorch {}'s build_cuda.sh, TORCH_CUDA_ARCH_LIST"
_ARM = "PyTorch's aarch64_ci_build.sh as of {}, TORCH_CUDA_ARCH_LIST"
# The last row that applies counts, because a later torch may take an older GPU back.
TORCH_FLOORS = {
    Platform.AMD64: (
        TorchFloor((2, 0), (11, 0), "Maxwell", "PyTorch's build scripts, TORCH_CUDA_ARCH_LIST"),
        TorchFloor((2, 7), (12, 8), "Turing", _X86.format("2.7")),
        TorchFloor((2, 8), (12, 8), "Volta", _X86.format("2.8")),
        TorchFloor((2, 11), (12, 8), "Turing", _X86.format("2.11")),
    ),
    Platform.ARM64: (
        # These builds also have code for Maxwell, but for nothing between it and Ampere.
        TorchFloor((2, 0), (11, 0), "Ampere", "torch.cuda.get_arch_list() of a nightly from before 2.6"),
        TorchFloor((2, 6), (11, 0), "Hopper", _ARM.format("February 2025")),
        TorchFloor((2, 9), (11, 0), "Ampere", _ARM.format("2.9") + "; RELEASE.md's support matrix for 2.12"),
    ),
}

CPU = "cpu"
TORCH_FAMILY = ("torch", "torchaudio", "torchvision")
FROM_TORCH_INDEX = {
    Platform.AMD64: TORCH_FAMILY,
    # PyPI has no triton for arm64 before 3.5, and torch 2.7 needs 3.3.
    Platform.ARM64: (*TORCH_FAMILY, "triton"),
}
"""The only packages that come from PyTorch's own index, when torch does."""
FRAMEWORKS = ("torch", "tensorflow", "jax")
_RUNTIME_WHEEL = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")
CONDA_RUNTIMES = ("cuda-cudart", "cudatoolkit")


@dataclass(frozen=True)
class CudaFacts:
    env: str
    framework: str | None
    """One of `FRAMEWORKS`; None if something else brought CUDA in."""
    framework_version: str | None
    version: str
    """The CUDA version, such as "12.8"."""
    least_driver: str
    gpu_generations: tuple[str, ...]

    @property
    def major(self) -> int:
        return _pair(self.version)[0]

    def __str__(self) -> str:
        user = f" for {self.framework} {self.framework_version}" if self.framework else ""
        gpus = ", ".join(self.gpu_generations) or "unknown"
        return f"CUDA {self.version}{user}; least driver: {self.least_driver}; GPUs: {gpus}"


def cuda_facts(lock: Lock) -> CudaFacts | None:
    """Return the CUDA facts of the first env that has CUDA."""
    facts = (env_facts(name, env, lock.platform) for name, env in lock.all_envs.items())
    return next(filter(None, facts), None)


def env_facts(name: str, env: LockedEnv, platform: Platform) -> CudaFacts | None:
    versions = env.versions()
    from_conda = (package.version for package in env.conda if package.name in CONDA_RUNTIMES)
    if not (version := cuda_of_wheels(versions) or next(from_conda, None)):
        return None
    return facts_of(name, versions, version, platform)


def facts_of(env: str, versions: Mapping[str, str], version: str, platform: Platform) -> CudaFacts:
    """Return the CUDA facts of an env with these Python distributions and this CUDA version."""
    cuda = _pair(version)
    framework = next((name for name in FRAMEWORKS if name in versions), None)
    toolkit = TOOLKITS.get(cuda[0])
    return CudaFacts(
        env=env,
        framework=framework,
        framework_version=versions[framework] if framework else None,
        version=f"{cuda[0]}.{cuda[1]}",
        least_driver=toolkit.least_driver if toolkit else "unknown",
        gpu_generations=_generations(toolkit, cuda, versions.get("torch"), platform) if toolkit else (),
    )


def cuda_of_wheels(versions: Mapping[str, str]) -> str | None:
    """The CUDA version, such as "12.8", that these Python distributions bring; the newest, if several."""
    found = [_pair(version) for name, version in versions.items() if _RUNTIME_WHEEL.fullmatch(name)]
    # Some of PyTorch's own builds carry the libraries inside the wheel.
    if build := re.search(r"\+cu(\d+)(\d)\b", versions.get("torch", "")):
        found = [(int(build[1]), int(build[2]))]
    return "{}.{}".format(*max(found)) if found else None


def is_plausible(cuda: str) -> bool:
    """Whether `[torch] cuda` is a known release, or could be one that is newer than these tables."""
    major, minor = _pair(cuda)
    if toolkit := TOOLKITS.get(major):
        return toolkit.last_minor is None or minor <= toolkit.last_minor
    return cuda == CPU or major == max(TOOLKITS) + 1


def runtime_wheels() -> list[str]:
    """The names that the CUDA runtime has on PyPI. From CUDA 13 on, the name holds no version."""
    return ["nvidia-cuda-runtime", *(f"nvidia-cuda-runtime-cu{major}" for major in TOOLKITS)]


def _generations(
    toolkit: Toolkit, cuda: tuple[int, int], torch: str | None, platform: Platform
) -> tuple[str, ...]:
    names = list(GENERATIONS)
    first, last = map(names.index, toolkit.generations)
    rows = TORCH_FLOORS[platform]
    if floors := [row for row in rows if torch and _pair(torch) >= row.torch and cuda >= row.cuda]:
        first = max(first, names.index(floors[-1].oldest))
    return tuple(name for name in names[first : last + 1] if GENERATIONS[name] <= cuda)


def _pair(version: str) -> tuple[int, int]:
    major, minor, *_ = *map(int, re.findall(r"\d+", version)), 0, 0
    return major, minor
