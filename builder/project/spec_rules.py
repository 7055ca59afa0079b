"""The rules that tie one key of a spec to another."""

import re
from collections import Counter
from itertools import pairwise

from packaging.utils import canonicalize_name

from builder.errors import InputError, Origin
from builder.formats.pip_syntax import parse_requirement
from builder.formats.requirements import can_hold
from builder.formats.shell import commands_in
from builder.model.definition import Definition
from builder.model.downloads import KINDS
from builder.model.leaving_out import LeftOut, needs_more_than
from builder.model.spec import BASE_PYTHON, Download

# The keys that each kind of download takes besides `to`, and those that it cannot do without.
_TAKES = {
    "url": {"sha256", "unpack", "strip", "executable"},
    "git": {"rev"},
    "hf": {"rev", "files"},
    "image": {"path"},
}
_NEEDS = {"url": ["to"], "git": ["to"], "hf": [], "image": ["path", "to"]}


def check_rules(definition: Definition) -> None:
    _require_python_and_ray(definition)
    if definition.spec.python == BASE_PYTHON:
        _check_base_python(definition)
    for index, table in enumerate(definition.spec.download):
        _check_download(definition, index, table)
    _check_builds(definition)
    if LeftOut.CONDA in definition.spec.leave_out:
        _check_start_without_conda(definition)


def _require_python_and_ray(definition: Definition) -> None:
    spec, top = definition.spec, Origin(definition.path, 1)
    if spec.same_as:
        return
    if not spec.python:
        raise InputError("python is missing", 'Add python = "3.11" at the top.', top)
    # The base image may have Ray.
    if spec.ray.version or spec.ray.wheel or spec.python == BASE_PYTHON:
        return
    if "ray" in spec.model_fields_set:
        raise InputError(
            "ray.version is missing", 'Add version = "2.44.1", or wheel.', definition.origin("ray")
        )
    raise InputError("ray is missing", 'Add [ray] with version = "2.44.1".', top)


def _check_base_python(definition: Definition) -> None:
    spec = definition.spec
    if not spec.base.image:
        remedy = 'Add [base] with image = "…", or write a version such as "3.11".'
        raise InputError('python = "base" needs a base image', remedy, definition.origin("python"))
    for keys, value in {("packages", "conda"): spec.packages.conda, ("envs",): spec.envs}.items():
        if value:
            cause = f"{'.'.join(keys)} needs conda's Python, and python = \"base\" keeps the base image's"
            remedy = 'Take the packages with pip in [packages], or write a version such as python = "3.11".'
            raise InputError(cause, remedy, definition.origin(*keys))


def _check_download(definition: Definition, index: int, table: Download) -> None:
    def refusal(cause: str, remedy: str, key: str = "") -> InputError:
        return InputError(cause, remedy, definition.origin("download", index, key))

    kinds = [kind for kind in KINDS if getattr(table, kind)]
    if len(kinds) != 1:
        has = f"both {kinds[0]} and {kinds[1]}" if kinds else "no source"
        raise refusal(f"this [[download]] has {has}", "Give it one of url, git, hf and image.")
    kind = kinds[0]
    for key in sorted(table.model_fields_set - _TAKES[kind] - {kind, "to"}):
        remedy = f"Remove it. With {kind}, the keys are: {', '.join(sorted({*_TAKES[kind], 'to'}))}."
        raise refusal(f"{key} does not apply to a download from {kind}", remedy, key)
    for key in (key for key in _NEEDS[kind] if not getattr(table, key)):
        raise refusal(f"download.{key} is missing", f'Add {key} = "/…".')
    if table.strip and not table.unpack:
        raise refusal("strip applies only to an archive that is unpacked", "Add unpack = true.", "strip")
    if table.executable and table.unpack:
        remedy = "Remove it. An archive's files keep their own executable bit."
        raise refusal("executable applies only to a single file", remedy, "executable")


def _check_start_without_conda(definition: Definition) -> None:
    """`verify` does not run the entrypoint, so nothing else would show that it cannot start."""
    spec = definition.spec
    if spec.base.image or any(
        re.fullmatch(r"(.*::)?conda([\s=<>!~].*)?", text) for text in spec.packages.conda
    ):
        return  # It may have a conda of its own.
    for key, words in {"entrypoint": spec.runtime.entrypoint or [], "cmd": spec.runtime.cmd or []}.items():
        scripts = [word for before, word in pairwise(words) if re.fullmatch(r"-[a-z]*c", before)]
        commands = [words, *(each.arguments for text in scripts for each in commands_in(text, nested=True))]
        if "--" in words:  # As after tini.
            commands.append(words[words.index("--") + 1 :])
        for command in (each for each in commands if needs_more_than(each, has_activator=bool(spec.envs))):
            cause = f"runtime.{key} runs {' '.join(command[:2])}, and leave-out takes conda out of the image"
            remedy = 'Start the program itself, since the main env needs no activation, or keep "conda".'
            raise InputError(cause, remedy, definition.origin("runtime", key))


def _check_builds(definition: Definition) -> None:
    uses = Counter[str](map(canonicalize_name, definition.spec.sdists))
    for name, build in definition.builds.items():
        if uses[name] > 1:
            raise InputError(f"two tables of [sdists] name {name}", "Merge them.", build.origin)
        for line in build.requires:
            if (requirement := parse_requirement(line)).url:
                cause = f"the build requirement {requirement.name} names an address, which cannot be locked"
                raise InputError(cause, "Ask for it by name, from an index or a flat source.", line.origin)
            can_hold(str(requirement.marker or ""), line.origin)
