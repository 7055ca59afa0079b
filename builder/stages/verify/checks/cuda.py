"""Check the CUDA build without a GPU. Frameworks load some libraries lazily, so each is loaded here."""

from pathlib import PurePosixPath
from typing import Any

import pytest

from builder.model.checks import Package
from builder.model.cuda import CudaFacts, facts_of
from builder.model.platform import Platform
from builder.stages.verify.definitions import Failure, Note, check, listed
from builder.stages.verify.frameworks import Framework, frameworks_or_skip
from builder.stages.verify.testbed import Testbed


@check("cuda", position=132, seconds=240)
def test_the_framework_is_the_locked_cuda_build_and_its_libraries_load(testbed: Testbed, note: Note) -> None:
    frameworks, proven = frameworks_or_skip(testbed.image), []
    for framework in frameworks:
        libraries = _load_libraries(testbed, framework)
        build = framework.examine(testbed.pod, CUDA_VISIBLE_DEVICES="")["build"]
        if build["cuda"] or framework.has_cuda_packages:
            _require_locked_build(testbed, framework, build)
            facts = framework.locked or _facts_without_lock(testbed, framework, build["cuda"])
            targets = f" ({' '.join(build['targets'])})" if build["targets"] else ""
            proven.append(f"in {framework.env.name}, {libraries} NVIDIA libraries load: {facts}{targets}")
    if not proven:
        pytest.skip(f"{frameworks[0]} is a CPU build")
    note("; ".join(proven))


def _facts_without_lock(testbed: Testbed, framework: Framework, cuda: str) -> CudaFacts:
    platform = Platform.of_machine(testbed.pod.host().check_output("uname -m"))
    return facts_of(framework.env.name, framework.env.versions, cuda, platform)


def _load_libraries(testbed: Testbed, framework: Framework) -> int:
    failing = f"{framework} cannot be imported"
    found = testbed.pod.probe(
        "cuda_libraries", failing, python=framework.env.python, framework=framework.name
    )
    if not (faults := found["faults"]):
        return int(found["count"])
    package = Package(*faults[0][2])
    problems = [f"{PurePosixPath(path).name} of {owner[0]} {fault}" for path, fault, owner in faults]
    remedy = testbed.image.remedy(
        spec="run imagebuild build; if that does not help, a [[run]] in {spec} changes these files",
        dockerfile=f'reinstall "{package.name}=={package.version}", and delete none of its files',
    )
    raise Failure(f"in {framework.env.name}, {listed(problems)}", remedy, package=package)


def _require_locked_build(testbed: Testbed, framework: Framework, build: dict[str, Any]) -> None:
    locked = framework.locked
    # torch pins its CUDA. TensorFlow and JAX take any libraries of their major version.
    digits = 2 if framework.name == "torch" else 1
    if not build["cuda"]:
        detail = f"{framework} is a CPU build, though CUDA's packages are installed"
    elif locked and build["cuda"].split(".")[:digits] != locked.version.split(".")[:digits]:
        detail = f"{framework} is built for CUDA {build['cuda']}, and the lock has CUDA {locked.version}"
    else:
        return
    remedy = testbed.image.remedy(
        spec="choose the build in {spec}, with [torch], tensorflow[and-cuda] or jax[cuda12]",
        dockerfile="install its CUDA build",
    )
    raise Failure(detail, remedy, package=framework.env.package(framework.name))
