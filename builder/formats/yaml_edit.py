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
    """The text with each place set; keys that are absent are added."""
    splices: dict[Node, _Splice] = {}
    additions: dict[Node | None, tuple[Value, dict[str | int, Any]]] = {}
    for place, new in settings:
        if isinstance(place.node, Scalar):
            splices[place.node] = _replace(place, place.node, new)
            continue
        holder = place.written
        if place.node or (holder and not holder.is_mapping):
            shape = "a single value" if place.node else "a mapping"
            raise InputError(f"{holder.name} is not {shape}", "Correct it, then pin again.", holder.origin)
        _, entries = additions.setdefault(holder.node, (holder, {}))
        for key in place.path[len(holder.path) : -1]:
            entries = entries.setdefault(key, {})
        entries[place.path[-1]] = new

    pieces, done = [], 0
    for splice in sorted(
        [*splices.values(), *(_add(holder, _with_lists(new)) for holder, new in additions.values())]
    ):
        pieces += [source.content[done : splice.start], splice.text]
        done = splice.end
    return "".join([*pieces, source.content[done:]])


def _with_lists(entries: Any) -> Any:
    """Entries whose keys are indexes stand for a list."""
    if not isinstance(entries, dict):
        return entries
    return list(entries.values()) if 0 in entries else {key: _with_lists(new) for key, new in entries.items()}


def _spelled(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and not _NOT_TEXT.fullmatch(text) else json.dumps(text)


def _replace(place: Value, old: Scalar, new: str) -> _Splice:
    if old.style in ("'", '"'):
        return _overwrite(place, old, f"{old.style}{new}{old.style}")
    if old.style and old.text.split() == [old.text]:
        # A block of one word keeps its header.
        start = place.source.content.rindex(old.text, old.start, old.end)
        return _Splice(start, start + len(old.text), new)
    around = place.parent and place.parent.node
    is_json = isinstance(around, Collection) and around.flow and around.keys and around.keys[0].style == '"'
    return _overwrite(place, old, json.dumps(new) if is_json else _spelled(new))


def _overwrite(place: Value, old: Scalar, spelled: str) -> _Splice:
    if not old.text and not old.style:
        return _Splice(old.end, old.end, f" {spelled}")
    written = place.source.content[old.start : old.end].rstrip()
    properties = _ANCHOR_AND_TAG.match(written)
    return _Splice(old.start + (properties.end() if properties else 0), old.start + len(written), spelled)


def _add(holder: Value, entries: dict[str, Any]) -> _Splice:
    node = holder.node
    if isinstance(node, Scalar):
        return _overwrite(holder, node, json.dumps(entries))
    assert node
    if node.flow:
        return _Splice(node.start, node.start, json.dumps(entries)[1:-1] + (", " if node.keys else ""))

    content = holder.source.content
    first_end = _LINE_END.search(content)
    newline = first_end[0] if first_end else "\n"
    indent = " " * (node.start - content.rfind(newline[-1], 0, node.start) - 1)
    lines = _block(entries)
    if (after := _end_of_simple_entries(content, node)) is None:
        return _Splice(node.start, node.start, "".join(f"{line}{newline}{indent}" for line in lines))
    return _Splice(after, after, "".join(f"{newline}{indent}{line}" for line in lines))


def _end_of_simple_entries(content: str, mapping: Collection) -> int | None:
    """The end of the one-line entries that a mapping starts with: a new line there can join nothing."""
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
            lines.append(f"{key}: {json.dumps(value) if isinstance(value, list) else _spelled(value)}")
    return lines
