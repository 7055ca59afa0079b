"""The seam between the checks and what runs their containers: an engine, or Kubernetes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from builder.errors import InputError
from builder.model.platform import Platform

# The folder that `Container.write` fills.
SCRATCH = "/imagebuild-probes"
# If every other way to end them fails, the containers still end after this long.
LIFETIME_SECONDS = 7200
SHARED_MEMORY_BYTES = 512 * 2**20
# OpenShift's uids are of this size, and have no entry in /etc/passwd.
ARBITRARY_UID = 1000680000


class UnavailableError(Exception):
    """The sandbox has no GPU, or forbids a user. The message is the reason."""


@dataclass(frozen=True)
class Executed:
    code: int
    stdout: bytes
    stderr: str


@dataclass(frozen=True)
class ContainerOptions:
    name: str
    host_name: str = ""
    """The name by which the other containers reach it."""
    variables: Mapping[str, str] = field(default_factory=dict)
    uid: int | None = None
    gid: int | None = None
    gpus: bool = False
    empty_folders: Sequence[str] = ()
    """Folders that start empty, and in which any user can write."""


@dataclass(frozen=True)
class Capacity:
    cores: float
    memory: int


class Container(Protocol):
    @property
    def address(self) -> str: ...

    def run(self, command: Sequence[str]) -> Executed: ...

    def spawn(self, command: Sequence[str]) -> None:
        """Start a command and leave it running."""

    def write(self, files: Mapping[str, str]) -> None:
        """Put text files into `SCRATCH`, by name."""

    def stop(self) -> None: ...


class Sandbox(Protocol):
    """Containers of one image that reach only each other, and are removed together. It is thread-safe."""

    platform: Platform
    digest: str | None
    """The digest by which the image was named or pulled."""
    is_emulated: bool
    allocates_gpus: bool
    """Whether a container that starts with `gpus` is sure to have one."""
    arbitrary_uid: int
    """A uid that it can start, and that no image knows."""
    image_variables: dict[str, str]
    variables: dict[str, str]
    """Those of the image, and those that the sandbox gives to every container."""

    def labels(self) -> dict[str, str] | None:
        """None if they cannot be read."""

    def history(self) -> list[str] | None:
        """The command that made each layer, oldest first; None if they cannot be read."""

    def capacity(self) -> Capacity:
        """What one container can use."""

    def start(self, options: ContainerOptions) -> Container:
        """A running container. Raises `UnavailableError` if it cannot have its GPUs or its uid."""

    def raise_fault(self) -> None:
        """Raise what the sandbox itself did to a container, such as a kill for lack of memory."""

    def close(self) -> None: ...


def no_bash(reference: str) -> InputError:
    remedy = "Install bash: KubeRay and Ray's runtime envs both start their processes with it."
    return InputError(f"{reference} has no bash", remedy)


def supported_platform(reference: str, made_for: str) -> Platform:
    if made_for not in list(Platform):
        raise InputError(f"{reference} is for {made_for}", f"Give an image for {' or '.join(Platform)}.")
    return Platform(made_for)
