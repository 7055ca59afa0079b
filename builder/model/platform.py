"""The platforms that an image can have, and each tool's name for them."""

import platform
from enum import StrEnum
from typing import Self


class Platform(StrEnum):
    AMD64 = "linux/amd64"
    ARM64 = "linux/arm64"

    @classmethod
    def of_machine(cls, machine: str | None = None) -> Self:
        """The platform for a `uname -m`; by default this machine's."""
        arm = (machine or platform.machine()).lower() in ("aarch64", "arm64")
        return cls("linux/arm64" if arm else "linux/amd64")

    @property
    def arch(self) -> str:
        """The architecture's name in OCI and Debian."""
        return self.removeprefix("linux/")

    @property
    def machine(self) -> str:
        """The architecture's name in `uname -m` and wheel tags."""
        return "x86_64" if self is Platform.AMD64 else "aarch64"

    @property
    def conda_subdir(self) -> str:
        return "linux-64" if self is Platform.AMD64 else "linux-aarch64"

    def markers(self, python: str) -> dict[str, str]:
        """Return the PEP 508 marker environment of an image with this version of Python."""
        return {
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.machine,
            "implementation_version": python,
            "python_version": ".".join(python.split(".")[:2]),
            "python_full_version": python,
        }

    def filled_in(self, text: str) -> str:
        """An address or a path with this platform's names in place of `{arch}` and `{machine}`."""
        return text.replace("{arch}", self.arch).replace("{machine}", self.machine)

    @property
    def folder(self) -> str:
        return f"linux-{self.arch}"


GLIBC = {"bookworm": "2.36", "trixie": "2.41"}
