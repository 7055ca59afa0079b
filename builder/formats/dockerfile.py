"""The syntax of a Dockerfile."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from builder.errors import Origin
from builder.model.definition import Located


@dataclass(frozen=True)
class Instruction:
    keyword: str
    arguments: str
    """The text after the keyword. Line breaks are kept, so each command of a RUN has its own line."""
    line: Located


def read_instructions(text: str, path: Path) -> Iterator[Instruction]:
    lines = enumerate(text.split("\n"), 1)
    for number, first in lines:
        if not first.strip() or first.lstrip().startswith("#"):
            continue
        parts = [first.strip()]
        while parts[-1].endswith("\\") and (following := next(lines, None)):
            part = following[1].rstrip()
            parts.append("\\" if not part or part.lstrip().startswith("#") else part)
        if heredoc := re.search(r"<<-?['\"]?(\w+)", parts[-1]):
            while parts[-1].strip() != heredoc[1] and (following := next(lines, None)):
                parts.append(following[1])
        whole = "\n".join(parts)
        keyword, *arguments = whole.split(None, 1)
        yield Instruction(keyword.upper(), "".join(arguments), Located(whole, Origin(path, number)))


def exec_form(text: str) -> list[str]:
    try:
        words = json.loads(text.replace("\\\n", ""))
    except (ValueError, RecursionError):
        return []
    return list(map(str, words)) if isinstance(words, list) else []
