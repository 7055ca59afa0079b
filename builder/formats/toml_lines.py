"""The line of each key and array item of a valid TOML text; no TOML library keeps them."""

import re
import tomllib
from collections import Counter, deque

from builder.model.definition import KeyPath

_TOKEN = re.compile(
    r"""
      (?P<blank>\s+|\#[^\n]*)
    | \"\"\"(?:\\.|[^\\])*?\"{3,5} | '''.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
    | [\[\]{}=,]
    | \d{4}-\d\d-\d\d\ \d\d:[^\s,\]}\#]+
    | [^\s\[\]{}=,"'\#]+
    """,
    re.VERBOSE | re.DOTALL,
)


def toml_lines(text: str) -> dict[KeyPath, int]:
    return _Scanner(text).document()


class _Scanner:
    def __init__(self, text: str) -> None:
        self.lines: dict[KeyPath, int] = {}
        self.tokens: deque[tuple[str, int]] = deque()
        line = 1
        for match in _TOKEN.finditer(text):
            if not match["blank"]:
                self.tokens.append((match[0], line))
            line += match[0].count("\n")

    def document(self) -> dict[KeyPath, int]:
        table: KeyPath = ()
        lengths: Counter[KeyPath] = Counter()
        while self.tokens:
            line = self.tokens[0][1]
            if not self.take("["):
                self.pair(table)
                continue
            is_array = self.take("[")
            names, table = self.key(until="]"), ()
            for depth, name in enumerate(names, 1):
                table += (name,)
                if is_array and depth == len(names):
                    lengths[table] += 1
                if lengths[table]:
                    table += (lengths[table] - 1,)
            self.take("]")
            self.note(table, line)
        return self.lines

    def pair(self, table: KeyPath) -> None:
        self.value(table + self.key(until="="))

    def value(self, path: KeyPath) -> None:
        token, line = self.tokens.popleft()
        self.note(path, line)
        index = 0
        while token in ("[", "{") and not self.take("]" if token == "[" else "}"):
            if token == "[":
                self.value((*path, index))
            else:
                self.pair(path)
            index += 1
            self.take(",")

    def key(self, until: str) -> KeyPath:
        written = ""
        while not self.take(until):
            written += self.tokens.popleft()[0]
        if re.fullmatch(r"[\w-]+", written):
            return (written,)
        names: KeyPath = ()
        nested = tomllib.loads(f"{written} = 0")
        while nested:
            name, nested = nested.popitem()
            names += (name,)
        return names

    def take(self, token: str) -> bool:
        found = bool(self.tokens) and self.tokens[0][0] == token
        if found:
            self.tokens.popleft()
        return found

    def note(self, path: KeyPath, line: int) -> None:
        for length in range(1, len(path) + 1):
            self.lines.setdefault(path[:length], line)
