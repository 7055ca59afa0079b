"""A TOML file whose values know their lines."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from builder.adapters.files import read_text
from builder.errors import InputError, Origin
from builder.formats.pasted_text import explained
from builder.formats.toml_lines import toml_lines
from builder.model.definition import KeyPath, Located

T = TypeVar("T")

_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "a table", bool: "true or false"}


@dataclass(frozen=True)
class Toml:
    """A TOML value and its location. Looking up a missing key gives an empty value, not an error."""

    value: Any
    keys: KeyPath
    path: Path
    lines: dict[KeyPath, int]

    def __getitem__(self, key: str | int) -> "Toml":
        if isinstance(key, int):
            child = self.value[key]
        else:
            child = self.value.get(key) if isinstance(self.value, dict) else None
        return Toml(child, (*self.keys, key), self.path, self.lines)

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def origin(self) -> Origin:
        return Origin(self.path, self.lines.get(self.keys))

    @property
    def text(self) -> str:
        return self._as(str)

    @property
    def located(self) -> Located:
        return Located(self.text, self.origin)

    def items(self) -> list["Toml"]:
        return [self[index] for index in range(len(self._as(list)))]

    def one_or_many(self) -> list["Toml"]:
        return self.items() if self.value is None or isinstance(self.value, list) else [self]

    def table(self) -> dict[str, "Toml"]:
        return {key: self[key] for key in self._as(dict)}

    def _as(self, kind: type[T]) -> T:
        if self.value is None:
            return kind()
        if not isinstance(self.value, kind):
            name = ".".join(key for key in self.keys if isinstance(key, str))
            raise InputError(f"{name} must be {_KINDS[kind]}", "Correct it.", self.origin)
        return self.value


def read_toml(path: Path, named_at: Origin | None) -> Toml:
    text = read_text(path, named_at)
    try:
        return Toml(tomllib.loads(text), (), path, toml_lines(text))
    except tomllib.TOMLDecodeError as error:
        reason, _, place = str(error).rpartition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        remedy = 'Correct the syntax. Text and versions go in straight quotes, such as "2.44.1".'
        raise explained(InputError(f"broken TOML: {reason}", remedy, Origin(path, line)), text) from None
    except (RecursionError, ValueError):
        cause = "the TOML is nested too deeply, or has an endless number"
        raise InputError(cause, "Check that it is the right file.", Origin(path)) from None
