""".dockerignore rules, as Docker's moby/patternmatcher applies them while it walks a folder.

The Docker SDK's own matcher is no substitute: it ignores case, and misses files below `**/folder`.
"""

import os
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from builder.adapters.files import read_text
from builder.errors import InputError, Origin

_TOKEN = re.compile(r"\[:[a-z]+:\]|\*\*/?|\\.|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[\]\\]")
# Docker checks the brackets before the first inner star by a glob's rules, and the rest as a regex only.
_MEMBER = r"(?:\\.|[^\\\]-])"
_WELL_FORMED = re.compile(rf"\**+(?:\\.|[^\\*\[]|\[\^?+(?:{_MEMBER}(?:-{_MEMBER})?)+\])*(?:\*.*)?")
_TRANSLATIONS = {
    "*": "[^/]*",
    "?": "[^/]",
    "**": "(.*/)?",
    "**/": "(.*/)?",
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\t-\r ",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
} | {character: f"\\{character}" for character in ".+()|{}$"}


@dataclass(frozen=True)
class _Rule:
    pattern: str
    regex: re.Pattern[str]
    excludes: bool

    def may_match_inside(self, folder: str) -> bool:
        return bool(_WILDCARD.search(self.pattern)) or self.pattern.startswith(f"{folder}/")


class Ignored:
    def __init__(self, folder: Path, defaults: Iterable[str] = ()) -> None:
        """Load the default patterns, then the rules in the folder's .dockerignore."""
        self._rules = list(map(_rule, defaults))
        self._of_folders: dict[str, frozenset[int]] = {"": frozenset()}
        path = folder / ".dockerignore"
        for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
            if line.strip() and not line.startswith("#"):
                try:
                    self._rules.append(_rule(line.strip()))
                except re.error as error:
                    cause = f"{line.strip()!r} is not a pattern: {error.msg}"
                    remedy = r"Separate folders with /, and write a bracket in a name as \[ or \]."
                    raise InputError(cause, remedy, Origin(path, number)) from None

    def __contains__(self, path: str) -> bool:
        matched = self._matched(path)
        return bool(matched) and self._rules[max(matched)].excludes

    def _matched(self, path: str) -> frozenset[int]:
        """The rules that hold for a path: those of its folder, and each that changes the answer so far.

        A rule that changes nothing is not passed down. So `!src` brings back nothing from inside a
        `src` that was not itself excluded.
        """
        folder = path.rpartition("/")[0]
        if folder not in self._of_folders:
            self._of_folders[folder] = self._matched(folder)
        matched, excluded = set(self._of_folders[folder]), False
        for index, rule in enumerate(self._rules):
            if index in matched or (rule.excludes != excluded and rule.regex.fullmatch(path)):
                matched.add(index)
                excluded = rule.excludes
        return frozenset(matched)

    def walk(self, folder: Path, below: str = "") -> Iterator[str]:
        for entry in list(os.scandir(folder / below)):
            if kept := (path := below + entry.name) not in self:
                yield path
            if entry.is_dir(follow_symlinks=False) and (kept or self._worth_entering(entry.path, path)):
                yield from self.walk(folder, f"{path}/")

    def _worth_entering(self, on_disk: str, excluded: str) -> bool:
        exceptions = (rule for rule in self._rules if not rule.excludes)
        return any(rule.may_match_inside(excluded) for rule in exceptions) and os.access(on_disk, os.R_OK)


def _rule(line: str) -> _Rule:
    # Docker cleans a line twice: without its "!" when it reads the file, and then with it.
    mark = "!" if line.startswith("!") else ""
    if pattern := line.removeprefix(mark).strip():
        pattern = _cleaned(pattern).removeprefix("/") or "/"
    line = _cleaned((mark + pattern).strip())
    if not (pattern := line.removeprefix("!")):
        raise re.error("nothing follows the !")
    if not _WELL_FORMED.fullmatch(pattern):
        raise re.error("a bracket or a backslash is incomplete")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # About "[[" and "--".
        return _Rule(pattern, re.compile(_regex(pattern), re.ASCII), excludes=pattern == line)


def _cleaned(path: str) -> str:
    return posixpath.normpath(re.sub("/+", "/", path))


def _regex(pattern: str) -> str:
    # Docker compares these three forms as text.
    if not _WILDCARD.search(pattern):
        return re.escape(pattern)
    if pattern.startswith("**") and not _WILDCARD.search(end := pattern[2:]):
        return f"(?s:.*/)?{re.escape(end[1:])}" if end.startswith("/") else f"(?s:.*){re.escape(end)}"
    if pattern.endswith("**") and not _WILDCARD.search(start := pattern[:-2]):
        return f"{re.escape(start)}(?s:.*)"
    tokens = _TOKEN.findall(pattern)
    *parts, last = (_TRANSLATIONS.get(token, token) for token in tokens)
    return "".join(parts) + (".*" if tokens[-1] == "**" else last)
