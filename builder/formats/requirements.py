"""What pip requirements mean for an env, wherever they were written."""

import os
import re
from dataclasses import replace
from itertools import product
from pathlib import Path

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from builder.adapters.files import read_text
from builder.adapters.process import redact
from builder.errors import InputError, Origin, nearest, shown
from builder.formats.pip_locations import Location, is_address, is_project, missing, parse_location
from builder.formats.pip_syntax import Line, logical_lines, parse_requirement, split_line
from builder.formats.pyproject import Workspaces
from builder.formats.python_project import Folder, read_folder
from builder.model.definition import MAX_NESTING, MAX_REQUIREMENTS, EnvRequest, Located
from builder.model.platform import Platform
from builder.progress import log

# The lock is always hashed, and always prefers wheels.
_ALWAYS_ON = ("--require-hashes", "--prefer-binary", "--hash")
_INSTEAD = {
    "--find-links": "if a package is only there, write it as NAME @ ADDRESS",
    "--trusted-host": "for a private CA, set SSL_CERT_FILE",
    "--pre": "to allow a pre-release, name one, as in jax>=0.5.0rc1",
    "--no-binary": "a wheel is taken wherever there is one",
    "--only-binary": "an sdist is taken only where there is no wheel",
}


class LimitError(InputError):
    """Past a limit nothing more is read, even by an importer that would skip the line."""


class PipReader:
    """Fills one env's request. The importers override `refuse`, `ignore` and `skip`, to list such lines."""

    def __init__(self, request: EnvRequest, root: Path) -> None:
        self.request = request
        self.inherited: set[Located] = set()
        """The requirements that come from a local folder."""
        self.named_folders: list[Location] = []
        self._root = root
        self._reading: list[Path] = []
        self._read: set[tuple[Path, bool]] = set()
        self._folders: dict[str, Folder] = {}
        self._expanded: set[tuple[str, str, str]] = set()
        self._workspaces = Workspaces()
        self._depth = 0

    def refuse(self, line: Located, error: InputError) -> None:
        raise error

    def ignore(self, line: Located, reason: str) -> None:
        log.warning("%s: %s", line.origin, reason)

    def skip(self, line: Located) -> None:
        """A line that says it is for another operating system."""

    def read_file(self, path: Path, named_at: Origin | None, *, constraints: bool = False) -> None:
        real = Path(os.path.realpath(path))
        if real in self._reading:
            cycle = " → ".join(map(shown, [*self._reading[self._reading.index(real) :], real]))
            cause = f"{shown(path)} includes itself, in a cycle: {cycle}"
            raise LimitError(cause, "Remove this line.", named_at)
        if len(self._reading) > MAX_NESTING:
            cause = f"-r and -c are nested more than {MAX_NESTING} files deep"
            raise LimitError(cause, "Name the inner files in the spec.", named_at)
        text = read_text(path, named_at)
        self.request.files.append(path)
        if (real, constraints) in self._read:
            return
        self._read.add((real, constraints))
        if not text:
            log.warning("%s is empty", shown(path))
        self._reading.append(real)
        for number, line in logical_lines(text):
            if line.strip():
                self.add_line(Located(line, Origin(path, number)), constraints=constraints)
        self._reading.pop()

    def add_line(self, line: Located, *, constraints: bool = False) -> None:
        """A line of a requirements file, or an item of a pip list."""
        self.check_count(line.origin)
        try:
            self._add_line(line, split_line(line), constraints)
        except LimitError:
            raise
        except InputError as error:
            self.refuse(line, error)

    def check_count(self, origin: Origin) -> None:
        request = self.request
        if len(request.pip) + len(request.constraints) + len(request.conda) >= MAX_REQUIREMENTS:
            cause = f"there are more than {MAX_REQUIREMENTS:,} requirements"
            raise LimitError(cause, "Check that it is the right file, or split the image.", origin)

    def finish(self) -> None:
        """Settle what is named twice: a folder stands in for its release, and the user's address wins."""
        pip = self.request.pip
        while local := [wanted for wanted in pip if name_of(wanted) in self._folders]:
            pip[:] = [wanted for wanted in pip if name_of(wanted) not in self._folders]
            for wanted in local:
                asked = parse_requirement(wanted)
                self._expand(self._folders[name_of(wanted)], asked.extras, str(asked.marker or ""), wanted)
        placed = {name_of(wanted) for wanted in pip if wanted not in self.inherited and "@" in wanted.text}
        pip[:] = [w for w in pip if not (w in self.inherited and "@" in w.text and name_of(w) in placed)]

    def _add_line(self, line: Located, parts: Line, constraints: bool) -> None:
        editable = next((value for name, value in parts.options if name == "--editable"), "")
        if text := editable or parts.requirement:
            wanted = Located(text, line.origin, _hashes(parts, line.origin))
            self._add(wanted, constraint=constraints, editable=bool(editable))
        for name, value in parts.options:
            if name not in (*_ALWAYS_ON, "--editable"):
                self._add_option(Located(f"{name} {value}".strip(), line.origin), name, value)

    def _add_option(self, option: Located, name: str, value: str) -> None:
        origin = option.origin
        if name in ("--requirement", "--constraint"):
            if "://" in value:
                remedy = "Download the file, commit it, and name it by its path."
                raise InputError(f"{redact(value)} could change without the lock noticing", remedy, origin)
            self.read_file(origin.file.parent / value, origin, constraints=name == "--constraint")
        elif name in ("--index-url", "--extra-index-url"):
            if not (
                value.startswith("${") or (value.startswith(("http://", "https://")) and is_address(value))
            ):
                cause = f"{name} needs an http or https address"
                raise InputError(cause, "For a local wheel, write its path as the requirement.", origin)
            self.request.indexes.append(Located(value, origin))
        elif name == "--no-index":
            remedy = "Remove it. Write local wheels by their paths, and private indexes in [sources]."
            raise InputError("cannot lock with --no-index: Ray comes from an index", remedy, origin)
        else:
            self.ignore(option, "; ".join(filter(None, [f"{name} is not used", _INSTEAD.get(name)])))

    def _add(self, wanted: Located, *, constraint: bool = False, editable: bool = False) -> None:
        # pip starts from the working directory, which is most often the project's.
        location = parse_location(wanted, [wanted.origin.file.parent, self._root], editable=editable)
        if location and constraint:
            cause = f"the constraint {redact(wanted.text)} is a place, not a version"
            raise InputError(cause, "Make it a requirement.", wanted.origin)
        if location and isinstance(location.place, Path):
            if not can_hold(location.marker, wanted.origin):
                return self.skip(wanted)
            if is_project(location.place):
                return self._add_folder(location, location.place, wanted)
            if not os.path.isfile(location.place):
                raise missing(wanted, location.place)
            if not location.name:
                cause = f"{shown(location.place)} is not named like a wheel or an sdist"
                raise InputError(cause, "For a requirements file, put -r before it.", wanted.origin)
            self.request.files.append(location.place)
        wanted = replace(wanted, text=location.requirement()) if location else wanted
        requirement = parse_requirement(wanted)
        can_hold(str(requirement.marker or ""), wanted.origin)
        if constraint and requirement.extras:
            remedy = "Remove them; a constraint only limits the version."
            raise InputError(f"the constraint {wanted.text} has extras", remedy, wanted.origin)
        (self.request.constraints if constraint else self.request.pip).append(wanted)
        if self._depth:
            self.inherited.add(wanted)

    def _add_folder(self, location: Location, path: Path, wanted: Located) -> None:
        known = next((folder for folder in self._folders.values() if folder.path == path), None)
        folder = known or read_folder(path, wanted.origin, self._workspaces)
        if not known:
            package = folder.package(wanted.origin)
            if package.name in self._folders:
                cause = f"{shown(path)} and {shown(self._folders[package.name].path)} are both {package.name}"
                raise InputError(cause, "Remove one of them.", wanted.origin)
            self._folders[package.name] = folder
            self.request.folders.append(package)
            self.request.files += folder.files
        extras = {extra.strip() for extra in location.extras.strip("[]").split(",")} - {""}
        self._expand(folder, extras, location.marker, wanted)
        if not self._depth:
            self.named_folders.append(location)

    def _expand(self, folder: Folder, extras: set[str], marker: str, wanted: Located) -> None:
        if self._depth > MAX_NESTING:
            cause = f"local packages depend on each other more than {MAX_NESTING} deep"
            raise LimitError(cause, "Name the inner ones in the spec.", wanted.origin)
        for extra in ["", *sorted(map(canonicalize_name, extras))]:
            if extra not in folder.dependencies:
                remedy = nearest(extra, folder.dependencies.keys() - {""})
                raise InputError(f"{folder.name} has no extra {extra}", remedy, wanted.origin)
            if {(folder.name, extra, ""), (folder.name, extra, marker)} & self._expanded:
                continue
            self._expanded.add((folder.name, extra, marker))
            self._depth += 1
            try:
                for dependency in folder.dependencies[extra]:
                    self.check_count(dependency.origin)
                    self._add(_under(marker, dependency))
            finally:
                self._depth -= 1


def name_of(wanted: Located) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", wanted.text)[0])


def _hashes(line: Line, origin: Origin) -> tuple[str, ...]:
    given = [value.lower() for name, value in line.options if name == "--hash"]
    if not all(re.fullmatch(r"sha(256:[0-9a-f]{64}|384:[0-9a-f]{96}|512:[0-9a-f]{128})", h) for h in given):
        raise InputError("a --hash is damaged", "Write it as --hash=sha256: and 64 hex digits.", origin)
    digests = tuple(value.removeprefix("sha256:") for value in given if value.startswith("sha256:"))
    if given and not digests:
        raise InputError("only sha256 hashes can be checked", "Add one; `pip hash FILE` prints it.", origin)
    return digests


def _under(marker: str, wanted: Located) -> Located:
    """A folder's dependency counts only where the folder does."""
    text, _, own = (part.strip() for part in wanted.text.partition(";"))
    if not marker or own == marker:
        return wanted
    return replace(wanted, text=f"{text} ; ({own}) and ({marker})" if own else f"{text} ; {marker}")


def applies_on_linux(wanted: Located) -> bool:
    return can_hold(str(parse_requirement(wanted).marker or ""), wanted.origin)


def can_hold(marker: str, origin: Origin) -> bool:
    """Whether it is true in some image. Refuses one that cannot be evaluated."""
    if not marker:
        return True
    images = (platform.markers(f"3.{minor}.9") for platform, minor in product(Platform, range(9, 16)))
    try:
        parsed = Marker(marker)
        return any(parsed.evaluate(image) for image in images)
    except (ValueError, KeyError, RecursionError, UndefinedComparison, UndefinedEnvironmentName):
        remedy = 'Write a marker like this: python_version >= "3.10"'
        raise InputError(f"cannot evaluate the marker {marker[:200]}", remedy, origin) from None
