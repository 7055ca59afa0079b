"""One image for one platform, with a current lock. Every stage after `lock` works on a target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from builder.model.definition import Definition
from builder.model.lock import Lock
from builder.model.platform import Platform


@dataclass(frozen=True)
class Target:
    definition: Definition
    lock: Lock
    build_dir: Path
    base_variables: Mapping[str, str] = field(default_factory=dict)
    """The base image's ENV. The lock holds only a part of it."""
    activation: Mapping[str, str] = field(default_factory=dict)
    """The variables that activating the main env sets. Only running its scripts can tell them."""

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def platform(self) -> Platform:
        return self.lock.platform

    def tag(self, native: Platform) -> str:
        """Return the local tag. An engine stores one platform per tag, so an emulated one gets a suffix."""
        suffix = "" if self.platform is native else f"-{self.platform.arch}"
        return f"imagebuild/{self.name}:latest{suffix}"

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"
