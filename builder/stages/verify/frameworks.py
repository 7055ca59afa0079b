"""The GPU frameworks in an image's envs, and the GPU probe's report on each."""

import json
import shlex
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
        """Whether the env has CUDA packages. A CUDA build without them may use the system's libraries."""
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
    found, lock = [], image.lock
    for env in image.envs:
        locked_env = lock.all_envs.get(env.name) if lock else None
        facts = env_facts(env.name, locked_env, lock.platform) if lock and locked_env else None
        if name := next((name for name in FRAMEWORKS if name in env.versions), None):
            framework = Framework(name, env, facts)
            # TensorFlow always claims to be a CUDA build, so it counts only with CUDA's packages.
            if framework.has_cuda_packages or name != "tensorflow":
                found.append(framework)
    if not found:
        pytest.skip("the image has no torch, JAX or tensorflow[and-cuda]")
    return found
