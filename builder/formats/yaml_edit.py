"""Setting values in YAML or JSON text, with every other character left as it was."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from builder.errors import InputError
from builder.formats.yaml_tree import Collection, Node, Scalar, Text, Value

_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+(?:#.*\s+)*)*")
_LINE_END = re.compile(r"\r\n?|\n")
_PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+/@:-]*")
# What some YAML 1.1 or 1.2 reader takes for a number, a date, a boolean or null.
_NOT_TEXT = re.compile(
    r"[\d_:]+(\.[\d_]*)?(e[-+]?\d+)?|0[xob][\da-f_]+|\d{4}-\d\d?-\d\d?|y|n|yes|no|on|off|true|false|null",
    re.IGNORECASE,
)


@dataclass(frozen=True, order=True)
class _Splice:
    start: int
    end: int
    text: str


def edited(source: Text, settings: Iterable[tuple[Value, str]]) -> str:
    """Return the text with each setting applied. Missing keys are added."""
    splices: dict[Node, _Splice] = {}
    additions: dict[Node | None, tuple[Value, dict[str | int, Any]]] = {}
    for place, new in settings:
        if isinstance(place.node, Scalar):
            splices[place.node] = _replace(place, place.node, new)
            continue
        parent = place.written
        if place.node or (parent and not parent.is_mapping):
            shape = "a single value" if place.node else "a mapping"
            raise InputError(f"{parent.name} is not {shape}", "Correct it, then pin again.", parent.origin)
        _, entries = additions.setdefault(parent.node, (parent, {}))
        for key in place.path[len(parent.path) : -1]:
            entries = entries.setdefault(key, {})
        entries[place.path[-1]] = new

    inserts = [_add(parent, _with_lists(new)) for parent, new in additions.values()]
    pieces, done = [], 0
    for splice in sorted([*splices.values(), *inserts]):
        pieces += [source.content[done : splice.start], splice.text]
        done = splice.end
    return "".join([*pieces, source.content[done:]])


def _with_lists(entries: Any) -> Any:
    """Convert the dicts that have indexes as keys to lists."""
    if not isinstance(entries, dict):
        return entries
    return list(entries.values()) if 0 in entries else {key: _with_lists(new) for key, new in entries.items()}


def _yaml_string(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and not _NOT_TEXT.fullmatch(text) else json.dumps(text)


def _replace(place: Value, old: Scalar, new: str) -> _Splice:
    if old.style in ("'", '"'):
        return _overwrite(place, old, f"{old.style}{new}{old.style}")
    if old.style and old.text.split() == [old.text]:
        # In a block scalar of one word, replace only the word and keep the `|` or `>` header.
        start = place.source.content.rindex(old.text, old.start, old.end)
        return _Splice(start, start + len(old.text), new)
    around = place.parent and place.parent.node
    is_json = isinstance(around, Collection) and around.flow and around.keys and around.keys[0].style == '"'
    return _overwrite(place, old, json.dumps(new) if is_json else _yaml_string(new))


def _overwrite(place: Value, old: Scalar, spelled: str) -> _Splice:
    if not old.text and not old.style:
        return _Splice(old.end, old.end, f" {spelled}")
    written = place.source.content[old.start : old.end].rstrip()
    properties = _ANCHOR_AND_TAG.match(written)
    return _Splice(old.start + (properties.end() if properties else 0), old.start + len(written), spelled)


def _add(parent: Value, entries: dict[str, Any]) -> _Splice:
    node = parent.node
    if isinstance(node, Scalar):
        return _overwrite(parent, node, json.dumps(entries))
    assert node
    if node.flow:
        return _Splice(node.start, node.start, json.dumps(entries)[1:-1] + (", " if node.keys else ""))

    content = parent.source.content
    first_end = _LINE_END.search(content)
    newline = first_end[0] if first_end else "\n"
    indent = " " * (node.start - content.rfind(newline[-1], 0, node.start) - 1)
    lines = _block(entries)
    if (after := _end_of_simple_entries(content, node)) is None:
        return _Splice(node.start, node.start, "".join(f"{line}{newline}{indent}" for line in lines))
    return _Splice(after, after, "".join(f"{newline}{indent}{line}" for line in lines))


def _end_of_simple_entries(content: str, mapping: Collection) -> int | None:
    """The offset after a mapping's leading one-line entries, where a new key can safely be inserted."""
    end = None
    for key in mapping.keys or ():
        value = mapping.children.get(key.text)
        found = _LINE_END.search(content, key.start)
        line_end = found.start() if found else len(content)
        if not isinstance(value, Scalar) or value.style in ("|", ">") or not key.end < value.end <= line_end:
            break
        end = line_end
    return end


def _block(entries: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in entries.items():
        if isinstance(value, dict):
            lines += [f"{key}:", *(f"  {line}" for line in _block(value))]
        else:
            lines.append(f"{key}: {json.dumps(value) if isinstance(value, list) else _yaml_string(value)}")
    return lines
