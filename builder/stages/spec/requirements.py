"""pip requirements, in a spec or in a requirements file."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from builder.adapters.files import read_text
from builder.adapters.process import redact
from builder.errors import InputError, Origin, shown
from builder.model.definition import EnvRequest, Wanted

_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s+--hash[=\s]\s*\S+")
_INCLUDE = re.compile(r"(?:(?P<constraints>-c|--constraint[=\s])|-r|--requirement[=\s])\s*(?P<path>.+)")
_OPTION = re.compile(r"--[\w-]*|-.?")
# The lock is always hashed, and always prefers wheels.
_ALWAYS_ON = ("--require-hashes", "--prefer-binary")


def add_requirement(request: EnvRequest, wanted: Wanted) -> None:
    _parse(wanted)
    request.pip.append(wanted)


def add_constraint(request: EnvRequest, wanted: Wanted) -> None:
    if _parse(wanted).extras:
        remedy = "Remove them; a constraint only limits the version."
        raise InputError(f"the constraint {wanted.text} has extras", remedy, wanted.origin)
    request.constraints.append(wanted)


def _parse(wanted: Wanted) -> Requirement:
    text = redact(wanted.text)
    if re.search(r"://|^\s*[./]|\.whl\s*$", text):
        remedy = "Name a release on the index, or bring the code in with [[copy]]."
        raise InputError(f"cannot lock a URL or path: {text!r}", remedy, wanted.origin)
    try:
        return Requirement(wanted.text)
    except InvalidRequirement as error:
        cause = f"{text!r} is not a requirement: {str(error).splitlines()[0]}"
        raise InputError(cause, 'Write it as "name", "name==1.2" or "name>=1,<2".', wanted.origin) from None


def read_requirements_file(
    request: EnvRequest,
    path: Path,
    named_at: Origin,
    *,
    constraints: bool = False,
    chain: tuple[Path, ...] = (),
) -> None:
    if path.resolve() in chain:
        raise InputError(f"{shown(path)} includes itself", "Remove this line.", named_at)
    for number, line in _logical_lines(read_text(path, named_at)):
        wanted = Wanted(line, Origin(path, number))
        add_line(request, wanted, constraints=constraints, chain=(*chain, path.resolve()))


def add_line(
    request: EnvRequest, line: Wanted, *, constraints: bool = False, chain: tuple[Path, ...] = ()
) -> None:
    """One line of a requirements file, or one item of an environment.yml's pip list."""
    text = _HASH.sub("", _COMMENT.sub("", line.text)).strip()
    if not text or text in _ALWAYS_ON:
        return
    if "\0" in text:
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8.", line.origin)
    if include := _INCLUDE.fullmatch(text):
        path = line.origin.file.parent / include["path"].strip("\"'")
        limits = bool(include["constraints"])
        read_requirements_file(request, path, line.origin, constraints=limits, chain=chain)
    elif text.startswith("-"):
        raise InputError(
            f"cannot lock with pip's option {_OPTION.findall(text)[0]}",
            "Remove the line. IMAGEBUILD_PIP_MIRROR chooses the index, and [torch] a build of torch.",
            line.origin,
        )
    else:
        (add_constraint if constraints else add_requirement)(request, Wanted(text, line.origin))


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their continuations joined, each with the number of its first."""
    start, joined = 1, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        continues = line.endswith("\\") and not line.lstrip().startswith("#")
        joined += line[:-1] if continues else line
        if not continues:
            yield start, joined
            start, joined = number + 1, ""
