"""The lock lists every file of an image for one platform, by source name and hash. It names no host."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

from packaging.requirements import Requirement
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from builder.model.layout import CONDA_PREFIX, MAIN, prefix_of
from builder.model.platform import Platform
from builder.model.spec import EnvName

FORMAT = 1

# These values end up in paths, scripts and the Dockerfile. The patterns stop injection by an edited lock.
_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.+~:!%=-]*"
Word = Annotated[str, Field(pattern=rf"^{_WORD}$")]
RelativePath = Annotated[str, Field(pattern=rf"^{_WORD}(/{_WORD})*$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


def _requirement(text: str) -> str:
    if Requirement(text).url:
        raise ValueError("a lock names no address")
    return text


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class LockedFile(Record):
    name: Word
    version: Word
    source: Word
    """The source's name: pypi, conda-forge, debian, debian-security and so on."""
    file: RelativePath
    """A pip file's name; a conda or Debian file's path below its source."""
    size: int = Field(ge=0)
    sha256: Sha256

    @property
    def filename(self) -> str:
        return self.file.rpartition("/")[2]


class DebianPackage(LockedFile):
    group: Literal["essential", "system", "apt", "build"]
    """essential: what dpkg needs to run. system: the rest of every image. apt: what this spec adds.
    build: compilers for sdists, which stay out of the image."""


class CondaPackage(LockedFile):
    needs: tuple[str, ...] = ()
    """Names of the packages it depends on."""
    provides: tuple[str, ...] = ()
    """The Python distributions it installs, as `name==version`."""

    def versions(self) -> dict[str, str]:
        return {name: version for name, _, version in (pin.partition("==") for pin in self.provides)}


class PipPackage(LockedFile):
    needs: tuple[str, ...] = ()
    """Names of the packages it depends on."""
    build_requires: tuple["PipPackage", ...] = ()
    """For an sdist, the packages in its build environment."""
    compiles: bool = False
    """Whether an sdist needs Debian's `build` group."""
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    """For a git requirement, the commit that its sdist is made from."""

    @property
    def is_sdist(self) -> bool:
        return not self.file.endswith(".whl")


class LockedFolder(Record):
    """What it takes to build a local package's wheel. Its code is not locked."""

    name: Word
    version: Word | None = None
    """For a package that takes its version from git, the version of its tag."""
    compiles: bool = False
    """Whether it needs Debian's `build` group."""
    requires: tuple[Annotated[str, AfterValidator(_requirement)], ...] = ()
    """For a package that computes its dependencies, those that its wheel had."""
    build_requires: tuple[PipPackage, ...] = ()


class LockedEnv(Record):
    conda: tuple[CondaPackage, ...]
    pip: tuple[PipPackage, ...]
    local: tuple[LockedFolder, ...] = ()

    def versions(self) -> dict[str, str]:
        """Every Python distribution in the env but the local ones, whichever installer owns it."""
        owned = {name: version for package in self.conda for name, version in package.versions().items()}
        return owned | {package.name: package.version for package in self.pip}

    def files(self) -> list[LockedFile]:
        return [*self.conda, *self.pip, *(tool for each in self.sources() for tool in each.build_requires)]

    def sources(self) -> list[PipPackage | LockedFolder]:
        """The packages that are built from source."""
        return [*(package for package in self.pip if package.is_sdist), *self.local]


class LockedRay(Record):
    version: Word
    extras: tuple[Word, ...]


class LockedDebian(Record):
    release: Word
    packages: tuple[DebianPackage, ...]

    def group(self, *names: str) -> list[DebianPackage]:
        return [package for package in self.packages if package.group in names]


class LockedBase(Record):
    """The blobs of `[base] image` for one platform. Their source is `base`."""

    manifest: LockedFile
    config: LockedFile
    layers: tuple[LockedFile, ...]
    distribution: Literal["debian", "ubuntu"]
    release: Word
    glibc: Word
    variables: dict[Literal["PATH", "LD_LIBRARY_PATH", "NVIDIA_VISIBLE_DEVICES"], str] = {}
    """The base's environment variables that are merged with the image's own."""

    @property
    def is_nvidias(self) -> bool:
        """Whether it is one of NVIDIA's CUDA images, or built on one."""
        return "NVIDIA_VISIBLE_DEVICES" in self.variables


class PartKind(StrEnum):
    DEBIAN = "debian"
    CONDA_PROGRAM = "conda program"
    INSTALLER = "installer"
    BASE = "base"
    CONDA = "conda"
    PIP = "pip"
    SDIST_BUILD = "build of"


@dataclass(frozen=True)
class Part:
    """One list of pins in a lock. `str()` gives its name in reports, such as "main pip"."""

    kind: PartKind
    env: str | None = None
    sdist: str | None = None
    """The package that these pins are the build requirements of."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.env, self.kind, self.sdist)))


class PinKey(NamedTuple):
    part: Part
    name: str


class Lock(Record):
    format: int = FORMAT
    platform: Platform
    inputs: dict[str, Sha256]
    """A checksum of what each part was solved from; the lock is stale when one differs."""
    as_of: date | None = None
    python: Word
    ray: LockedRay
    main: LockedEnv
    envs: dict[EnvName, LockedEnv]
    conda: tuple[CondaPackage, ...]
    """The `conda` program, in a prefix of its own."""
    installer: CondaPackage
    """The micromamba that installs conda packages, and stays out of the image."""
    debian: LockedDebian
    base: LockedBase | None = None

    @property
    def all_envs(self) -> dict[str, LockedEnv]:
        return {MAIN: self.main} | dict(sorted(self.envs.items()))

    @property
    def conda_prefixes(self) -> dict[str, tuple[CondaPackage, ...]]:
        """The packages of each prefix. conda's own prefix is first, because the baked envs are inside it."""
        envs = {prefix_of(name): env.conda for name, env in self.all_envs.items()}
        return {CONDA_PREFIX: self.conda} | envs

    @property
    def builds_local_packages(self) -> bool:
        """False for an older lock, whose local packages are copied, and for a lock that has none."""
        return any(name.endswith(".local") for name in self.inputs)

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.to_json().encode()).hexdigest()

    def files(self) -> list[LockedFile]:
        """Every file that a build needs, each once."""
        found: list[LockedFile] = [*self.debian.packages, self.installer, *self.conda]
        if self.base:
            found += [self.base.manifest, self.base.config, *self.base.layers]
        for env in self.all_envs.values():
            found += env.files()
        return list({file.sha256: file for file in found}.values())

    def pins(self) -> dict[PinKey, LockedFile]:
        parts: dict[Part, Sequence[LockedFile]] = {
            Part(PartKind.DEBIAN): self.debian.packages,
            Part(PartKind.CONDA_PROGRAM): self.conda,
            Part(PartKind.INSTALLER): [self.installer],
            Part(PartKind.BASE): [self.base.manifest] if self.base else [],
        }
        for name, env in self.all_envs.items():
            parts |= {Part(PartKind.CONDA, name): env.conda, Part(PartKind.PIP, name): env.pip}
            parts |= {Part(PartKind.SDIST_BUILD, name, pin.name): pin.build_requires for pin in env.sources()}
        return {PinKey(part, pin.name): pin for part, pins in parts.items() for pin in pins}

    def to_json(self) -> str:
        """Serialize with one package per line, so that a diff has one line for each change."""
        data = {"format": self.format} | self.model_dump(mode="json", exclude_defaults=True)
        return _layout(data, "") + "\n"


def _layout(value: object, indent: str) -> str:
    if isinstance(value, dict) and value and "sha256" not in value:
        brackets, items = "{}", [(f"{json.dumps(key)}: ", item) for key, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        brackets, items = "[]", [("", item) for item in value]
    else:
        return json.dumps(value)
    lines = ",\n".join(f"{indent}  {label}{_layout(item, indent + '  ')}" for label, item in items)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}"
