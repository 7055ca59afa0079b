"""The lock lists every file of an image for one platform, by source name and hash. It names no host."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

from packaging.requirements import Requirement
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from builder.model.layout import CONDA_PREFIX, MAIN, prefix_of, site_packages
from builder.model.leaving_out import LeftOut
from builder.model.platform import GLIBC, Platform
from builder.model.spec_values import EnvName

FORMAT = 1

# These values end up in paths, scripts and the Dockerfile. The patterns stop injection by an edited lock.
_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.+~:!%=-]*"
Word = Annotated[str, Field(pattern=rf"^{_WORD}$")]
RelativePath = Annotated[str, Field(pattern=rf"^{_WORD}(/{_WORD})*$")]
AbsolutePath = Annotated[str, Field(pattern=rf"^(/\.?{_WORD})+$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


def _requirement(text: str) -> str:
    if Requirement(text).url:
        raise ValueError("a lock names no address")
    return text


def _below_its_folder(path: str) -> str:
    if not {"", ".", ".."}.isdisjoint(path.split("/")) or not path.isprintable():
        raise ValueError("this path leaves its folder")
    return path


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
    group: Literal["essential", "system", "apt", "build", "tool"]
    """essential: what dpkg needs to run. system: the rest of every image. apt: what this spec adds.
    build: compilers for sdists. tool: for some commands and builds. The last two stay out of the image."""


class CondaPackage(LockedFile):
    needs: tuple[str, ...] = ()
    """Names of the packages it depends on."""
    provides: tuple[str, ...] = ()
    """The Python distributions it installs, as `name==version`."""

    def versions(self) -> dict[str, str]:
        return {name: version for name, _, version in (pin.partition("==") for pin in self.provides)}


class LockedBuild(Record):
    """What a table of `[sdists]` adds to a package's build."""

    backend: Annotated[str, Field(pattern=r"^[\w.:]*$")] = ""
    backend_path: tuple[str, ...] = ()
    """An sdist's backend. A local package's is read from its folder."""
    conda: tuple[CondaPackage, ...] = ()
    sees: tuple[Word, ...] = ()
    """The names of the env's own pip packages that are installed while it builds."""


class PipPackage(LockedFile):
    needs: tuple[str, ...] = ()
    """Names of the packages it depends on."""
    build_requires: tuple["PipPackage", ...] = ()
    """For an sdist, the packages in its build environment."""
    compiles: bool = False
    """Whether an sdist needs Debian's `build` group."""
    commit: Commit | None = None
    """For a git requirement, the commit that its sdist is made from."""
    build: LockedBuild | None = None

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
    build: LockedBuild | None = None


class Overruled(Record):
    """The names of the packages for which the spec overrules the resolver."""

    overrides: tuple[Word, ...] = ()
    exclude: tuple[Word, ...] = ()
    no_deps: tuple[Word, ...] = ()
    pre: tuple[Word | Literal["*"], ...] = ()

    def excuses(self, package: str, needed: str) -> bool:
        """Whether it is on purpose if `package` does not get the `needed` that it asks for."""
        return package in self.no_deps or needed in (*self.overrides, *self.exclude)


class LockedEnv(Record):
    conda: tuple[CondaPackage, ...]
    pip: tuple[PipPackage, ...]
    local: tuple[LockedFolder, ...] = ()
    overruled: Overruled = Overruled()
    from_base: dict[Word, str] = {}
    """The versions of the base image's Python distributions that stay."""
    removed: dict[Word, str] = {}
    """The versions of those that are replaced or excluded."""

    def versions(self) -> dict[str, str]:
        """Every Python distribution in the env but the local ones, whichever installer owns it."""
        owned = {name: version for package in self.conda for name, version in package.versions().items()}
        return self.from_base | owned | {package.name: package.version for package in self.pip}

    def files(self) -> list[LockedFile]:
        tools = [tool for each in self.sources() for tool in each.build_requires]
        return [*self.conda, *self.pip, *tools, *self.conda_tools()]

    def needed_by(self, name: str) -> set[str]:
        """The names of the pip packages that a package needs, directly or indirectly, and its own."""
        needs, reached = {pin.name: pin.needs for pin in self.pip}, {name}
        while more := {need for each in reached for need in needs.get(each, ())} - reached:
            reached |= more
        return reached & needs.keys()

    def conda_tools(self) -> list[CondaPackage]:
        return [tool for each in self.sources() if each.build for tool in each.build.conda]

    def sources(self) -> list[PipPackage | LockedFolder]:
        """The packages that are built from source."""
        return [*(package for package in self.pip if package.is_sdist), *self.local]


class LockedRay(Record):
    version: Word
    extras: tuple[Word, ...]


class LockedDebian(Record):
    release: Word
    packages: tuple[DebianPackage, ...]
    tools: dict[Word, tuple[Word, ...]] = {}
    """For each `apt` list of a command or a build, by `tools_key`: the packages that it adds."""

    def group(self, *names: str) -> list[DebianPackage]:
        return [package for package in self.packages if package.group in names]

    def tools_for(self, texts: Iterable[str]) -> list[DebianPackage]:
        names = self.tools.get(tools_key(texts), ())
        return [package for package in self.packages if package.name in names]


def tools_key(texts: Iterable[str]) -> str:
    """The name of an `apt` list in a lock. Its text may hold an address."""
    return hashlib.sha256(json.dumps(sorted(set(texts))).encode()).hexdigest()[:12]


class BasePython(Record):
    """The base image's own Python, for `python = "base"`."""

    version: Word
    executable: AbsolutePath
    sha256: Sha256
    """The hash of its executable."""
    prefix: AbsolutePath
    """Where packages are installed. For Debian's Python this is /usr/local."""
    site_packages: RelativePath
    """Relative to the prefix."""
    folders: dict[AbsolutePath, tuple[int, int, int]] = {}
    """The mode, uid and gid of each folder on the way to its packages, unless it is a plain one of root's."""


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
    python: BasePython | None = None

    @property
    def is_nvidias(self) -> bool:
        """Whether it is one of NVIDIA's CUDA images, or built on one."""
        return "NVIDIA_VISIBLE_DEVICES" in self.variables


class DownloadedFile(LockedFile):
    """A file of a `[[download]]`. Its `name` and `source` are the download's."""

    file: Annotated[str, AfterValidator(_below_its_folder)]
    """Its name, or its path in a model. A repository, or a path in an image, is packed into one tar file."""
    revision: Commit | None = None
    """The commit, or the image's digest, that it comes from."""
    parts: int = Field(default=1, ge=1, le=100)
    """For an archive, how many layers its contents need."""
    unpacked: int = Field(default=0, ge=0)
    """For an archive, the size of its contents."""


class LockedDownload(Record):
    kind: Literal["url", "git", "hf", "image"]
    is_tag: bool = False
    """Whether `rev` named a tag, which is not expected to move."""
    files: tuple[DownloadedFile, ...] = Field(min_length=1)

    @property
    def pin(self) -> DownloadedFile:
        """The download as one pin. For several files, its hash is that of their list."""
        first, *others = self.files
        if not others:
            return first
        listing = json.dumps([[file.file, file.sha256] for file in self.files]).encode()
        size, sha256 = sum(file.size for file in self.files), hashlib.sha256(listing).hexdigest()
        return first.model_copy(update={"file": first.name, "size": size, "sha256": sha256})


class BasePackage(LockedFile):
    """A Python distribution of the base image as a pin. It has no file, and its hash is that of its name."""

    @classmethod
    def of(cls, name: str, version: str) -> "BasePackage":
        sha256 = hashlib.sha256(f"{name}=={version}".encode()).hexdigest()
        # Some of Debian's distributions have versions that no index would take.
        return cls.model_construct(
            name=name, version=version, source="base", file=name, size=0, sha256=sha256
        )


class PartKind(StrEnum):
    DEBIAN = "debian"
    CONDA_PROGRAM = "conda program"
    INSTALLER = "installer"
    BASE = "base"
    CONDA = "conda"
    PIP = "pip"
    SDIST_BUILD = "build of"
    SDIST_CONDA = "conda tools of"
    BASE_PYTHON = "base pip"
    DOWNLOAD = "download"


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
    left_out: tuple[LeftOut, ...] = ()
    python: Word
    ray: LockedRay
    main: LockedEnv
    envs: dict[EnvName, LockedEnv]
    conda: tuple[CondaPackage, ...]
    """The `conda` program, in a prefix of its own, unless it is left out."""
    installer: CondaPackage | None = None
    """The micromamba that installs conda packages, if there are any. It stays out of the image."""
    debian: LockedDebian
    base: LockedBase | None = None
    downloads: tuple[LockedDownload, ...] = ()

    @property
    def base_python(self) -> BasePython | None:
        return self.base.python if self.base else None

    @property
    def glibc(self) -> str | None:
        return self.base.glibc if self.base else GLIBC.get(self.debian.release)

    def prefix(self, env: str = MAIN) -> str:
        return self.base_python.prefix if self.base_python else prefix_of(env)

    @property
    def site_packages(self) -> str:
        """Relative to each env's prefix."""
        return self.base_python.site_packages if self.base_python else site_packages(self.python)

    def download(self, source: str) -> LockedDownload | None:
        return next((each for each in self.downloads if each.files[0].source == source), None)

    @property
    def all_envs(self) -> dict[str, LockedEnv]:
        return {MAIN: self.main} | dict(sorted(self.envs.items()))

    @property
    def conda_prefixes(self) -> dict[str, tuple[CondaPackage, ...]]:
        """The packages of each prefix. conda's own prefix is first, because the baked envs are inside it."""
        envs = {prefix_of(name): env.conda for name, env in self.all_envs.items()}
        return envs if LeftOut.CONDA in self.left_out else {CONDA_PREFIX: self.conda} | envs

    @property
    def can_activate(self) -> bool:
        """Whether the image has conda, or else the activator that takes its place for the baked envs."""
        return not self.base_python and (LeftOut.CONDA not in self.left_out or bool(self.envs))

    @property
    def builds_local_packages(self) -> bool:
        """False for an older lock, whose local packages are copied, and for a lock that has none."""
        return any(name.endswith(".local") for name in self.inputs)

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.to_json().encode()).hexdigest()

    def files(self) -> list[LockedFile]:
        """Every file that a build needs, each once."""
        found: list[LockedFile] = [*self.debian.packages, *filter(None, [self.installer]), *self.conda]
        if self.base:
            found += [self.base.manifest, self.base.config, *self.base.layers]
        for env in self.all_envs.values():
            found += env.files()
        found += [file for download in self.downloads for file in download.files]
        return list({file.sha256: file for file in found}.values())

    def pins(self) -> dict[PinKey, LockedFile]:
        parts: dict[Part, Sequence[LockedFile]] = {
            Part(PartKind.DEBIAN): self.debian.packages,
            Part(PartKind.CONDA_PROGRAM): self.conda,
            Part(PartKind.INSTALLER): [self.installer] if self.installer else [],
            Part(PartKind.BASE): [self.base.manifest] if self.base else [],
            Part(PartKind.BASE_PYTHON): [BasePackage.of(*each) for each in self.main.from_base.items()],
            Part(PartKind.DOWNLOAD): [download.pin for download in self.downloads],
        }
        for name, env in self.all_envs.items():
            parts |= {Part(PartKind.CONDA, name): env.conda, Part(PartKind.PIP, name): env.pip}
            for pin in env.sources():
                parts[Part(PartKind.SDIST_BUILD, name, pin.name)] = pin.build_requires
                parts[Part(PartKind.SDIST_CONDA, name, pin.name)] = pin.build.conda if pin.build else ()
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
