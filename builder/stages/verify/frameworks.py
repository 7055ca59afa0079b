"""The envs of an image that are meant to use a GPU, and what the GPU probe says of each."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pytest

from builder.model.cuda import FRAMEWORKS, CudaFacts, cuda_of_wheels, env_facts
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.pod import PROBES, Crash, Pod


@dataclass(frozen=True)
class Framework:
    name: str
    env: InstalledEnv
    locked: CudaFacts | None

    @property
    def has_cuda_packages(self) -> bool:
        """If not, it may still be a CUDA build that takes its libraries from the system."""
        return bool(self.locked or cuda_of_wheels(self.env.versions))

    def examine(self, pod: Pod, **variables: str) -> dict[str, Any]:
        """The report of `probes/gpu.py`, which is run just as a user runs it."""
        command = [self.env.python, f"{PROBES}/gpu.py", "--json", "--framework", self.name]
        done = pod.host().run(shlex.join(["env", *map("=".join, variables.items()), *command]))
        for line in reversed(done.stdout.splitlines()):
            with suppress(ValueError):
                if line.startswith('{"verdict"'):
                    return dict(json.loads(line))
        raise Crash(f"{self} crashes", pod, done.stderr)

    def __str__(self) -> str:
        return f"{self.env.package(self.name)} in {self.env.name}"


def frameworks_or_skip(image: InspectedImage) -> list[Framework]:
    if not (found := list(_frameworks(image))):
        pytest.skip("the image has no torch, JAX or tensorflow[and-cuda]")
    return found


def _frameworks(image: InspectedImage) -> Iterator[Framework]:
    for env in image.envs:
        locked_env = image.lock.all_envs.get(env.name) if image.lock else None
        facts = env_facts(env.name, locked_env) if locked_env else None
        if name := next((name for name in FRAMEWORKS if name in env.versions), None):
            framework = Framework(name, env, facts)
            # Without CUDA's packages, a build's own word counts, but not TensorFlow's: it always claims CUDA.
            if framework.has_cuda_packages or name != "tensorflow":
                yield framework
