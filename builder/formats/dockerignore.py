""".dockerignore rules. The Docker SDK's matcher ignores case and misses files below `**/folder`."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from builder.adapters.files import read_text
from builder.errors import InputError, Origin

_TOKEN = re.compile(r"\*\*/|\*\*|\[\^?[^\]]+\]|\\.|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Ignored:
    def __init__(self, folder: Path, defaults: Iterable[str] = ()) -> None:
        """Load the default patterns, then the rules in the folder's .dockerignore."""
        self._rules = [(True, _regex(pattern)) for pattern in defaults]
        path = folder / ".dockerignore"
        for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
            if (line := line.strip()) and not line.startswith("#"):
                try:
                    self._rules.append((not line.startswith("!"), _regex(line.removeprefix("!"))))
                except re.error as error:
                    cause = f"{line!r} is not a pattern: {error.msg}"
                    remedy = "Correct it, or escape the bracket."
                    raise InputError(cause, remedy, Origin(path, number)) from None

    def __contains__(self, path: str) -> bool:
        """The last rule that matches the path, or a folder above it, decides."""
        return next((ignores for ignores, regex in reversed(self._rules) if regex.fullmatch(path)), False)

    def walk(self, folder: Path, below: str = "") -> Iterator[str]:
        for entry in list(os.scandir(folder / below)):
            if kept := (path := below + entry.name) not in self:
                yield path
            if entry.is_dir(follow_symlinks=False) and (kept or not all(r for r, _ in self._rules)):
                yield from self.walk(folder, f"{path}/")


def _regex(pattern: str) -> re.Pattern[str]:
    tokens = _TOKEN.findall(posixpath.normpath(pattern.strip()).lstrip("/"))
    parts = [_WILDCARDS.get(t) or (t if t[0] == "[" and len(t) > 2 else re.escape(t[-1])) for t in tokens]
    return re.compile("".join(parts) + "(?:/.*)?", re.DOTALL)
