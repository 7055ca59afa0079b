"""The package sources of a definition. A lock refers to each by name only."""

import hashlib
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, Self
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import InputError, Origin
from builder.model.definition import Definition, Located
from builder.model.platform import Platform
from builder.model.spec_values import is_deb

PYPI, CONDA_FORGE = "pypi", "conda-forge"
TORCH_PREFIX = "pytorch-"

_TORCH_INDEX = re.compile(r".*/whl/(cpu|cu\d+)/?")


@dataclass(frozen=True)
class Source:
    """A pip index, a conda channel or an apt repository."""

    name: str
    url: str | None
    origin: Origin
    packages: tuple[str, ...] = ()
    flat: bool = False
    """Whether `url` is a page that lists files, or a folder's path relative to `origin`."""

    def claims(self, package: str) -> bool:
        return any(fnmatchcase(package, pattern) for pattern in self.packages)


def pip_sources(definition: Definition) -> list[Source]:
    """Return the indexes of `[sources]`, then of requirements files. In `[sources]`, a later name wins."""
    found = {}
    for index, source in enumerate(definition.spec.sources.pip):
        patterns = tuple(sorted(set(map(canonicalize_name, source.packages))))
        origin = definition.origin("sources", "pip", index)
        found[source.name] = Source(source.name, source.url, origin, patterns, source.flat)
    written = {_bare(source.url) for source in found.values() if source.url}
    for option in (option for env in definition.envs.values() for option in env.indexes):
        if _bare(option.text) not in written and not _is_pypi(option.text):
            name = torch_source(option) or f"index-{_digest(option.text)}"
            found.setdefault(name, Source(name, option.text, option.origin))
    return list(found.values())


def torch_source(index: Located) -> str | None:
    """Return the source name if the URL is one of PyTorch's indexes."""
    build = _TORCH_INDEX.fullmatch(index.text)
    return TORCH_PREFIX + build[1] if build else None


def conda_sources(definition: Definition) -> list[Source]:
    """Return the channels by falling priority. conda-forge is always included, as Python comes from it."""
    found = {
        channel.name: Source(channel.name, channel.url, definition.origin("sources", "conda", index))
        for index, channel in enumerate(definition.spec.sources.conda)
    }
    found.setdefault(CONDA_FORGE, Source(CONDA_FORGE, None, definition.origin("sources")))
    return list(found.values())


def apt_sources(definition: Definition) -> list[Source]:
    """Return the vendors' repositories. A later name wins."""
    found = {
        each.name: Source(each.name, each.url, definition.origin("sources", "apt", index))
        for index, each in enumerate(definition.spec.sources.apt)
    }
    return list(found.values())


@dataclass(frozen=True)
class Direct:
    """A requirement that names its own file or repository."""

    name: str
    """Empty for a .deb, whose name only the file can tell."""
    kind: Literal["url", "git", "file"]
    address: str
    origin: Origin
    ref: str = ""
    subdirectory: str = ""
    sha256: str = ""
    """The hash from the URL's `#sha256=` fragment, if it has one."""

    @classmethod
    def of(cls, text: str, origin: Origin) -> Self | None:
        if "@" not in text or not (url := (requirement := Requirement(text)).url):
            return None
        name, (address, _, fragment) = canonicalize_name(requirement.name), url.partition("#")
        options = {key: values[0] for key, values in parse_qs(fragment).items()}
        subdirectory = options.get("subdirectory", "").strip("/")
        if git := re.fullmatch(r"git\+((?:https?|ssh|git|file)://[^/]*/[^@]*)(?:@(.+))?", address):
            return cls(name, "git", git[1], origin, git[2] or "", subdirectory)
        if subdirectory or not address.startswith(("http://", "https://", "file://")):
            remedy = "Name a wheel or an sdist by its address or path, or a repository as git+https://…"
            raise InputError(f"cannot lock {name} from an address of this kind", remedy, origin)
        kind: Literal["url", "file"] = "file" if address.startswith("file") else "url"
        return cls(name, kind, address, origin, sha256=options.get("sha256", "").lower())

    @classmethod
    def at(cls, name: str, place: Located, platform: Platform) -> Self:
        """The file that a key of the spec names by its address or path."""
        text = platform.filled_in(place.text)
        if "://" in text:
            address, _, fragment = text.partition("#")
            return cls(
                name, "url", address, place.origin, sha256=parse_qs(fragment).get("sha256", [""])[0].lower()
            )
        path = Path(os.path.abspath(place.origin.file.parent / text))
        return cls(name, "file", path.as_uri(), place.origin)

    @property
    def location(self) -> str:
        """A file's address as it stands in a requirement."""
        return self.address + (f"#sha256={self.sha256}" if self.sha256 else "")

    @property
    def source(self) -> str:
        """Its source name in a lock. The name does not depend on credentials or on a local file's path."""
        if self.kind == "file":
            return self.kind
        return f"{self.kind}-{_digest(self.address, self.ref, self.subdirectory, self.sha256)}"


def is_direct(source: str) -> bool:
    return bool(re.fullmatch(r"file|(url|git)-[0-9a-f]{10}", source))


def direct_requirements(definition: Definition, platform: Platform) -> list[Direct]:
    """The packages that the definition names by their file or repository."""
    lines = (line for env in definition.envs.values() for line in [*env.pip, *env.overrides])
    found = [Direct.of(line.text, line.origin) for line in lines]
    found += [ray_wheel(definition, platform), *direct_debs(definition, platform).values()]
    found += direct_requirements(definition.leader.definition, platform) if definition.leader else []
    return list(filter(None, found))


def ray_wheel(definition: Definition, platform: Platform) -> Direct | None:
    """`[ray] wheel`, which `same-as` passes on."""
    if wheel := definition.spec.ray.wheel:
        return Direct.at("ray", Located(wheel, definition.origin("ray", "wheel")), platform)
    return ray_wheel(definition.leader.definition, platform) if definition.leader else None


def direct_debs(definition: Definition, platform: Platform) -> dict[Located, Direct]:
    """The entries of all `apt` lists that name a .deb."""
    entries = [each for listed in (definition.apt, *definition.apt_tools) for each in listed]
    return {each: Direct.at("", each, platform) for each in entries if is_deb(each.text)}


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def _bare(url: str) -> str:
    return without_login(url).rstrip("/")


def _digest(url: str, *more: str) -> str:
    # Leave out the query, where a signed URL has a secret that changes from time to time.
    return hashlib.sha256("\n".join([_bare(url.partition("?")[0]), *more]).encode()).hexdigest()[:10]


def _is_pypi(url: str) -> bool:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return _bare(url).partition("://")[2].split("/")[0] == urlsplit(PYPI_SIMPLE_ENDPOINT).netloc
