"""Render a draft as the text of a spec."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.requirements import Requirement
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from builder.formats.pip_locations import is_address
from builder.formats.requirements import name_of
from builder.model.cuda import CPU, TORCH_FAMILY
from builder.model.definition import Located
from builder.model.layout import MAIN
from builder.model.sources import CONDA_FORGE, TORCH_PREFIX, torch_source
from builder.stages.init.importers.conda_environment import ANACONDA, translate_conda_packages
from builder.stages.init.importers.draft import Draft, EnvDraft
from builder.stages.init.importers.versions import choose_versions
from builder.stages.init.starter import default_platforms

HASHES_NOTE = "the versions are kept without their --hash options; the lock has its own hashes"
LOGIN_NOTE = "the login is left out of this address; put it in ~/.netrc"

_NO_SECRET = re.compile(r"git\+ssh://git@|[\w+]+://([\w-]+:|\$\{\w+\}:)?\$\{\w+\}@")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_WIDTH = 100


def spec_tables(draft: Draft, folder: Path) -> dict[str, Any]:
    """Convert the draft to the spec's tables, with paths relative to `folder`."""
    for env in draft.envs.values():
        env.finish()
    translate_conda_packages(draft)
    versions = choose_versions(draft)
    envs = {name: _env_table(draft, env, folder) for name, env in draft.envs.items()}
    platforms = sorted(draft.platforms) or default_platforms()
    return {
        "python": versions.python,
        "platforms": list(map(str, platforms)),
        "ray": {"version": versions.ray, "extras": versions.extras},
        "torch": _torch(draft),
        "packages": envs.pop(MAIN, {}) | {"apt": list(dict.fromkeys(draft.apt))},
        "envs": envs,
        "sources": {"pip": _indexes(draft), "conda": _channels(draft)},
        "runtime": {"workdir": draft.workdir, "python-path": draft.python_path, "env": draft.variables},
        "copy": [{"from": os.path.relpath(source, folder), "to": to} for source, to in draft.copies],
    }


def spec_text(draft: Draft, tables: dict[str, Any]) -> str:
    parts = [_comment([f"Translated from {draft.file.name}.", *dict.fromkeys(draft.notes)])]
    parts.append(_pairs({key: tables.pop(key) for key in ("python", "platforms")}))
    for key, table in tables.items():
        if key == "envs":
            parts += [f"[envs.{tomlkit.key(name).as_string()}]\n{_pairs(env)}" for name, env in table.items()]
        elif key == "copy":
            parts += [f"[[copy]]\n{_pairs(copy)}" for copy in table]
        elif pairs := _pairs(table):
            parts.append(f"[{key}]\n{pairs}")
    if draft.left_out:
        lines = ["Not translated:"]
        for remark in draft.left_out:
            lines += [f"{remark.origin}: {remark.reason}", *(f"    {s}" for s in remark.text.splitlines())]
        parts.append(_comment(lines))
    return "\n".join(parts)


def _comment(lines: Iterable[str]) -> str:
    # A line end or a control character in the user's text would end the comment.
    return "".join("# " + re.sub(r"[\x00-\x1f\x7f]", " ", line).rstrip() + "\n" for line in lines)


def _pairs(table: dict[str, Any]) -> str:
    return "".join(f"{key} = {_value(value)}\n" for key, value in table.items() if value)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(k).as_string()} = {_value(v)}" for k, v in value.items() if v != [])
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        items = list(map(_value, value))
        is_short = len(", ".join(items)) <= _WIDTH - 20
        return f"[{', '.join(items)}]" if is_short else "[\n" + "".join(f"    {i},\n" for i in items) + "]"
    literal = '"' in value and "'" not in value and value.isprintable()
    # tomlkit writes an escape character as \e, which is not yet in every reader.
    return f"'{value}'" if literal else json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _env_table(draft: Draft, env: EnvDraft, folder: Path) -> dict[str, list[str]]:
    def relative(path: str | Path) -> str:
        return re.sub(r"^(?!\.)", "./", os.path.relpath(path, folder))

    def spec_entry(entry: Located) -> str:
        if not (url := Requirement(entry.text).url):
            return entry.text
        if url.startswith("file:"):
            place = relative(unquote(urlsplit(url).path))
        else:
            place = url if _NO_SECRET.match(url) else _without_login(draft, entry, url)
        return entry.text.replace(url, place) + "".join(f" --hash=sha256:{h}" for h in entry.hashes)

    request = env.request
    folders = [
        relative(each.place) + each.extras + (f" ; {each.marker}" if each.marker else "")
        for each in env.named_folders
    ]
    if any(entry.hashes and "@" not in entry.text for entry in request.pip):
        draft.note(HASHES_NOTE)
    lists = {
        "pip": [*folders, *(spec_entry(entry) for entry in request.pip if entry not in env.inherited)],
        "constraints": [entry.text for entry in request.constraints],
        "conda": [entry.text for entry in request.conda],
    }
    return {key: list(dict.fromkeys(texts)) for key, texts in lists.items()}


def _without_login(draft: Draft, entry: Located, url: str) -> str:
    if not _LOGIN.search(url):
        return url
    draft.note(LOGIN_NOTE, entry.origin)
    return _LOGIN.sub("", url)


def _torch(draft: Draft) -> dict[str, str]:
    """Derive the [torch] table from a PyTorch index URL, unless the torch pin already names a build."""
    request = draft.env().request
    entries = [*request.constraints, *request.pip]
    pins = [Requirement(entry.text).specifier for entry in entries if name_of(entry) == "torch"]
    build = next(filter(None, map(torch_source, request.indexes)), "").removeprefix(TORCH_PREFIX)
    has_torch = not set(TORCH_FAMILY).isdisjoint(map(name_of, request.pip))
    if not build or not has_torch or any("+" in str(pin) for pin in pins):
        return {}
    version = next((str(pin) for pin in pins if pin), ">=2")
    return {"version": version, "cuda": build if build == CPU else f"{build[2:-1]}.{build[-1]}"}


def _indexes(draft: Draft) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name, env in draft.envs.items():
        for index in env.request.indexes:
            is_pypi = index.text.split("/")[:3] == PYPI_SIMPLE_ENDPOINT.split("/")[:3]
            pinned = any("+" in entry.text for entry in [*env.request.pip, *env.request.constraints])
            if is_pypi or (torch_source(index) and (pinned or (name == MAIN and _torch(draft)))):
                continue
            url = _without_login(draft, index, index.text)
            if torch_source(index):
                draft.leave(index, "[torch] chooses a build of torch, for every env")
            elif "$" in url:
                draft.leave(index, "write this index's address under [sources]")
            elif url not in found:
                packages = sorted(set(draft.claims.get(index.text, [])))
                found[url] = {"name": _source_name(url, len(found)), "url": url, "packages": packages}
    return list(found.values())


def _channels(draft: Draft) -> list[str | dict[str, str]]:
    found: dict[str, str | dict[str, str]] = {CONDA_FORGE: CONDA_FORGE}
    for channel in draft.channels:
        if ANACONDA.fullmatch(channel.text):
            draft.leave(channel, "conda-forge takes the place of Anaconda's channels")
        elif re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", channel.text):
            found.setdefault(channel.text, channel.text)
        elif re.fullmatch(r"(?!.*/t/)https?://[^\s$]+", channel.text) and is_address(channel.text):
            url = _without_login(draft, channel, channel.text)
            found.setdefault(url, {"name": _source_name(url, len(found)), "url": url})
        else:
            text = re.sub(r"/t/[^/]+", "/t/***", channel.text)
            draft.leave(replace(channel, text=text), "give this channel a name and a url under [sources]")
    return list(found.values()) if len(found) > 1 else []


def _source_name(url: str, taken: int) -> str:
    host = re.sub(r"[^a-z0-9]+", "-", urlsplit(url).hostname or "").strip("-")[:56]
    return f"{host}-{taken + 1}" if taken else host
