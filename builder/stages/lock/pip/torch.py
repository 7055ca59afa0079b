"""Which build of torch a spec means, and which index has it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from packaging.version import Version

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.cuda import CPU, FROM_TORCH_INDEX, TORCH_FAMILY, cuda_of_wheels, is_plausible
from builder.model.definition import Located
from builder.model.dependency import Dependency
from builder.model.platform import Platform
from builder.model.sources import TORCH_PREFIX, torch_source
from builder.model.spec import Torch
from builder.model.spec_values import version_range
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import PipProblem
from builder.stages.lock.pip.releases import Releases
from builder.stages.lock.pip.resolvers import resolve_with_uv

_BUILD_LABEL = re.compile(r"\+(cpu|cu\d+)\b")
# How many releases an error message searches for torch and CUDA pairs to suggest.
_SUGGESTED = 8
_DIFFERENT = "They ask for different builds of torch."


@dataclass(frozen=True)
class TorchBuild:
    limits: Sequence[Dependency] = ()
    claims: Mapping[str, str] = field(default_factory=dict)
    """The source of each package that must not come from its usual one."""


def torch_dependency(job: LockJob, torch: Torch) -> Dependency:
    return Dependency(f"torch{version_range(torch.version)}", job.definition.origin("torch", "version"))


def implied_build(
    dependencies: Iterable[Dependency], indexes: Iterable[Located], platform: Platform
) -> TorchBuild:
    """The build that a pin such as `torch==2.5.1+cu121` or an index implies, without `[torch]`."""
    labels = _labels(dependencies, indexes)
    if len(set(labels.values())) > 1:
        raise ConflictError(labels, _DIFFERENT)
    return TorchBuild(claims=_family_from(next(iter(labels.values())), platform)) if labels else TorchBuild()


def choose_build(
    job: LockJob, releases: Releases, torch: Torch, others: Sequence[Dependency], indexes: Sequence[Located]
) -> TorchBuild:
    """Take torch from PyPI if it has the right CUDA, or else PyTorch's index. `others` limit it."""
    asked, origin = torch_dependency(job, torch), job.definition.origin("torch", "cuda")
    label = CPU if torch.cuda == CPU else f"cu{torch.cuda.replace('.', '')}"
    build = Dependency(f'torch for cuda = "{torch.cuda}"', origin)
    if clashing := [dependency for dependency, other in _labels(others, indexes).items() if other != label]:
        raise ConflictError([build, *clashing], _DIFFERENT)
    on_torch = [dependency for dependency in others if dependency.name == "torch"]
    _refuse_contradiction(asked, on_torch, releases.of("torch"))

    def fitting(source: str | None) -> list[Version]:
        usable = version_range(torch.version).filter(releases.with_wheel("torch", source))
        return [version for version in usable if all(d.admits(str(version)) for d in on_torch)]

    # On amd64, PyPI's torch is a CUDA build even where it needs no CUDA wheels.
    possible = torch.cuda != CPU or job.platform is not Platform.AMD64
    builds = _pypi_builds(job, releases, fitting(None)) if possible else {}
    if versions := [version for version, cuda in builds.items() if cuda == torch.cuda]:
        first, last = versions[0], versions[-1]
        gaps = [
            f"!={other}" for other in releases.of("torch") if first < other < last and other not in versions
        ]
        within = f"=={first}" if first == last else ",".join([f">={first}", f"<={last}", *gaps])
        return TorchBuild([Dependency(f"torch{within}", origin)])
    try:
        # Do not query the index for a CUDA version that cannot exist.
        on_index = releases.with_wheel("torch", TORCH_PREFIX + label) if is_plausible(torch.cuda) else []
    except SurroundingsError as error:
        cause = f"PyPI has no {_pair(torch.version, torch.cuda)}, so PyTorch's index is needed, but {error}"
        pairs = _listed(_suggestions(job, releases, asked))
        remedy = f"Set IMAGEBUILD_TORCH_MIRROR, or take a pair from PyPI: {pairs}."
        raise SurroundingsError(cause, remedy, origin) from None
    if on_index and fitting(TORCH_PREFIX + label):
        return TorchBuild([asked], _family_from(label, job.platform))
    pairs = _listed([*_suggestions(job, releases, asked), *((v, torch.cuda) for v in on_index[-_SUGGESTED:])])
    raise InputError(
        f"there is no {_pair(torch.version, torch.cuda)} for Python {releases.python} on {job.platform}",
        f"These pairs exist for it: {pairs}." if pairs else "No torch has a wheel for it; change python.",
        origin,
    )


def matching_audio(versions: Mapping[str, str]) -> list[Dependency]:
    """Keep torchaudio from being newer than torch. Its later releases do not pin torch themselves."""
    if not {"torch", "torchaudio"} <= versions.keys():
        return []
    torch, audio = Version(versions["torch"]), Version(versions["torchaudio"])
    limit = Dependency(f"torchaudio<{torch.major}.{torch.minor + 1}", f"to match torch {torch}")
    return [limit] if audio.release[:2] > torch.release[:2] else []


def _refuse_contradiction(asked: Dependency, others: Sequence[Dependency], known: Iterable[Version]) -> None:
    versions = [str(version) for version in known if asked.admits(str(version))]
    for other in others:
        unlabelled = Dependency(_BUILD_LABEL.sub("", other.text), other.reason)
        if other.requirement.url or (versions and not any(map(unlabelled.admits, versions))):
            raise ConflictError([asked, other], "[torch] chooses the torch of the image.")


def _pypi_builds(job: LockJob, releases: Releases, versions: Sequence[Version]) -> dict[Version, str]:
    """The CUDA version, or "cpu", of each torch on PyPI. Only its dependencies reveal it."""

    def cuda_of(version: Version) -> str | None:
        wheel = releases.best(releases.files("torch", str(version)))
        key = wheel and wheel.sha256
        if key and (known := job.project.cache.read_record("torch-builds", key)):
            return str(known)
        try:
            problem = PipProblem(releases, [Dependency(f"torch=={version}", "to learn its CUDA")])
            cuda = cuda_of_wheels(resolve_with_uv(job, problem).versions)
        except RefusedError:
            return None
        cuda = cuda or (None if job.platform is Platform.AMD64 else CPU)
        if key and cuda:
            job.project.cache.write_record("torch-builds", key, cuda)
        return cuda

    with ThreadPoolExecutor(4) as pool:
        found = zip(versions, pool.map(cuda_of, versions), strict=True)
        return {version: cuda for version, cuda in found if cuda}


def _suggestions(job: LockJob, releases: Releases, asked: Dependency) -> list[tuple[Version, str]]:
    """The torch and CUDA pairs on PyPI for the requested version and for recent minor versions."""
    usable = [version for version in releases.with_wheel("torch") if not version.is_prerelease]
    minors = list({version.release[:2]: version for version in usable}.values())
    near = [version for version in usable if asked.admits(str(version))]
    return list(_pypi_builds(job, releases, sorted({*near[-2:], *minors[-_SUGGESTED:]})).items())


def _listed(pairs: Iterable[tuple[Version, str]]) -> str:
    by_cuda: dict[str, set[Version]] = {}
    for version, cuda in pairs:
        by_cuda.setdefault(cuda, set()).add(Version(version.public))
    return "; ".join(_pair(", ".join(map(str, sorted(by_cuda[cuda]))), cuda) for cuda in sorted(by_cuda))


def _pair(version: str, cuda: str) -> str:
    return f"torch {version} {'for the CPU' if cuda == CPU else f'with CUDA {cuda}'}"


def _labels(dependencies: Iterable[Dependency], indexes: Iterable[Located]) -> dict[Dependency, str]:
    """The requirements and indexes that ask for a specific build, each with the build's label."""
    family = (dependency for dependency in dependencies if dependency.name in TORCH_FAMILY)
    labels = {d: found[1] for d in family if (found := _BUILD_LABEL.search(str(d.requirement.specifier)))}
    for index in indexes:
        if source := torch_source(index):
            labels[Dependency(f"the index {index.text}", index.origin)] = source.removeprefix(TORCH_PREFIX)
    return labels


def _family_from(label: str, platform: Platform) -> dict[str, str]:
    return dict.fromkeys(FROM_TORCH_INDEX[platform], TORCH_PREFIX + label)
