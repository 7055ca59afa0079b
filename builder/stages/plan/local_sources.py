"""The files that a local package's wheel is built from."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from builder.adapters.archive import parents
from builder.adapters.checkout import git_ignored
from builder.formats.build_system import build_texts
from builder.formats.pip_locations import PROJECT_FILES, is_project
from builder.formats.toml_file import read_toml
from builder.model.definition import LocalPackage
from builder.model.target import Target
from builder.stages.plan.user_files import unignored

# What tools leave in a project. setuptools would pack stale files from build/lib.
_LEFT_BY_TOOLS = re.compile(
    r"(.*/)?(\.DS_Store|\.eggs|\.nox|\.tox|\.(mypy|pytest|ruff)_cache)"
    r"|build/(lib|lib\..*|temp\..*|bdist\..*|scripts-.*)|dist/[^/]*\.(whl|tar\.gz)|\.pdm-build"
)
_OURS = re.compile(r"lockfiles|images/[^/]*\.(toml|ya?ml|checks|schema\.json)")
_ENV_MARKS = ("pyvenv.cfg", "conda-meta")
# Backends read these, and a .dockerignore often lists them.
_ALWAYS = re.compile(
    r"(readme|licen[cs]e|copying|notice|authors)[\w-]*(\.(md|rst|txt))?|manifest\.in|pkg-info|\.gitignore"
    r"|pyproject\.toml|setup\.(py|cfg)",
    re.IGNORECASE,
)
_NAMED_PROSE = re.compile(r"""(?:["']|file: *)(\w[\w-]*(?:/\w[\w-]*)*\.(?:md|rst))\b""")
_PATH_ABOVE = re.compile(r"""(?:["']|file: *)((?:\.\./)+[\w.][\w./ -]*)""")


def source_files(package: LocalPackage, target: Target) -> dict[str, Path]:
    """Each file by its path from the package's folder, which starts with `..` for a file outside it."""
    folder = package.path
    names = {*_walk(folder, target), *filter(_ALWAYS.fullmatch, os.listdir(folder))}
    names |= {name for text in build_texts(folder).values() for name in _NAMED_PROSE.findall(text)}
    names |= {os.path.relpath(path, folder) for path in package.read_from if path.is_relative_to(folder)}
    if not (folder / "PKG-INFO").is_file():
        # An unpacked sdist lists its data files there. In a checkout, that list is stale.
        names = {name for name in names if ".egg-info/" not in name}
    if "poetry" in package.build.backend:
        names &= {*tracked(package, names), *_poetry_includes(folder, names)}
    for above in _named_above(folder):
        path = folder / above
        names |= {f"{above}/{name}" for name in _walk(path, target)} if path.is_dir() else {above}
    if "hatchling" in package.build.tools:
        names |= set(_nearest_gitignore(folder))
    return {name: folder / name for name in sorted(names) if os.path.isfile(folder / name)}


def tracked(package: LocalPackage, names: set[str]) -> list[str]:
    """The files that git has, or would add. Some backends ask git, which the build does not have."""
    ignored = git_ignored(package.path)
    if not ignored.isdisjoint([".", *PROJECT_FILES]):
        ignored = set()  # The package is no part of the repository around it.
    return sorted(n for n in names if not n.startswith("../") and ignored.isdisjoint([n, *parents(n)]))


def _walk(folder: Path, target: Target, outer: tuple[Path, ...] = ()) -> Iterator[str]:
    """The paths below a folder. Links are followed, since their targets may be outside it."""
    real = folder.resolve()
    paths = unignored(real, target)
    is_root = real == target.build_dir.parents[2].resolve()
    envs = {posixpath.dirname(path) for path in paths if posixpath.basename(path) in _ENV_MARKS} - {""}
    dropped: set[str] = set()
    for path in paths:
        is_ours = is_root and _OURS.fullmatch(path)
        if not dropped.isdisjoint(parents(path)):
            continue
        if path in envs or is_ours or _LEFT_BY_TOOLS.fullmatch(path):
            dropped.add(path)
        elif not ((link := real / path).is_symlink() and os.path.isdir(link)):
            yield path
        elif _can_follow(link, outer):
            yield from (f"{path}/{name}" for name in _walk(link, target, (*outer, link.parent)))


def _can_follow(link: Path, outer: tuple[Path, ...]) -> bool:
    is_cycle = any(folder.is_relative_to(link.resolve()) for folder in (*outer, link.parent))
    return not is_cycle and not any((link / mark).exists() for mark in _ENV_MARKS)


def _named_above(folder: Path) -> Iterator[str]:
    """The paths outside the folder that its build files spell out, such as ../README.md."""
    for text in build_texts(folder).values():
        for above in map(posixpath.normpath, _PATH_ABOVE.findall(text)):
            path = Path(os.path.realpath(folder / above))
            if above.startswith("../") and not is_project(path) and not folder.resolve().is_relative_to(path):
                yield above


def _poetry_includes(folder: Path, names: set[str]) -> list[str]:
    """Poetry leaves out what git ignores, except for what `include` names."""
    items = read_toml(folder / "pyproject.toml", None)["tool"]["poetry"]["include"].items()
    patterns = [item["path"].text if isinstance(item.value, dict) else item.text for item in items]
    found = {
        path.relative_to(folder).as_posix()
        for pattern in patterns
        if pattern.strip("./") and not pattern.startswith("/")
        for path in folder.glob(pattern)
    }
    return [name for name in names if not found.isdisjoint([name, *parents(name)])]


def _nearest_gitignore(folder: Path) -> Iterator[str]:
    """Hatch obeys the nearest .gitignore in the repository, even if it is above the project."""
    for above in (folder, *folder.parents):
        if (above / ".gitignore").is_file():
            yield os.path.relpath(above / ".gitignore", folder)
        if (above / ".gitignore").is_file() or (above / ".git").exists():
            return
