"""What it takes to build an sdist, read from its files without running them."""

import ast
import configparser
import tarfile
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BaseModel, Field, ValidationError

from builder.errors import RefusedError

_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".pyx"}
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
        # Older setuptools asks for wheel only once it runs, which is too late for an offline build.
        requirements += ["wheel", *_of_setup_cfg(texts.get("setup.cfg", ""))]
        requirements += _of_setup_py(texts.get("setup.py", ""))
    valid = [text for text in dict.fromkeys(requirements) if _is_requirement(text)]
    return BuildNeeds(valid, compiles=any(path.suffix in _COMPILED for path in paths))


def _read(archive: Path) -> tuple[list[PurePosixPath], dict[str, str]]:
    def contents(
        names: list[str], read: Callable[[str], bytes]
    ) -> tuple[list[PurePosixPath], dict[str, str]]:
        paths = {name: PurePosixPath(name) for name in names}
        top = {
            name: path for name, path in paths.items() if len(path.parts) == 2 and path.name in _BUILD_FILES
        }
        return list(paths.values()), {
            path.name: read(name).decode(errors="replace") for name, path in top.items()
        }

    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            return contents(zipped.namelist(), zipped.read)
    with tarfile.open(archive) as tar:
        names = [member.name for member in tar if member.isfile()]
        return contents(names, lambda name: file.read() if (file := tar.extractfile(name)) else b"")


def _of_setup_cfg(text: str) -> list[str]:
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(text)
    return [line.strip() for line in config.get("options", "setup_requires", fallback="").splitlines()]


def _of_setup_py(text: str) -> Iterator[str]:
    """`setup_requires`, where it is a literal or a name for one."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "setup_requires":
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(assigned.get(ast.unparse(node.value), node.value))
                yield from value.splitlines() if isinstance(value, str) else map(str, value)


def _is_requirement(text: str) -> bool:
    with suppress(InvalidRequirement):
        return Requirement(text).url is None
    return False
