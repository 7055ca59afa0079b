"""How a Python project is built, read from its files without running them."""

import ast
import configparser
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.errors import Origin
from builder.formats.pip_locations import PROJECT_FILES
from builder.formats.toml_file import Toml
from builder.model.definition import BuildSystem, Located

DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
# What a backend asks for only once it runs, which is too late for an offline build.
_ASKS_FOR = {
    "mesonpy": ("ninja", "patchelf"),
    "scikit_build_core": ("cmake", "ninja"),
}
# Build requirements that generate C code, so that a project needs a compiler without having a C file.
_COMPILING = {"cffi", "cython", "hatch-mypyc", "maturin", "mypy", "setuptools-rust"}
# Build requirements that take the version from git's tags.
_VERSIONING = {
    *("flit-scm", "hatch-vcs", "pbr", "setuptools-scm"),
    *("poetry-dynamic-versioning", "uv-dynamic-versioning"),
}


def read_build_system(folder: Path, toml: Toml) -> BuildSystem:
    """`toml` is the folder's pyproject.toml, which may be empty."""
    system, tool = toml["build-system"], toml["tool"]
    backend = system["build-backend"].text or DEFAULT_BACKEND
    module = re.split("[.:]", backend)[0]
    requires = [item.located for item in system["requires"].items()]
    if system["requires"].value is None:
        requires.append(Located("setuptools", system.origin))
    requires += [Located(name, system.origin) for name in _ASKS_FOR.get(module, ())]
    texts = build_texts(folder)
    if module == "setuptools":
        files = [folder / "setup.cfg", folder / "setup.py"]
        origin = Origin(next((path for path in reversed(files) if path.is_file()), toml.path))
        requires += [Located(text, origin) for text in setup_requires(*(texts[path.name] for path in files))]
    if module == "hatchling":
        for table in (tool["hatch"]["build"], tool["hatch"]["build"]["targets"]["wheel"]):
            hooks = [hook for hook in table["hooks"].table().values() if _is_enabled(hook)]
            requires += [item.located for each in (table, *hooks) for item in each["dependencies"].items()]
    names = {canonicalize_name(re.split(r"[^\w.-]", each.text.strip())[0]) for each in requires}
    return BuildSystem(
        backend=backend,
        backend_path=tuple(item.text for item in system["backend-path"].items()),
        requires=tuple(requires),
        tools=frozenset(names),
        compiles=not names.isdisjoint(_COMPILING),
        asks_git=not names.isdisjoint(_VERSIONING) or tool["pdm"]["version"]["source"].value == "scm",
        has_fallback_version=any(re.search("fallback[-_]version", text) for text in texts.values()),
    )


def build_texts(folder: Path) -> dict[str, str]:
    """The text of each build file, to search. It is empty if the file is missing."""
    texts = dict.fromkeys(PROJECT_FILES, "")
    for name in PROJECT_FILES:
        with suppress(OSError):
            texts[name] = (folder / name).read_text("utf-8-sig", errors="replace")
    return texts


def _is_enabled(hook: Toml) -> bool:
    return hook["enable-by-default"].value is not False


def setup_requires(setup_cfg: str, setup_py: str) -> list[str]:
    """What setuptools asks for once it runs. Its older releases ask for wheel."""
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(setup_cfg)
    lines = [*config.get("options", "setup_requires", fallback="").splitlines(), *_of_setup_py(setup_py)]
    return ["wheel", *(text for line in lines if (text := re.sub(r"(^|\s)#.*", "", line).strip()))]


def _of_setup_py(text: str) -> Iterator[str]:
    """Read `setup_requires`, if it is a literal or a variable that is assigned one."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "setup_requires":
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(assigned.get(ast.unparse(node.value), node.value))
                yield from value.splitlines() if isinstance(value, str) else map(str, value)
