"""Check a manifest's GPU requests against the image's CUDA support."""

import re
from collections.abc import Iterator, Mapping

from builder.formats.ray_resources import PodContainer
from builder.formats.yaml_tree import Value
from builder.model.cuda import cuda_facts
from builder.model.manifests import Finding
from builder.model.target import Target
from builder.stages.manifests.findings import GPU_HIDDEN, GPU_WITHOUT_CUDA
from builder.stages.manifests.packages import Contents

# The image leaves this variable out, since on Kubernetes it would hand every GPU to every pod.
SHOW_GPUS = "-e NVIDIA_VISIBLE_DEVICES=all"

_NVIDIA_GPU = re.compile(r"nvidia\.com/(gpu|mig-).*")


def has_cuda(targets: list[Target]) -> bool:
    """Whether any platform has CUDA. One is enough, since GPU nodes share an architecture."""
    locks = [target.lock for target in targets]
    return any(cuda_facts(lock) or (lock.base and lock.base.is_nvidias) for lock in locks)


def gpu_request(container: PodContainer) -> Value | None:
    resources = container.settings["resources"]
    amounts = [*resources["limits"], *resources["requests"]]
    return next((amount for amount in amounts if _NVIDIA_GPU.fullmatch(amount.key)), None)


def gpu_findings(amount: Value | None, image: Contents) -> Iterator[Finding]:
    """Report a GPU request. The caller has established that the image has no CUDA."""
    if amount and amount.text.strip("0."):
        message = f"{amount.key} asks for a GPU, but {image.name} has no CUDA"
        remedy = f"Add [torch] with cuda to {image.spec}. If this group has another image, use --group."
        yield GPU_WITHOUT_CUDA.at(amount.origin, message, remedy)


def hidden_gpus(launcher: Value, variables: Mapping[str, str]) -> Iterator[Finding]:
    """Report a CUDA image that would see no GPU. The launcher uses NVIDIA's runtime but requests none."""
    docker = launcher["docker"]
    sections = [docker, *(node_type["docker"] for node_type in launcher["available_node_types"])]
    keys = ("run_options", "head_run_options", "worker_run_options")
    options = " ".join(option.text for section in sections for key in keys for option in section[key])
    if docker and "NVIDIA_VISIBLE_DEVICES" not in (options + " ".join(variables)) and "--gpus" not in options:
        message = "the image has CUDA, but its containers would see no GPU"
        remedy = f'Add "{SHOW_GPUS}" to docker.run_options.'
        yield GPU_HIDDEN.at(docker["run_options"].origin, message, remedy)
