"""What uv and Poetry add to a pyproject.toml, as plain requirements."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.errors import InputError
from builder.model.definition import Wanted
from builder.stages.spec.pip_syntax import parse_requirement
from builder.stages.spec.toml_file import Toml, read_toml


def workspace_of(toml: Toml) -> Toml:
    """The pyproject.toml of the uv workspace that this one is a member of, or else itself."""
    for folder in toml.path.resolve().parent.parents if not toml["tool"]["uv"]["workspace"] else ():
        if (path := folder / "pyproject.toml").is_file():
            above = read_toml(path, None)
            return above if toml.path.resolve() in map(Path.resolve, _members(above)) else toml
    return toml


def with_uv_sources(dependencies: Iterable[Toml], toml: Toml) -> list[Wanted]:
    """Each dependency, at the place that `[tool.uv.sources]` gives it."""
    workspace, found = workspace_of(toml), []
    tables = [file["tool"]["uv"]["sources"].table() for file in (workspace, toml)]
    sources = {canonicalize_name(name): source for table in tables for name, source in table.items()}
    for dependency in dependencies:
        asked = parse_requirement(dependency.wanted)
        name = canonicalize_name(asked.name)
        placed = [
            _requirement(name, asked.extras, f" @ {place}", [str(asked.marker or ""), source["marker"].text])
            for source in (sources[name].one_or_many() if name in sources else [])
            if (place := _member(name, workspace, source) if source["workspace"] else _place(source))
        ]
        found += [Wanted(text, dependency.origin) for text in placed or [dependency.text.strip()]]
    return found


def poetry_dependencies(poetry: Toml) -> dict[str, list[Wanted]]:
    always, optional = [], []
    for name, listed in poetry["dependencies"].table().items():
        for each in listed.one_or_many() if name != "python" else []:
            versions = poetry_range(each if isinstance(each.value, str) else each["version"])
            pythons = re.findall(r"([<>=!~]+)([^,]+)", poetry_range(each["python"]))
            markers = [each["markers"].text, *(f'python_version {op} "{version}"' for op, version in pythons)]
            markers += [f'sys_platform == "{each["platform"].text}"'] if each["platform"] else []
            extras = [extra.text for extra in each["extras"].items()]
            text = _requirement(name, extras, f" @ {place}" if (place := _place(each)) else versions, markers)
            if each["optional"]:
                optional.append((canonicalize_name(name), Wanted(text, each.origin)))
            else:
                always.append(Wanted(text, each.origin))
    extras_of = {
        extra: {canonicalize_name(name.text) for name in names.items()}
        for extra, names in poetry["extras"].table().items()
    }
    return {"": always} | {
        extra: [w for n, w in optional if n in names] for extra, names in extras_of.items()
    }


def poetry_range(value: Toml) -> str:
    """`^1.2` is `>=1.2,<2`, and `~1.2.3` is `>=1.2.3,<1.3`."""
    if "|" in value.text:
        raise InputError(f"pip cannot express {value.text}", "Write it as one range.", value.origin)
    parts = []
    for operator, version in re.findall(r"(\^|[~<>=!]*) *(\d[^\s,]*)", value.text):
        if operator in ("^", "~"):
            numbers = [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
            first = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
            place = first if operator == "^" else min(1, len(numbers) - 1)
            parts += [f">={version}", "<" + ".".join(map(str, [*numbers[:place], numbers[place] + 1]))]
        else:
            parts.append(("==" if operator in ("", "=") else operator) + version)
    return ",".join(parts)


def _requirement(name: str, extras: Iterable[str], versions: str, markers: Iterable[str]) -> str:
    listed, conditions = ",".join(sorted(extras)), list(filter(None, markers))
    marker = " and ".join(f"({each})" if " or " in each else each for each in conditions)
    return name + (f"[{listed}]" if listed else "") + versions + (f" ; {marker}" if marker else "")


def _place(source: Toml) -> str | None:
    if source["path"]:
        return Path(os.path.abspath(source.path.parent / source["path"].text)).as_uri()
    below = f"#subdirectory={source['subdirectory'].text}" if source["subdirectory"] else ""
    if source["git"]:
        revision = source["rev"].text or source["tag"].text or source["branch"].text
        address = re.sub(r"^([\w-]+@[\w.-]+):", r"ssh://\1/", source["git"].text.removeprefix("git+"))
        return f"git+{address}" + (f"@{revision}" if revision else "") + below
    return source["url"].text + below if source["url"] else None


def _members(workspace: Toml) -> list[Path]:
    root, table = workspace.path.parent, workspace["tool"]["uv"]["workspace"]

    def matching(key: str) -> set[Path]:
        patterns = [os.path.relpath(root / item.text, root) for item in table[key].items()]
        return {path for pattern in patterns for path in root.glob(f"{pattern}/pyproject.toml")}

    return sorted(matching("members") - matching("exclude"))


def _member(name: str, workspace: Toml, source: Toml) -> str:
    for path in [workspace.path, *_members(workspace)]:
        if canonicalize_name(read_toml(path, None)["project"]["name"].text) == name:
            return Path(os.path.abspath(path.parent)).as_uri()
    remedy = "Add its folder to members in [tool.uv.workspace]."
    raise InputError(f"the workspace has no member {name}", remedy, source.origin)
