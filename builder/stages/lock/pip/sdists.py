"""What it takes to build an sdist, read from its files without running them."""

import tarfile
import tomllib
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BaseModel, Field, ValidationError

from builder.errors import RefusedError
from builder.formats.build_system import setup_requires

COMPILED = {".c", ".cc", ".cpp", ".cxx", ".pyx"}
_BUILD_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


@dataclass(frozen=True)
class BuildNeeds:
    requirements: list[str]
    compiles: bool


class _BuildSystem(BaseModel):
    requires: list[str] = ["setuptools"]
    backend: str = Field("setuptools", alias="build-backend")


def read_build_needs(archive: Path, filename: str) -> BuildNeeds:
    try:
        paths, texts = _read(archive)
        system = _BuildSystem.model_validate(
            tomllib.loads(texts.get("pyproject.toml", "")).get("build-system", {})
        )
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError) as error:
        reason = "its [build-system] is malformed" if isinstance(error, ValidationError) else error
        raise RefusedError(f"cannot read {filename}: {reason}", "Ask for another version.") from None
    requirements = list(system.requires)
    if system.backend.startswith("setuptools"):
        requirements += setup_requires(texts.get("setup.cfg", ""), texts.get("setup.py", ""))
    valid = [text for text in dict.fromkeys(requirements) if _is_requirement(text)]
    return BuildNeeds(valid, compiles=any(PurePosixPath(path).suffix in COMPILED for path in paths))


def _read(archive: Path) -> tuple[list[str], dict[str, str]]:
    """The path of every file, and the text of each build file by its name."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            paths = [member.name for member in tar if member.isfile()]
            found = {
                path: file.read() for path in filter(_is_build_file, paths) if (file := tar.extractfile(path))
            }
    else:
        with zipfile.ZipFile(archive) as zipped:
            paths = zipped.namelist()
            found = {path: zipped.read(path) for path in filter(_is_build_file, paths)}
    return paths, {PurePosixPath(path).name: data.decode(errors="replace") for path, data in found.items()}


def _is_build_file(path: str) -> bool:
    return "/".join(PurePosixPath(path).parts[1:]) in _BUILD_FILES


def _is_requirement(text: str) -> bool:
    with suppress(InvalidRequirement):
        return Requirement(text).url is None
    return False
