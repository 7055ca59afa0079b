"""An sdist's metadata and what it takes to build it, read from its files without running them."""

import re
import tarfile
import tempfile
import tomllib
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BaseModel, Field, ValidationError

from builder.adapters.files import write_file
from builder.errors import InputError, RefusedError
from builder.formats.build_system import DEFAULT_BACKEND, setup_requires
from builder.formats.pyproject import Workspaces
from builder.formats.python_project import read_folder
from builder.formats.requirements import with_marker

COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx"}
BUILD_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "CMakeLists.txt", "meson.build")
# The files that say how it is built, or what it needs.
_DESCRIBES = re.compile(
    r"[^/]+\.(py|toml|cfg|txt)|PKG-INFO|meson\.build|requirements/[^/]+\.txt|(\w+/)?[^/]+\.egg-info/(requires|SOURCES)\.txt"
)


@dataclass(frozen=True)
class BuildNeeds:
    requirements: list[str]
    compiles: bool
    backend: str
    backend_path: list[str]
    text: str
    """The text of its build files."""


@dataclass(frozen=True)
class Metadata:
    version: str | None
    requires: list[str] | None
    """None if only running its code can tell."""


class _BuildSystem(BaseModel):
    requires: list[str] = ["setuptools"]
    backend: str = Field(DEFAULT_BACKEND, alias="build-backend", pattern=r"^[\w.:]+$")
    backend_path: list[str] = Field([], alias="backend-path")


def read_build_needs(archive: Path, filename: str) -> BuildNeeds:
    paths, texts = _read(archive, filename)
    try:
        system = _BuildSystem.model_validate(
            tomllib.loads(texts.get("pyproject.toml", "")).get("build-system", {})
        )
    except ValueError as error:
        reason = "its [build-system] is malformed" if isinstance(error, ValidationError) else error
        raise RefusedError(f"cannot read {filename}: {reason}", "Ask for another version.") from None
    requirements = list(system.requires)
    if system.backend.startswith("setuptools"):
        requirements += setup_requires(texts.get("setup.cfg", ""), texts.get("setup.py", ""))
    return BuildNeeds(
        requirements=[text for text in dict.fromkeys(requirements) if _is_requirement(text)],
        compiles=any(PurePosixPath(path).suffix in COMPILED for path in paths),
        backend=system.backend,
        backend_path=system.backend_path,
        text="\n".join(texts.get(name, "") for name in BUILD_FILES),
    )


def read_metadata(archive: Path, filename: str) -> Metadata:
    """What its PKG-INFO says, or else its build files."""
    _, texts = _read(archive, filename)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "source")
        for path, text in texts.items():
            write_file(folder / re.sub(r".*\.egg-info/", "", path), text)
        stated, own = PathDistribution(folder), folder_metadata(folder)
        if "PKG-INFO" not in texts:
            return own
        # An empty list of requirements is written as no list. Only setuptools and metadata 2.2 mean it.
        is_complete = any(path.endswith(".egg-info/SOURCES.txt") for path in texts) or re.search(
            r"(?m)^(Dynamic:|Metadata-Version: 2\.[2-9])", texts["PKG-INFO"]
        )
        requires = stated.requires or (own.requires if own.requires is not None or not is_complete else [])
        return Metadata(stated.version, requires and list(filter(_is_requirement, requires)))


def folder_metadata(path: Path) -> Metadata:
    try:
        folder = read_folder(path, None, Workspaces())
    except InputError:
        return Metadata(None, None)
    requires = [
        with_marker(f'extra == "{extra}"' if extra else "", line).text
        for extra, lines in folder.dependencies.items()
        for line in lines
    ]
    # Files that do not even state its name leave everything to its backend.
    is_computed = folder.computed_at or not (folder.is_named or requires)
    return Metadata(folder.version or None, None if is_computed else list(filter(_is_requirement, requires)))


def _read(archive: Path, filename: str) -> tuple[list[str], dict[str, str]]:
    """The path of every file, and the text of those that describe it, by their path in its folder."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                paths = [member.name for member in tar if member.isfile()]
                found = {
                    path: file.read() for path in filter(_describes, paths) if (file := tar.extractfile(path))
                }
        else:
            with zipfile.ZipFile(archive) as zipped:
                paths = zipped.namelist()
                found = {path: zipped.read(path) for path in filter(_describes, paths)}
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError) as error:
        raise RefusedError(f"cannot read {filename}: {error}", "Ask for another version.") from None
    return paths, {_inside(path): data.decode(errors="replace") for path, data in found.items()}


def _inside(path: str) -> str:
    return "/".join(PurePosixPath(path).parts[1:])


def _describes(path: str) -> bool:
    return bool(_DESCRIBES.fullmatch(_inside(path)))


def _is_requirement(text: str) -> bool:
    with suppress(InvalidRequirement):
        return Requirement(text).url is None
    return False
