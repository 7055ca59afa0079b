"""Turns Pydantic's validation errors into messages about the spec."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from builder.adapters.files import read_text
from builder.errors import InputError, Origin, nearest
from builder.model.definition import KeyPath
from builder.model.spec import Spec

_EXPECTED = {
    "string_type": ("text", "Write it in quotes."),
    "list_type": ("a list", 'Write it in square brackets: {key} = ["…"]'),
    "bool_type": ("true or false", "Write one of the two, without quotes."),
    "int_type": ("a whole number", "Write it without quotes."),
    "date_type": ("a date", "Write it without quotes or a time: {key} = 2025-05-25"),
    "dict_type": ("a table", "Write it as [{name}], with its keys below."),
    "model_type": ("a table", "Write it as [{name}], with its keys below."),
}
_LISTS_OF_TABLES = ("download", "copy", "run", "sources.pip", "sources.apt")
_EXAMPLES = {
    "name": 'name = "team", by which the lock knows this source',
    "cuda": 'cuda = "12.8" or cuda = "cpu"',
    "key": 'key = "vendor.asc", the path or address of the public key that signs the repository',
    "suite": 'suite = "jammy", or suite = "/" for a flat repository',
}


def explain(error: ValidationError, origins: Mapping[KeyPath, Origin], path: Path) -> InputError:
    # A misspelt key also leaves the right one missing; the spelling is the real cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    # Where a key takes two types, each has its finding. The one for the type that was written says most.
    finding = max(
        (found for found in error.errors() if found == first or _is_other_type(found, first)),
        key=lambda found: not found["type"].endswith("_type"),
    )
    keys = place = tuple(key for key in finding["loc"] if not _is_type(key))
    while place and place not in origins:
        place = place[:-1]
    origin = origins.get(place, Origin(path, 1))
    return InputError(*_cause_and_remedy(finding, keys, origin), origin)


def _is_type(key: str | int) -> bool:
    """Whether a part of a finding's place is Pydantic's own, and no key of the spec."""
    return isinstance(key, str) and bool(re.fullmatch(r"[\w-]*\[.*\]", key))


def _is_other_type(found: ErrorDetails, first: ErrorDetails) -> bool:
    above = first["loc"][:-1]
    return _is_type(first["loc"][-1]) and found["loc"][: len(above)] == above


def _cause_and_remedy(finding: ErrorDetails, keys: KeyPath, origin: Origin) -> tuple[str, str]:
    words = [key for key in keys if isinstance(key, str)]
    name, key, kind, value = ".".join(words), words[-1], finding["type"], finding["input"]
    if kind == "refused":
        return f"{name}: {finding['ctx']['cause']}", finding["ctx"]["remedy"]
    if kind == "extra_forbidden":
        known = _keys_of(keys[:-1])
        if key not in known and key in _keys_of(()):
            return f"unknown key {name}", f"Move {key} to the top of the file, above every [table]."
        if len(keys) == 1 and key in _keys_of(("packages",)):
            return f"unknown key {name}", f"Move {key} below [packages]."
        if keys[0] == "sdists" and isinstance(value, dict) and not nearest(key, known).endswith("?"):
            return f"unknown key {name}", f'Put a name with dots in quotes: [sdists."{keys[1]}.{key}"]'
        return f"unknown key {name}", nearest(key, known)
    if kind == "missing":
        return f"{name} is missing", f"Add {_EXAMPLES.get(key, key)}."
    if kind == "string_type" and isinstance(value, float):
        # TOML parses 3.10 as 3.1, so read the line to see what was written.
        line = read_text(origin.file).split("\n")[(origin.line or 1) - 1]
        written = next((n for n in re.findall(r"\d+\.\d+", line) if float(n) == value), str(value))
        return f"{key} = {written} is the number {value} in TOML", f'Write it in quotes: {key} = "{written}"'
    if (
        kind == "string_type"
        and isinstance(value, dict)
        and keys[-2:-1] in [("labels",), ("config-settings",)]
    ):
        return f"{name} must be text", 'Put a name with dots in quotes: "com.example.team" = "search"'
    if kind in ("list_type", "model_type") and name in _LISTS_OF_TABLES:
        return f"{name} must be a list of tables", f"Write each as [[{name}]], with its keys below."
    if kind == "list_type" and key == "pre":
        return f"{name} must be a list", 'Write pre = ["*"] for all packages, or list their names.'
    if kind in ("greater_than_equal", "less_than_equal"):
        bound, limit = (
            ("least", finding["ctx"]["ge"]) if "ge" in finding["ctx"] else ("most", finding["ctx"]["le"])
        )
        return f"{name} cannot be {value}", f"Use at {bound} {limit}."
    if kind in _EXPECTED:
        expected, remedy = _EXPECTED[kind]
        return f"{name} must be {expected}", remedy.format(key=key, name=name)
    if kind == "too_long":
        return f"there are more than {finding['ctx']['max_length']} [[{name}]] tables", "Merge some of them."
    if kind in ("enum", "literal_error"):
        return f"{name} cannot be {value!r}", f"Use {finding['ctx']['expected']}."
    return f"{name}: {finding['msg']}", "Correct it as the message says."


def _keys_of(table: KeyPath) -> list[str]:
    schema = Spec.model_json_schema()

    def resolved(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]
        return dict(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    node = schema
    for key in table:
        child = node.get("properties", {}).get(key) or node.get("items") or node["additionalProperties"]
        node = resolved(child)
    return list(node["properties"])
