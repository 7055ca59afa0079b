"""Keeps an env on its major CUDA version, and refuses CUDA from both conda and pip."""

from collections.abc import Mapping, Sequence

from builder.model.cuda import CONDA_RUNTIMES, cuda_of_wheels, env_facts, runtime_wheels
from builder.model.dependency import Dependency
from builder.model.lock import LockedEnv
from builder.model.platform import Platform
from builder.progress import log
from builder.stages.lock.conflicts import ConflictError, requiring


def major_of(versions: Mapping[str, str]) -> str | None:
    cuda = cuda_of_wheels(versions)
    return cuda and cuda.partition(".")[0]


def same_major(old: Mapping[str, str], new: Mapping[str, str]) -> list[Dependency]:
    """Limits that restore the old major CUDA version. Empty if the new versions keep it."""
    before, after = major_of(old), major_of(new)
    if not (before and after) or before == after:
        return []
    return [Dependency(f"{name}=={before}.*", f"the lock has CUDA {before}") for name in runtime_wheels()]


def report_kept(kept: Mapping[str, str], rejected: Mapping[str, str]) -> None:
    moved = sorted(name for name in kept.keys() & rejected.keys() if kept[name] != rejected[name])
    users = [f"{name} {rejected[name]}" for name in moved if not name.startswith(("nvidia-", "cuda-"))]
    log.warning(
        "kept CUDA %s, since CUDA %s needs another driver; to move, ask for %s in the spec",
        *(cuda_of_wheels(kept), cuda_of_wheels(rejected), ", ".join(users) or "its wheels"),
    )


def report_move(name: str, old: LockedEnv, new: LockedEnv, platform: Platform) -> None:
    before, after = env_facts(name, old, platform), env_facts(name, new, platform)
    if before and after and before.major != after.major:
        log.warning(
            "the env %s moves from CUDA %s to %s: nodes need driver %s or newer, and one of these GPUs: %s",
            *(name, before.version, after.version, after.least_driver, ", ".join(after.gpu_generations)),
        )


def refuse_two_cudas(env: LockedEnv, conda: Sequence[Dependency], pip: Sequence[Dependency]) -> None:
    from_conda = [package for package in env.conda if package.name in CONDA_RUNTIMES]
    wheels = {pin.name: pin.version for pin in env.pip}
    if not from_conda or not (version := cuda_of_wheels(wheels)):
        return
    conda_side = requiring(conda, {p.name: p.needs for p in env.conda}, CONDA_RUNTIMES)
    runtimes = wheels.keys() & set(runtime_wheels()) or ["torch"]
    pip_side = requiring(pip, {pin.name: pin.needs for pin in env.pip}, runtimes)
    raise ConflictError(
        [*conda_side, *pip_side],
        f"conda brings CUDA as {from_conda[0].name} {from_conda[0].version}, and pip brings CUDA {version} "
        "as wheels. A process would load libraries of both: take CUDA from one of them.",
    )
