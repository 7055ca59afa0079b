"""The spec as people write it. The JSON Schema and the reference page are made from this model."""

import re
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, model_validator

from builder.model.layout import HOME
from builder.model.leaving_out import LeftOut
from builder.model.platform import Platform
from builder.model.spec_values import (
    Address,
    AptPackage,
    AptWord,
    EnvName,
    FetchedAddress,
    HubName,
    IgnoredFinding,
    ImageName,
    ImagePath,
    LabelName,
    Mode,
    NamePattern,
    PackageName,
    PackageNameOrAll,
    Place,
    PythonVersion,
    Repository,
    Revision,
    Sha256,
    SourceAddress,
    SourceName,
    Text,
    VariableName,
    VersionRange,
    Word,
    matching,
    place,
    refuse,
    source_address,
)

BASE_PYTHON = "base"
"""The value of `python` that keeps the base image's own."""


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Base(Table):
    debian: Literal["bookworm", "trixie"] = "bookworm"
    """The Debian release, assembled from locked .deb files."""
    image: Text | None = None
    """A Debian or Ubuntu image to build on, instead of `debian`. It is locked by digest."""

    @model_validator(mode="after")
    def _debian_or_image(self) -> Self:
        if self.image is not None and "debian" in self.model_fields_set:
            raise refuse("debian and image are both set", "Keep one of the two.")
        return self


class Ray(Table):
    version: VersionRange | None = None
    """A version, such as "2.44.1", or a range, such as ">=2.50". Ray must be 2.9 or newer.
    It is required, unless `wheel` or `same-as` is set, or `python` is "base"."""
    wheel: Place | None = None
    """The address or path of a wheel, such as a nightly, in place of `version`. It may hold `{machine}`."""
    extras: list[str] = ["default"]
    """Ray's extras, such as "serve" and "client"."""
    allow: list[str] = []
    """Ids of known incompatibilities to ignore when locking."""
    dependencies: Literal["newest", "contemporary"] = "newest"
    """With "contemporary", Ray's own dependencies prefer the releases of that Ray's day."""

    @model_validator(mode="after")
    def _version_or_wheel(self) -> Self:
        if self.version and self.wheel:
            raise refuse("version and wheel are both set", "Keep one of the two.")
        return self


class Torch(Table):
    version: VersionRange
    """A version, such as "2.9.1", or a range."""
    cuda: Annotated[str, matching(r"cpu|[1-9]\d?\.\d", "a CUDA version", 'Write it as "12.8", or "cpu".')]
    """The CUDA version of the build, such as "12.8", or "cpu"."""


class Environment(Table):
    pip: list[str] = []
    """pip requirements."""
    pip_files: list[Text] = []
    """Requirements files."""
    constraints: list[str] = []
    """Limits on versions, in pip's syntax. They bind pip and conda packages, and install nothing."""
    conda: list[str] = []
    """conda packages."""
    overrides: list[str] = []
    """Requirements that replace what any package asks for of the same name. They install nothing."""
    exclude: list[PackageName] = []
    """pip packages that are never installed, whoever asks for them."""
    no_deps: list[str] = []
    """pip requirements that are installed without their own requirements."""
    pre: list[PackageNameOrAll] = []
    """pip packages that take a pre-release even where a stable release fits, or "*" for all."""


class Packages(Environment):
    apt: list[AptPackage] = []
    """Debian packages, by name, or by the path or address of a .deb."""


class BakedEnv(Environment):
    file: Text | None = None
    """A conda environment.yml. Its pip requirements and its variables are used too."""


class Sdist(Table):
    isolated: bool = True
    """If false, the build sees the env's locked packages that it uses, such as torch."""
    requires: list[str] = []
    """pip packages that exist only while it builds."""
    apt: list[AptPackage] = []
    """Debian packages that exist only while it builds."""
    conda: list[str] = []
    """conda packages that exist only while it builds, such as "cuda-nvcc"."""
    env: dict[VariableName, Text] = {}
    """Variables for the build. In a value, the variable's own name expands."""
    config_settings: dict[Text, Text | list[Text]] = {}
    """Settings for the build backend, as with pip's `--config-settings`."""


class PipIndex(Table):
    name: SourceName
    """The name of the index in the lock."""
    url: Text | None = None
    """The URL of its simple API. The user's settings can supply or override it."""
    flat: bool = False
    """If true, `url` is a folder or a page that lists files, as with pip's `--find-links`."""
    packages: list[NamePattern] = []
    """Packages, such as "acme-*", that come only from this index. If empty, it is tried before PyPI."""

    @model_validator(mode="after")
    def _address_or_folder(self) -> Self:
        if self.flat and self.name == "pypi":
            raise refuse("pypi cannot be a flat source", "Choose another name.")
        if self.url and (self.url.startswith("file:") or not (self.flat or re.search("[:@]", self.url))):
            remedy = "For a folder of wheels, write its path, and set flat = true."
            raise refuse("this is not an http or https address", remedy)
        if self.url is not None:
            (place if self.flat and "://" not in self.url else source_address)(self.url)
        return self


class AptRepository(Table):
    name: SourceName
    """The name of the repository in the lock."""
    url: SourceAddress | None = None
    """Its URL. The user's settings can supply or override it."""
    suite: AptWord
    """Its suite, such as "jammy". A flat repository has a folder here, such as "/"."""
    components: list[AptWord] = ["main"]
    """Its components. A flat repository has none."""
    key: Place
    """The path or address of the public key that signs it."""


class CondaChannel(Table):
    name: SourceName
    """The name of the channel in the lock and in `channel::package`."""
    url: SourceAddress | None = None
    """The channel's URL, if conda cannot find it by name. The user's settings can override it."""


def _channel_table(channel: object) -> object:
    return {"name": channel} if isinstance(channel, str) else channel


class Sources(Table):
    pip: list[PipIndex] = []
    """Indexes besides PyPI."""
    conda: list[
        Annotated[CondaChannel, BeforeValidator(_channel_table, json_schema_input_type=CondaChannel | str)]
    ] = []
    """conda channels, as names or tables. The first with a package wins. conda-forge is always included."""
    apt: list[AptRepository] = []
    """Vendors' apt repositories."""


class Runtime(Table):
    env: dict[VariableName, Text] = {}
    """Environment variables. In a value, the variable's own name expands, as in "/opt/tool/bin:$PATH"."""
    workdir: ImagePath = HOME
    """The working directory."""
    python_path: list[ImagePath] = []
    """Folders that are importable in every env."""
    pip_index: Address | None = None
    """The index for `runtime_env` installs, by pip and by uv."""
    pip_trusted_hosts: list[Word] = []
    """Hosts that pip and uv may reach without valid TLS."""
    proxy: Address | None = None
    """The proxy for outbound requests. Ray's own traffic bypasses it."""
    no_proxy: list[Word] = []
    """More hosts, domains and address ranges that bypass the proxy."""
    ca_certificates: list[Text] = []
    """PEM files of certificate authorities to trust."""
    entrypoint: list[Text] | None = None
    """The image's ENTRYPOINT. An empty list removes the base image's."""
    cmd: list[Text] | None = None
    """The image's CMD. The default is `["bash"]`, or none if `entrypoint` names a program."""
    user: Literal["ray", "root"] = "ray"
    """The user that containers run as."""
    labels: dict[LabelName, Text] = {}
    """The image's labels."""


class Download(Table):
    url: FetchedAddress | None = None
    """The address of a file. Give one of `url`, `git`, `hf` and `image`."""
    git: Repository | None = None
    """The address of a git repository, which is taken with its submodules and LFS files."""
    hf: HubName | None = None
    """A model on Hugging Face, or a dataset as "datasets/owner/name"."""
    image: Text | None = None
    """Another image, to copy `path` from."""
    to: ImagePath | None = None
    """The path in the image. Only `hf` can go without, and then loads by its name."""
    sha256: Sha256 | dict[Literal["amd64", "arm64"], Sha256] | None = None
    """For `url`: the file's hash, or a table of one for each architecture. Otherwise `lock` takes it."""
    unpack: bool = False
    """For `url`: unpack the tar or zip archive into the folder `to`."""
    strip: int = Field(default=0, ge=0, le=100)
    """With `unpack`: how many leading folders to drop from each path."""
    executable: bool = False
    """For `url`: make the file executable."""
    rev: Revision | None = None
    """For `git` and `hf`: a branch, a tag or a commit. The default is the default branch."""
    files: list[Text] = []
    """For `hf`: patterns for the files to take. The default is all of them."""
    path: ImagePath | None = None
    """For `image`: the file or folder to take from it."""


class Copy(Table):
    from_: Text
    """The file or folder to copy. A folder's .dockerignore is honoured."""
    to: ImagePath
    """The path in the image. If it is a folder there, or ends in a slash, a file is copied into it."""
    mode: Mode | None = None
    """The mode of the copied files, such as "755". Whoever may read a copied folder may also enter it."""


class Run(Table):
    command: Text
    """A bash command, run after the packages, downloads and copies."""
    apt: list[AptPackage] = []
    """Debian packages that are there for this command only."""
    env: dict[VariableName, Text] = {}
    """Variables for this command only. In a value, the variable's own name expands."""
    user: Literal["root", "ray"] = "root"
    """The user that runs it."""
    network: bool = False
    """If true, the command can use the network, and the image is marked as not hermetic."""


class Checks(Table):
    ignore: list[IgnoredFinding] = []
    """Findings that do not fail `verify`, such as "imports:tkinter" or "clashes:opencv-python"."""


class Spec(Table):
    """A container image for a Ray cluster. Paths are relative to the file that they are written in."""

    extends: Text | None = None
    """Another spec to start from. Tables merge and lists append."""
    python: PythonVersion | None = None
    """A version from conda-forge, such as "3.11" or "3.11.9", or "base" for the base image's own Python.
    It is required, unless `same-as` is set."""
    same_as: ImageName | None = None
    """Another image's name. This one takes its Python, its Ray and its version of each shared package."""
    platforms: list[Annotated[Platform, Strict(False)]] = []
    """The platforms to lock. The default is this machine's platform."""
    as_of: date | None = None
    """Ignore pip and conda releases published after this day."""
    default: bool = True
    """If false, commands skip this image unless you name it or pass --all."""
    leave_out: list[Annotated[LeftOut, Strict(False)]] = []
    """What the image does without, to be smaller. With `extends`, it replaces the parent's list."""
    base: Base = Field(default_factory=Base)
    ray: Ray = Field(default_factory=Ray)
    """Required, unless `same-as` is set or `python` is "base"."""
    torch: Torch | None = None
    packages: Packages = Field(default_factory=Packages)
    """The main environment, whose `python` and `ray` are on PATH."""
    envs: dict[EnvName, BakedEnv] = {}
    """Extra conda envs that are built into the image, for `runtime_env={"conda": NAME}`."""
    sdists: dict[PackageName, Sdist] = {}
    """How a package is built from source. A package that is named here is never taken as a wheel."""
    sources: Sources = Field(default_factory=Sources)
    """Where packages come from at lock and fetch time."""
    runtime: Runtime = Field(default_factory=Runtime)
    """Settings for the running cluster."""
    # Each download adds a layer, and an image has a limited number of layers.
    download: list[Download] = Field(default=[], max_length=40)
    """Files that are locked by hash or commit, and fetched on the host."""
    copy_: list[Copy] = []
    run: list[Run] = Field(default=[], max_length=100)
    checks: Checks = Field(default_factory=Checks)
    """Settings for `verify`."""

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        """`leave_out` in a fixed order, without repeats."""
        return tuple(each for each in LeftOut if each in self.leave_out)

    @property
    def is_hermetic(self) -> bool:
        return not any(run.network for run in self.run)
