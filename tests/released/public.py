"""All that a program may rely on, one fact to a line. `python -m tests.released.public` prints it."""

import ast
import dataclasses
import inspect
import json
import pkgutil
import re
import sys
import types
import typing
from collections.abc import Sequence
from datetime import date
from enum import Enum
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import typer
from pydantic import BaseModel
from typer.testing import CliRunner

from builder import errors, pipeline
from builder.cli.app import app
from builder.model.spec import Spec
from builder.project import Project
from builder.stages.manifests.findings import RULES
from builder.stages.verify import checks
from builder.stages.verify.plugin import Checks

PROJECT = Path(__file__).parent / "312e941/project"

# Their names are public, because public types hold them. Their insides are not.
OPAQUE = ("Definition", "Lock", "LockedFile")

# What docs/checks.md offers to a user's own checks.
FIXTURES = {
    "host": [],
    "note": [],
    "node": ["python", "dashboard_url", "client_url", "gcs_address"],
    "image": ["ray", "main", "baked", "main.versions"],
}

# Each run: a command line, and the values that fields of the pipeline's result get.
RUNS = [
    ("init app", {}),
    ("init app --from file", {}),
    ("init --github", {}),
    ("init --gitlab", {}),
    ("list", {}),
    ("lock", {}),
    ("render", {}),
    ("fetch", {}),
    ("build", {"differences": None}),
    ("build --check-reproducible", {}),
    *(("verify", {"status": status}) for status in ("passed", "skipped", "failed")),
    ("push app example.com/app", {}),
    ("push app example.com/app --pin file", {}),
    ("push example.com/app --from folder", {}),
    ("push app example.com/app --sources --attest --sign", {}),
    ("pin file --image app", {}),
    ("pin file --image app --check", {}),
    *(("check file --name app", {"severity": severity}) for severity in ("warning", "error")),
    ("check file --name app --strict", {"severity": "warning"}),
    *(("check --client --name app", {"status": status}) for status in ("passed", "failed")),
    *(("diff", {"alarm": alarm}) for alarm in (None, "another hash")),
    *(("refresh", {"outcome": each}) for each in ("current", "refreshed", "already-broken", "undecided")),
    ("size app", {}),
    ("sbom app -o /dev/null", {}),
    ("bundle export", {}),
    ("bundle import file", {}),
    ("cache info", {}),
    ("cache prune", {}),
    *(("doctor", {"status": status}) for status in ("passed", "warning", "failed")),
]


def public_facts(released=()):
    """`released` are a release's facts. Their Python names are looked up where that release had them."""
    facts = [*_options(typer.main.get_command(app), "imagebuild"), *_runs(), *_ids(), *_fixtures()]
    schema = Spec.model_json_schema()
    facts += _spec_keys(schema, "", schema["$defs"])
    inputs = set(_types_in(h for f in _functions(pipeline) for n, h in _hints(f).items() if n != "return"))
    outputs = set(_types_in(_hints(function)["return"] for function in _functions(pipeline)))
    offered = [*_functions(pipeline), *_functions(errors), *_classes(errors), *inputs, *outputs]
    names = {f"{each.__module__}.{each.__name__}" for each in offered}
    names |= {fact.split()[1] for fact in released if fact.startswith("import ")}
    for name in names:
        module, _, attribute = name.rpartition(".")
        try:
            found = getattr(import_module(module), attribute)
        except (ImportError, AttributeError):
            continue
        # Nobody but imagebuild makes a report, so it may gain fields that have no default.
        facts += _python(name, found, is_called=found in inputs or found not in outputs)
    return sorted(set(facts))


def _options(command, path):
    yield f"command {path}"
    for position, argument in enumerate(p for p in command.params if p.param_type_name == "argument"):
        yield f"argument {path} {position + 1}"
        yield from [f"argument {path} {position + 1} repeats"] * (argument.nargs == -1)
    for option in (p for p in command.params if p.param_type_name == "option"):
        usage, _ = option.get_help_record(typer.Context(command)) or ("", "")
        choices = re.findall(r"(?<=\|)[\w/-]+|[\w/-]+(?=\|)", usage)
        for flag in (*option.opts, *option.secondary_opts):
            yield f"flag {path} {flag}" + " VALUE" * (not option.is_flag)
            yield from [f"flag {path} {flag} repeats"] * option.multiple
            yield from (f"flag {path} {flag} {choice}" for choice in choices)
    for name, below in getattr(command, "commands", {}).items():
        yield from _options(below, f"{path} {name}")


def _runs():
    """The real commands print stand-in results, since no real run fills every field."""
    for line, values in RUNS:
        given = "".join(f" [{name}={value}]" for name, value in values.items())
        yield from _run(
            line, given, lambda function, values=values: _sample(_hints(function)["return"], values)
        )
    for kind in (errors.RefusedError, errors.InputError, errors.SurroundingsError, OSError):

        def fail(_, kind=kind):
            raise kind("cause", "remedy")

        yield from _run("list", f" [{kind.__name__}]", fail)
    yield f"exit imagebuild --unknown: {CliRunner().invoke(app, ['--unknown']).exit_code}"


def _run(line, given, result_of):
    stand_ins = {f.__name__: lambda *_, f=f, **__: result_of(f) for f in _functions(pipeline)}
    with patch.multiple(pipeline, **stand_ins), patch("builder.adapters.files.write_file"):
        done = CliRunner().invoke(app, [*line.split(), "--json"], env={"GITHUB_STEP_SUMMARY": ""})
    yield f"exit {line}{given}: {done.exit_code}"
    yield from (f"json {line}: {key}" for key in _json_keys(json.loads(done.stdout or "{}"), ""))


def _json_keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _json_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _json_keys(item, f"{path}[]")
    elif value is not None:
        yield f"{path} {type(value).__name__}"


def _sample(hint, values, name=""):
    """A value of that type, with every field filled and one item in every list."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if name in values:
        return hint(values[name]) if isinstance(hint, type) else values[name]
    if origin is typing.Literal:
        return arguments[0]
    if origin in (typing.Union, types.UnionType):
        return _sample(arguments[0], values)
    if origin:
        items = [_sample(arguments[0], values)]
        return dict.fromkeys(items, _sample(arguments[1], values)) if origin is dict else items
    if hint.__name__ == "Target":
        [(definition, platform)] = Project(PROJECT).select(pipeline.Selection(["full"]))
        return hint(definition, Project(PROJECT).read_lock("full", platform), Path("build"))
    if issubclass(hint, Enum):
        return next(iter(hint))
    if fields := _fields(hint):
        return hint(**{field: _sample(kind, values, field) for field, kind in fields.items()})
    return {str: "text", Path: Path("file"), date: date(2025, 5, 25)}.get(hint) or hint(1)


def _ids():
    yield from (f"finding {rule.id} {rule.severity}" for rule in RULES)
    for module in pkgutil.iter_modules(checks.__path__, f"{checks.__name__}."):
        for function in _functions(import_module(module.name)):
            yield from (f"check {mark.args[0].id}" for mark in getattr(function, "pytestmark", ()))


def _fixtures():
    for fixture, paths in FIXTURES.items():
        if not hasattr(Checks, fixture):
            continue
        yield f"fixture {fixture}"
        for path in paths:
            kind = _hints(inspect.unwrap(getattr(Checks, fixture)))["return"]
            *through, last = path.split(".")
            for step in through:
                kind = _fields(kind).get(step, object)
            yield from _member(f"fixture {fixture}.{path}", kind, last)


def _spec_keys(node, path, definitions):
    node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    yield from [f"spec {path} {node.get('type')}"] * bool(path and node.get("type"))
    yield from (f"spec {path} = {value}" for value in node.get("enum", ()))
    below = [(f"{path}.{key}".lstrip("."), each) for key, each in node.get("properties", {}).items()]
    below += [(path, each) for each in node.get("anyOf", ())]
    below += [(f"{path}[]", node.get("items")), (f"{path}.*", node.get("additionalProperties"))]
    for place, each in below:
        if each:
            yield from _spec_keys(each, place, definitions)


def _python(name, found, *, is_called):
    yield f"import {name}"
    if inspect.isfunction(found):
        yield from _calls(f"python {name}", found)
    elif issubclass(found, Enum):
        yield from (f"python {name}.{member.name} = {member.value}" for member in found)
    elif found.__name__ not in OPAQUE:
        if is_called:
            yield from _calls(f"python {name}", found)
        for member in {*_fields(found), *vars(found)}:
            if not member.startswith(("_", "model_")):
                yield from _member(f"python {name}.{member}", found, member)
        if issubclass(found, Exception):
            yield from (f"python {name} is {parent.__name__}" for parent in found.__mro__[1:-2])
            yield from (f"python {name}.{each}" for each in vars(found("cause", "remedy")))


def _member(fact, kind, member):
    if hint := _fields(kind).get(member):
        yield fact
        if typing.get_origin(hint) is typing.Literal:
            yield from (f"{fact} = {value}" for value in typing.get_args(hint))
    elif inspect.isfunction(found := getattr(kind, member, None)):
        yield from _calls(fact, found)
    elif hasattr(kind, member):
        yield f"{fact} = {found}" if isinstance(found, int) else fact


def _calls(fact, function):
    """Every way to call it. A new optional parameter only adds to them, and a required one ends some."""
    parameters = inspect.signature(function).parameters.values()
    by_position = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    by_name = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    required = [f"{p.name}=" for p in by_name if p.default is p.empty]
    least = sum(p.default is p.empty for p in by_position)
    for count in range(least, len(by_position) + 1):
        yield f"{fact}({', '.join([*(p.name for p in by_position[:count]), *required])})"
    yield from (f"{fact}(..., {p.name}=)" for p in by_name)


def _types_in(hints):
    """Our own classes in these annotations, and in the fields of those."""
    for hint in hints:
        if typing.get_origin(hint) in (list, tuple, dict, Sequence, typing.Union, types.UnionType):
            yield from _types_in(typing.get_args(hint))
        elif getattr(hint, "__module__", "").startswith("builder."):
            yield hint
            yield from _types_in(() if hint.__name__ in OPAQUE else _fields(hint).values())


def _fields(kind):
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return _hints(kind) if dataclasses.is_dataclass(kind) else {}


def _hints(annotated):
    """With the names that its module imports only for the type checker."""
    module = sys.modules[annotated.__module__]
    if module not in _SCOPES:
        _SCOPES[module] = scope = dict(vars(module))
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
                exec(compile(ast.Module(node.body, []), module.__name__, "exec"), scope)
    return typing.get_type_hints(annotated, _SCOPES[module], {})


_SCOPES = {}


def _functions(module):
    return _defined_in(module, inspect.isfunction)


def _classes(module):
    return _defined_in(module, inspect.isclass)


def _defined_in(module, is_kind):
    members = inspect.getmembers(module, is_kind)
    return [each for name, each in members if each.__module__ == module.__name__ and name[0] != "_"]


if __name__ == "__main__":
    print("\n".join(public_facts()))
