"""The spec as people write it. The JSON Schema and the reference page are made from this model."""

import re
from contextlib import suppress
from datetime import date
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, Strict, model_validator
from pydantic_core import PydanticCustomError

from builder.model.layout import HOME, MAIN
from builder.model.platform import Platform

SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_BUILT_IN_SOURCES = r"base|file|(debian|ubuntu)(-security)?|(pytorch|index|url|git)-(cpu|cu\d+|[0-9a-f]{10})"


def _refuse(cause: str, remedy: str) -> PydanticCustomError:
    return PydanticCustomError("refused", "{cause}", {"cause": cause, "remedy": remedy})


def _matching(pattern: str | re.Pattern[str], what: str, remedy: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise _refuse(f"{value!r} is not {what}", remedy)
        return value

    return AfterValidator(check)


def _unreserved(reserved: str, what: str) -> AfterValidator:
    def check(name: str) -> str:
        if re.fullmatch(reserved, name):
            raise _refuse(f"the {what} name {name!r} is reserved", "Choose another name.")
        return name

    return AfterValidator(check)


def _address(value: str) -> str:
    # The value is never repeated in a message: it may hold a password.
    if "@" in value:
        raise _refuse(
            "this address holds a user name or password, which anyone with the image could read",
            "Leave it out here. At run time, set the whole address (PIP_INDEX_URL and UV_DEFAULT_INDEX, "
            "or http_proxy and https_proxy) from a Kubernetes Secret, or mount a ~/.netrc.",
        )
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\0]", value):
        raise _refuse("this is not an http or https address", 'Write it as "http://host:port/path".')
    return value


def _source_address(value: str) -> str:
    if re.match(r"[^/]*(//)?[^/]*@", value):
        raise _refuse(
            "this address holds a user name or password, which does not belong in a spec",
            "Leave it out here, and put the login in ~/.netrc, keyring or IMAGEBUILD_LOGIN_<HOST>.",
        )
    _address(value.replace("@", "%40"))
    return value


def version_range(text: str) -> SpecifierSet:
    """Parse a version or a range. "2.44.1" is exact, and "2.44" means any 2.44.x."""
    text = text.strip()
    if text[:1].isdigit():
        return SpecifierSet(f"=={text}.*" if re.fullmatch(r"\d+(\.\d+)?", text) else f"=={text}")
    return SpecifierSet(text)


def _version_or_range(value: str) -> str:
    with suppress(InvalidSpecifier):
        if len(version_range(value)):
            return value
    raise _refuse(f"{value!r} is no version or range", 'Write "2.44.1" or ">=2.50".')


Text = Annotated[str, _matching(r"[^\0]*", "text: it holds a NUL", "Remove that character.")]
Word = Annotated[str, _matching(r"[^\s,\0]+", "a single host name or range", "Give one in each string.")]
Address = Annotated[str, AfterValidator(_address)]
VersionRange = Annotated[str, AfterValidator(_version_or_range)]
ImagePath = Annotated[
    str,
    _matching(
        r"(?!.*/\.\.(/|$))/[^\x00-\x1f]*",
        "an absolute path on one line, without '..'",
        f'Write it in full, such as "{HOME}/app".',
    ),
]
EnvName = Annotated[
    str,
    _matching(SAFE_NAME, "a safe env name", "Use up to 64 letters, digits, '.', '_' and '-'."),
    _unreserved(f"{MAIN}|base|root", "env"),
]
SourceAddress = Annotated[str, AfterValidator(_source_address)]
SourceName = Annotated[
    str,
    _matching(
        r"[a-z0-9][a-z0-9_.-]{0,63}",
        "a source name",
        'Use up to 64 lower-case letters, digits and hyphens. An address goes in { name = "…", url = "…" }.',
    ),
    _unreserved(_BUILT_IN_SOURCES, "source"),
]
NamePattern = Annotated[
    str, _matching(r"[A-Za-z0-9._*?-]+", "a name or a pattern", 'Write "acme" or "acme-*".')
]
VariableName = Annotated[str, _matching(VARIABLE_NAME, "a variable name", "Use letters, digits and '_'.")]
AptPackage = Annotated[
    str,
    _matching(
        r"[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+:~-]+)?",
        "a Debian package name",
        'Give one package in each string, such as "git".',
    ),
]
IgnoredFinding = Annotated[
    str,
    _matching(
        r"(imports|clashes|secrets):[^\x00-\x1f]+",
        "a finding that can be ignored",
        'Write "imports:MODULE", "clashes:PACKAGE" or "secrets:PATH".',
    ),
]
PythonVersion = Annotated[
    str, _matching(r"3\.\d+(\.\d+)?", "a Python 3 version", 'Write "3.11", or an exact "3.11.9".')
]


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
            raise _refuse("debian and image are both set", "Keep one of the two.")
        return self


class Ray(Table):
    version: VersionRange
    """A version, such as "2.44.1", or a range, such as ">=2.50". Ray must be 2.9 or newer."""
    extras: list[str] = ["default"]
    """Ray's extras, such as "serve" and "client"."""
    allow: list[str] = []
    """Ids of known incompatibilities to ignore when locking."""
    dependencies: Literal["newest", "contemporary"] = "newest"
    """With "contemporary", Ray's own dependencies prefer the releases of that Ray's day."""


class Torch(Table):
    version: VersionRange
    """A version, such as "2.9.1", or a range."""
    cuda: Annotated[str, _matching(r"cpu|[1-9]\d?\.\d", "a CUDA version", 'Write it as "12.8", or "cpu".')]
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


class Packages(Environment):
    apt: list[AptPackage] = []
    """Debian packages."""


class BakedEnv(Environment):
    file: Text | None = None
    """A conda environment.yml. Its pip requirements and its variables are used too."""


class PipIndex(Table):
    name: SourceName
    """The name of the index in the lock."""
    url: SourceAddress | None = None
    """The URL of its simple API. The user's settings can supply or override it."""
    packages: list[NamePattern] = []
    """Packages, such as "acme-*", that come only from this index. If empty, it is tried before PyPI."""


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


class Copy(Table):
    from_: Text
    """The file or folder to copy. A folder's .dockerignore is honoured."""
    to: ImagePath
    """The path in the image. If it is a folder there, or ends in a slash, a file is copied into it."""


class Run(Table):
    command: Text
    """A bash command, run as root with no network, after the packages and copies."""


class Checks(Table):
    ignore: list[IgnoredFinding] = []
    """Findings that do not fail `verify`, such as "imports:tkinter" or "clashes:opencv-python"."""


class Spec(Table):
    """A container image for a Ray cluster. Paths are relative to the file that they are written in."""

    extends: Text | None = None
    """Another spec to start from. Tables merge and lists append."""
    python: PythonVersion
    """The Python version, such as "3.11" or "3.11.9". Python comes from conda-forge."""
    platforms: list[Annotated[Platform, Strict(False)]] = []
    """The platforms to lock. The default is this machine's platform."""
    as_of: date | None = None
    """Ignore pip and conda releases published after this day."""
    default: bool = True
    """If false, commands skip this image unless you name it or pass --all."""
    base: Base = Field(default_factory=Base)
    ray: Ray
    torch: Torch | None = None
    packages: Packages = Field(default_factory=Packages)
    """The main environment, whose `python` and `ray` are on PATH."""
    envs: dict[EnvName, BakedEnv] = {}
    """Extra conda envs that are built into the image, for `runtime_env={"conda": NAME}`."""
    sources: Sources = Field(default_factory=Sources)
    """Where packages come from at lock and fetch time."""
    runtime: Runtime = Field(default_factory=Runtime)
    """Settings for the running cluster."""
    copy_: list[Copy] = []
    # Each command adds a layer, and an image has a limited number of layers.
    run: list[Run] = Field(default=[], max_length=12)
    checks: Checks = Field(default_factory=Checks)
    """Settings for `verify`."""
