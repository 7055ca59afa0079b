"""The syntax of pip's requirements files. pip's own parser is private, so a test compares the two."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from getopt import GetoptError, gnu_getopt

from packaging.requirements import InvalidRequirement, Requirement

from builder.adapters.process import redact
from builder.errors import InputError, nearest
from builder.model.definition import Located

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url"}
_SHORT |= {"-f": "--find-links", "-C": "--config-settings"}
_WITH_VALUE = (
    *_SHORT.values(),
    *("--extra-index-url", "--trusted-host", "--hash", "--no-binary", "--only-binary", "--use-feature"),
    *("--global-option", "--install-option", "--all-releases", "--only-final"),
)
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_IN_THE_SPEC = {
    "no-deps": "List the package in no-deps, in the spec.",
    "no-build-isolation": "Give the package a table [sdists.NAME] in the spec, with isolated = false.",
}
_COMMENT = re.compile(r"(^|\s)#.*")
_INVISIBLE = re.compile("[\ufeff\u200b]")


@dataclass(frozen=True)
class Line:
    requirement: str
    """Empty if the line has only options."""
    options: list[tuple[str, str]]
    """The long name and the value of each option."""


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join continued lines, and yield each result with the number of its first line."""
    start, parts = 1, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        is_comment = line.lstrip().startswith("#")
        if line.rstrip().endswith("\\") and not is_comment:
            parts.append(line.rstrip()[:-1])
            continue
        yield start, "".join(parts if is_comment else [*parts, line])
        start, parts = number + 1, []


def split_line(line: Located) -> Line:
    if "\0" in line.text:
        raise InputError("this requirement holds a NUL", "Remove that character.", line.origin)
    # Pasted text may contain no-break spaces, and concatenated files may contain BOMs.
    text = " ".join(_COMMENT.sub("", _INVISIBLE.sub("", line.text)).split())
    start = found.start() if (found := re.search(r"(^| )-", text)) else len(text)
    known = [f"{name[2:]}=" for name in _WITH_VALUE] + [name[2:] for name in _FLAGS]
    try:
        # A backslash in an option is a path written on Windows.
        words = shlex.split(text[start:].replace("\\", "/"))
        options, rest = gnu_getopt(words, "".join(f"{name[1]}:" for name in _SHORT), known)
    except GetoptError as error:
        remedy = _IN_THE_SPEC.get(error.opt) or nearest(f"--{error.opt}", (*_WITH_VALUE, *_FLAGS))
        raise InputError(f"in a requirements file, {error.msg}", remedy, line.origin) from None
    except ValueError:
        raise InputError("a quote is not closed", "Close it, or remove it.", line.origin) from None
    if rest:
        remedy = "Write one requirement on each line, and put a path with spaces in quotes."
        raise InputError(f"{redact(rest[0])!r} belongs to no option", remedy, line.origin)
    return Line(text[:start], [(_SHORT.get(name, name), value) for name, value in options])


def parse_requirement(line: Located) -> Requirement:
    try:
        return Requirement(line.text)
    except (InvalidRequirement, RecursionError) as error:
        text = redact(line.text)[:200]
        cause = f"{text!r} is not a requirement: {str(error).splitlines()[0]}"
        raise InputError(cause, _remedy(text), line.origin) from None


def _remedy(text: str) -> str:
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "Resolve the merge conflict."
    if "${" in text:
        return "Write the value out. A variable may stand only in an address."
    if found := re.fullmatch(r"([\w.-]+)[= ](\d[\w.]*)(=\S+)?", text):
        return f'For pip, write "{found[1]}=={found[2]}". One = is conda\'s way, for `conda` in the spec.'
    return 'Write it as "name", "name==1.2" or "name>=1,<2".'
