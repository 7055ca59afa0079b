"""Loads a spec file, the specs it extends and the files it refers to into a `Definition`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pydantic import ValidationError

from builder.errors import InputError, Origin, shown
from builder.formats.environment_yml import read_environment_file
from builder.formats.requirements import PipReader
from builder.formats.toml_file import read_toml
from builder.model.definition import MAX_NESTING, Definition, EnvRequest, KeyPath, Located
from builder.model.layout import MAIN
from builder.model.runtime import extended
from builder.model.sources import conda_sources
from builder.model.spec import BakedEnv, Environment, Spec
from builder.project.spec_errors import explain
from builder.project.spec_rules import check_rules

Origins = dict[KeyPath, Origin]

# With `extends`, these replace the parent's value whole.
_REPLACED = {("leave-out",), ("runtime", "entrypoint"), ("runtime", "cmd")}
_RAY_SOURCES = {"version", "wheel"}


def load_definition(path: Path) -> Definition:
    chain: list[Path] = []
    data, origins = _read_with_parents(path, chain, named_at=None)
    try:
        spec = Spec.model_validate(data)
    except ValidationError as error:
        raise explain(error, origins, path) from None
    bare = Definition(path.stem, path, spec, origins, envs={}, parents=tuple(chain[1:]))
    check_rules(bare)
    envs = {MAIN: _read_env(bare, spec.packages, ("packages",))}
    envs |= {name: _read_env(bare, env, ("envs", name)) for name, env in sorted(spec.envs.items())}
    return replace(bare, envs=envs)


def _read_with_parents(
    path: Path, chain: list[Path], named_at: Origin | None
) -> tuple[dict[str, Any], Origins]:
    """Read a spec and merge it into those it extends. Each file that is read is appended to `chain`."""
    if os.path.realpath(path) in map(os.path.realpath, chain):
        cycle = " → ".join(shown(link) for link in (*chain, path))
        raise InputError(f"extends goes in a circle: {cycle}", "Remove one of them.", named_at)
    if len(chain) > MAX_NESTING:
        raise InputError(f"extends goes more than {MAX_NESTING} files deep", "Merge some.", named_at)
    chain.append(path)
    toml = read_toml(path, named_at)
    data, origins = toml.value, {keys: Origin(path, line) for keys, line in toml.lines.items()}
    if not isinstance(parent := data.get("extends"), str) or "\0" in parent:
        return data, origins
    merged, merged_origins = _read_with_parents(path.parent / parent, chain, origins[("extends",)])
    shifts: dict[KeyPath, int] = {}
    _merge(merged, data, (), shifts)
    return merged, merged_origins | {_shifted(keys, shifts): origin for keys, origin in origins.items()}


def _merge(into: dict[str, Any], child: dict[str, Any], at: KeyPath, shifts: dict[KeyPath, int]) -> None:
    """Merge tables and append lists. `shifts` records the offset of the child's items in each list."""
    if at == ("ray",) and not _RAY_SOURCES.isdisjoint(child):
        for key in _RAY_SOURCES:
            into.pop(key, None)
    for key, value in child.items():
        old = None if (*at, key) in _REPLACED else into.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            _merge(old, value, (*at, key), shifts)
        elif isinstance(old, list) and isinstance(value, list):
            shifts[(*at, key)] = len(old)
            old += value
        elif at == ("runtime", "env") and isinstance(old, str) and isinstance(value, str):
            into[key] = extended(key, value, old)
        else:
            into[key] = value


def _shifted(keys: KeyPath, shifts: dict[KeyPath, int]) -> KeyPath:
    return tuple(
        key + shifts.get(keys[:depth], 0) if isinstance(key, int) else key for depth, key in enumerate(keys)
    )


def _read_env(definition: Definition, table: Environment, at: KeyPath) -> EnvRequest:
    def located(key: str, texts: list[str]) -> list[Located]:
        return definition.located(texts, *at, key)

    exclude, pre = ({str(canonicalize_name(name)) for name in names} for names in (table.exclude, table.pre))
    if "ray" in exclude:
        raise InputError("ray cannot be excluded", "Every env needs it.", definition.origin(*at, "exclude"))
    reader = PipReader(EnvRequest(exclude=exclude, pre=pre), definition.path.parent.parent)
    for line in located("conda", table.conda):
        reader.check_count(line.origin)
        reader.request.conda.append(line)
    for line in located("no-deps", table.no_deps):
        reader.add_without_dependencies(line)
    for line in located("overrides", table.overrides):
        reader.add_override(line)
    for line in located("pip", table.pip):
        reader.add_line(line)
    for line in located("constraints", table.constraints):
        reader.add_line(line, constraints=True)
    for file in located("pip-files", table.pip_files):
        reader.read_file(file.origin.file.parent / file.text, file.origin)
    if isinstance(table, BakedEnv) and table.file:
        path = definition.locate(table.file, *at, "file")
        used = {word for source in conda_sources(definition) for word in (source.name, source.url)}
        for channel in read_environment_file(reader, path, definition.origin(*at, "file")):
            if channel.text not in used:
                reader.ignore(channel, "this channel is not used, unless you add it to conda in [sources]")
    reader.finish()
    return reader.request
