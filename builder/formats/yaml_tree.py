"""YAML as a tree that remembers where each value was written.

It is built from libyaml's events, not by a loader: that keeps every value as the text it was, stops
at a limit before the rest is read, and is fast enough for thousands of manifests.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from builder.errors import InputError, Origin
from builder.formats.pasted_text import explained
from builder.model.definition import KeyPath

MAX_DEPTH = 100
# Aliases may expand to this many values, plus one per character, so the work is linear in file size.
ALIAS_ALLOWANCE = 100_000

RENDER_FIRST = "Pin the chart's values file, or render it first: helm template CHART | imagebuild check - ..."

_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


@dataclass(eq=False, slots=True)
class Scalar:
    text: str
    style: str
    """The quote character or block indicator. Empty for a plain scalar."""
    start: int
    """The offset of its first character, including any anchor or tag."""
    end: int


@dataclass(eq=False, slots=True)
class Collection:
    children: dict[str | int, Node]
    """A mapping's values by key, including merged keys, or a sequence's items by index."""
    keys: list[Scalar] | None
    """The keys as written here; None for a sequence."""
    flow: bool
    start: int
    """The offset of the first entry, or in flow style, the offset just after the opening bracket."""


Node = Scalar | Collection


@dataclass(frozen=True)
class Text:
    """A file's YAML, or the YAML inside one of its strings."""

    file: Path
    content: str
    inside: Value | None = None

    @cached_property
    def _line_ends(self) -> list[int]:
        # libyaml's own count includes Unicode separators, which editors do not take for line ends.
        return [found.end() - 1 for found in re.finditer(r"\r\n?|\n", self.content)]

    def origin(self, offset: int) -> Origin:
        line = bisect_left(self._line_ends, offset) + 1
        return self.inside.origin_of_line(line) if self.inside else Origin(self.file, line)

    @cached_property
    def documents(self) -> list[Value]:
        return [Value(self, root, (), None) for root in _parse(self)]

    @cached_property
    def has_aliases(self) -> bool:
        """A quick test for aliases. It never misses one, but may give a false positive."""
        return bool(re.search(r"&[\w-]", self.content) and re.search(r"\*[\w-]", self.content))


@dataclass(eq=False, slots=True)
class Value:
    """A YAML value and its location. Looking up a missing key gives an empty value, not an error."""

    source: Text
    node: Node | None
    path: KeyPath
    parent: Value | None

    def __getitem__(self, key: str | int) -> Value:
        child = self.node.children.get(key) if isinstance(self.node, Collection) else None
        return Value(self.source, child, (*self.path, key), self)

    def __iter__(self) -> Iterator[Value]:
        return (self[key] for key in self.node.children) if isinstance(self.node, Collection) else iter(())

    def __bool__(self) -> bool:
        """False if absent or null."""
        node = self.node
        return bool(node.style or node.text not in _NULLS) if isinstance(node, Scalar) else node is not None

    def at(self, *keys: str | int) -> Value:
        return self[keys[0]].at(*keys[1:]) if keys else self

    @property
    def text(self) -> str:
        """Empty unless this is a scalar, and not null."""
        return self.node.text if isinstance(self.node, Scalar) and self else ""

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, Scalar)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, Collection) and self.node.keys is not None

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, Collection) and self.node.keys is None

    @property
    def key(self) -> str:
        return str(self.path[-1]) if self.path else ""

    @property
    def name(self) -> str:
        """Its path, as `--path` spells it."""
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return "".join(steps).removeprefix(".")

    @property
    def written(self) -> Value:
        """This value if it is in the text, or else its nearest ancestor that is."""
        return self.parent.written if self.node is None and self.parent is not None else self

    @property
    def origin(self) -> Origin:
        node = self.written.node
        return self.source.origin(node.start if node else 0)

    def origin_of_line(self, line: int) -> Origin:
        """The origin of a line of this string. It is exact only for a `|` block, which keeps line breaks."""
        origin = self.origin
        if isinstance(self.node, Scalar) and self.node.style == "|" and origin.line:
            return Origin(origin.file, origin.line + line)
        return origin

    def embedded(self) -> Value:
        """The YAML inside this string."""
        source = Text(self.source.file, self.text, self)
        return source.documents[0] if source.documents else Value(source, None, (), None)

    def walk(self, *, expand_aliases: bool) -> Iterator[Value]:
        """Yield this value and all its descendants, in document order."""
        entered, waiting = set(), [self]
        while waiting:
            yield (value := waiting.pop())
            if expand_aliases or value.node not in entered:
                entered.add(value.node)
                waiting += reversed(list(value))


@dataclass(slots=True)
class _Open:
    """A collection whose end has not been read yet."""

    node: Collection
    anchor: str | None
    values_before: int
    height: int = 0
    key: Scalar | None = None


class _Builder:
    def __init__(self, source: Text) -> None:
        self.source = source
        self.roots: list[Node] = []
        self.open: list[_Open] = []
        # For each anchor: its node, its number of values once expanded, and its height.
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.values = 0
        self.allowance = ALIAS_ALLOWANCE + len(source.content)

    def take(self, event: Any) -> None:
        kind, start = type(event), event.start_mark.index
        if kind is yaml.ScalarEvent:
            self.values += 1
            scalar = Scalar(event.value, event.style or "", start, event.end_mark.index)
            if event.anchor:
                self.anchors[event.anchor] = scalar, 1, 0
            self.add(scalar, 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            keys: list[Scalar] | None = [] if kind is yaml.MappingStartEvent else None
            node = Collection({}, keys, bool(event.flow_style), event.end_mark.index)
            self.open.append(_Open(node, event.anchor, self.values))
            self.values += 1
            self.limit_depth(0, start)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self.open.pop()
            if done.anchor:
                self.anchors[done.anchor] = done.node, self.values - done.values_before, done.height + 1
            self.add(done.node, done.height + 1)
        elif kind is yaml.AliasEvent:
            self.add_alias(event.anchor, start)
        elif kind is yaml.DocumentEndEvent:
            self.anchors.clear()

    def add_alias(self, anchor: str, offset: int) -> None:
        if anchor not in self.anchors:
            raise _syntax_error(self.source, f"*{anchor} has no anchor before it in this document", offset)
        node, values, height = self.anchors[anchor]
        self.values += values
        self.allowance -= values
        if self.allowance < 0:
            cause = f"its aliases expand to more than {ALIAS_ALLOWANCE:,} values"
            raise InputError(cause, "Use fewer aliases, or split the file.", self.source.origin(offset))
        self.limit_depth(height, offset)
        self.add(node, height)

    def limit_depth(self, height: int, offset: int) -> None:
        if len(self.open) + height > MAX_DEPTH:
            cause = f"it is nested more than {MAX_DEPTH} levels deep"
            raise InputError(cause, "Check that it is the right file.", self.source.origin(offset))

    def add(self, node: Node, height: int) -> None:
        if not self.open:
            self.roots.append(node)
            return
        top = self.open[-1]
        if height > top.height:
            top.height = height
        children = top.node.children
        if top.node.keys is None:
            children[len(children)] = node
        elif top.key is None:
            if not isinstance(node, Scalar):
                raise _syntax_error(self.source, "a key must be text", node.start)
            top.key = node
            top.node.keys.append(node)
        else:
            if top.key.text == "<<" and not top.key.style:
                self.merge(children, node)
            else:
                children[top.key.text] = node
            top.key = None

    def merge(self, children: dict[str | int, Node], node: Node) -> None:
        items = node.children.values() if isinstance(node, Collection) and node.keys is None else [node]
        for mapping in items:
            if isinstance(mapping, Scalar) or mapping.keys is None:
                raise _syntax_error(self.source, "<< can merge only mappings", mapping.start)
            for key, child in mapping.children.items():
                children.setdefault(key, child)


def _parse(source: Text) -> list[Node]:
    content = source.content
    if content.lstrip().startswith(("{", "[")):
        # JSON escapes an emoji as a surrogate pair, which YAML forbids. This substitute keeps the offsets.
        content = _SURROGATE.sub(r"\\ufffd", content)
    builder = _Builder(source)
    try:
        for event in yaml.parse(content, yaml.CBaseLoader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is reported past the end, so move the offset to the last line.
        offset = min(error.problem_mark.index if error.problem_mark else 0, len(content.rstrip()))
        context = ""
        if error.context and error.context_mark:
            context = f" ({error.context} from line {source.origin(error.context_mark.index).line})"
        raise _syntax_error(source, f"{error.problem}{context}", offset) from None
    except yaml.reader.ReaderError as error:
        offset = len(content.encode()[: error.position].decode(errors="ignore"))
        raise _syntax_error(source, str(error.reason), offset) from None
    return builder.roots


def _syntax_error(source: Text, problem: str, offset: int) -> InputError:
    content = source.content
    line = content[content.rfind("\n", 0, offset) + 1 :].partition("\n")[0]
    if "{{" in line or re.search(r"^ *\{[{%]", content, re.MULTILINE):
        return InputError("this is a template that is not rendered yet", RENDER_FIRST, source.origin(offset))
    remedy = "Correct the YAML at or just above that line."
    if line.lstrip(" ").startswith("\t"):
        remedy = "Indent with spaces: YAML forbids tabs there."
    elif re.search(r"^<<<<<<< ", content, re.MULTILINE):
        remedy = "Resolve the merge conflict in it."
    error = InputError(f"this is not valid YAML: {problem}", remedy, source.origin(offset))
    return explained(error, content, content.count("\n", 0, offset) + 1 if source.inside else None)


def yaml_documents(path: Path, text: str) -> list[Value]:
    """Parse the text and return its non-empty documents."""
    try:
        return list(filter(None, Text(path, text).documents))
    except InputError as error:
        remedy = "Render it first, and name the result." if error.remedy == RENDER_FIRST else error.remedy
        raise InputError(error.cause, remedy, error.origin) from None
