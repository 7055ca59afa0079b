"""From a spec's path to its definition."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from builder.adapters.files import read_text
from builder.errors import InputError, Origin, shown
from builder.model.definition import Definition, EnvRequest, KeyPath, Wanted
from builder.model.layout import MAIN
from builder.model.spec import BakedEnv, Environment, Spec
from builder.stages.spec.environment import read_environment_file
from builder.stages.spec.mistakes import explain
from builder.stages.spec.requirements import add_constraint, add_requirement, read_requirements_file
from builder.stages.spec.toml_lines import toml_lines

Origins = dict[KeyPath, Origin]


def load_definition(path: Path) -> Definition:
    data, origins = _read_with_parents(path, chain=(), named_at=None)
    try:
        spec = Spec.model_validate(data)
    except ValidationError as error:
        raise explain(error, origins, path) from None
    bare = Definition(path.stem, path, spec, origins, envs={})
    envs = {MAIN: _read_env(bare, spec.packages, ("packages",))}
    envs |= {name: _read_env(bare, env, ("envs", name)) for name, env in sorted(spec.envs.items())}
    return replace(bare, envs=envs)


def _read_with_parents(
    path: Path, chain: tuple[Path, ...], named_at: Origin | None
) -> tuple[dict[str, Any], Origins]:
    if path.resolve() in (link.resolve() for link in chain):
        cycle = " → ".join(shown(link) for link in (*chain, path))
        raise InputError(f"extends goes in a circle: {cycle}", "Remove one of them.", named_at)
    data, origins = _parse(path, named_at)
    if not isinstance(parent := data.get("extends"), str) or "\0" in parent:
        return data, origins
    merged, merged_origins = _read_with_parents(path.parent / parent, (*chain, path), origins[("extends",)])
    shifts: dict[KeyPath, int] = {}
    _merge(merged, data, (), shifts)
    return merged, merged_origins | {_shifted(keys, shifts): origin for keys, origin in origins.items()}


def _parse(path: Path, named_at: Origin | None) -> tuple[dict[str, Any], Origins]:
    text = read_text(path, named_at)
    try:
        data = tomllib.loads(text)
        return data, {keys: Origin(path, line) for keys, line in toml_lines(text).items()}
    except tomllib.TOMLDecodeError as error:
        reason, _, place = str(error).rpartition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        remedy = 'Correct the syntax. Text and versions go in straight quotes, such as "2.44.1".'
        raise InputError(f"broken TOML: {reason}", remedy, Origin(path, line)) from None
    except RecursionError:
        raise InputError("the TOML is nested too deeply", "Check that it is a spec.", Origin(path)) from None


def _merge(into: dict[str, Any], child: dict[str, Any], at: KeyPath, shifts: dict[KeyPath, int]) -> None:
    """Tables merge and lists append. `shifts` gets how far each list's items moved."""
    for key, value in child.items():
        old = into.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            _merge(old, value, (*at, key), shifts)
        elif isinstance(old, list) and isinstance(value, list):
            shifts[(*at, key)] = len(old)
            old += value
        else:
            into[key] = value


def _shifted(keys: KeyPath, shifts: dict[KeyPath, int]) -> KeyPath:
    return tuple(
        key + shifts.get(keys[:depth], 0) if isinstance(key, int) else key for depth, key in enumerate(keys)
    )


def _read_env(definition: Definition, table: Environment, at: KeyPath) -> EnvRequest:
    def written(key: str, texts: list[str]) -> list[Wanted]:
        return [Wanted(text, definition.origin(*at, key, index)) for index, text in enumerate(texts)]

    request = EnvRequest(conda=written("conda", table.conda))
    for wanted in written("pip", table.pip):
        add_requirement(request, wanted)
    for wanted in written("constraints", table.constraints):
        add_constraint(request, wanted)
    for file in written("pip-files", table.pip_files):
        read_requirements_file(request, file.origin.file.parent / file.text, file.origin)
    if isinstance(table, BakedEnv) and table.file:
        path = definition.locate(table.file, *at, "file")
        read_environment_file(request, path, definition.origin(*at, "file"))
    return request
