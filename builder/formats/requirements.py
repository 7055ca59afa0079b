"""Read pip requirements into an env's request, following includes and local packages."""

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
    "--find-links": "add it to pip in [sources], with flat = true",
    "--trusted-host": "for a private CA, set SSL_CERT_FILE",
    "--pre": "list the packages that may be pre-releases in pre, in the spec",
    "--no-binary": "to build a package from source, give it a table [sdists.NAME]",
    "--only-binary": "an sdist is taken only where there is no wheel",
}


class LimitError(InputError):
    """A size or nesting limit was exceeded. This stops even an importer, which skips other errors."""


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
        self._no_deps = False

    def refuse(self, line: Located, error: InputError) -> None:
        raise error

    def ignore(self, line: Located, reason: str) -> None:
        log.warning("%s: %s", line.origin, reason)

    def skip(self, line: Located) -> None:
        """Handle a line that is meant for another operating system."""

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
        """Add a line of a requirements file, or an item of a pip list."""
        self.check_count(line.origin)
        try:
            self._add_line(line, split_line(line), constraints)
        except LimitError:
            raise
        except InputError as error:
            self.refuse(line, error)

    def add_without_dependencies(self, line: Located) -> None:
        """Add a line of `no-deps`. These come first, before a folder's dependencies can be added."""
        self._no_deps = True
        try:
            self.add_line(line)
        finally:
            self._no_deps = False

    def add_override(self, line: Located) -> None:
        """Add a line of `overrides`, which is read as one of `pip` is."""
        reader = PipReader(EnvRequest(), self._root)
        reader.add_line(line)
        if reader.request.folders:
            raise InputError(
                "a folder cannot be an override",
                "Name it in pip, where it replaces its release.",
                line.origin,
            )
        self.request.overrides += reader.request.pip
        self.request.constraints += reader.request.constraints
        self.request.indexes += reader.request.indexes
        self.request.files += reader.request.files

    def check_count(self, origin: Origin) -> None:
        request = self.request
        if len(request.pip) + len(request.constraints) + len(request.conda) >= MAX_REQUIREMENTS:
            cause = f"there are more than {MAX_REQUIREMENTS:,} requirements"
            raise LimitError(cause, "Check that it is the right file, or split the image.", origin)

    def finish(self) -> None:
        """Resolve duplicates: a local folder replaces its release, and the user's URL beats a folder's."""
        pip = self.request.pip
        while local := [entry for entry in pip if name_of(entry) in self._folders]:
            pip[:] = [entry for entry in pip if name_of(entry) not in self._folders]
            for entry in local:
                asked = parse_requirement(entry)
                self._expand(self._folders[name_of(entry)], asked.extras, str(asked.marker or ""), entry)
        with_url = {name_of(entry) for entry in pip if entry not in self.inherited and "@" in entry.text}
        pip[:] = [e for e in pip if not (e in self.inherited and "@" in e.text and name_of(e) in with_url)]
        for index, package in enumerate(self.request.folders):
            requests = sorted(
                (extra, marker) for name, extra, marker in self._expanded if name == package.name
            )
            computed_at = self._folders[package.name].computed_at
            self.request.folders[index] = replace(package, requests=tuple(requests), computed_at=computed_at)

    def _add_line(self, line: Located, parts: Line, constraints: bool) -> None:
        editable = next((value for name, value in parts.options if name == "--editable"), "")
        if text := editable or parts.requirement:
            entry = Located(text, line.origin, _hashes(parts, line.origin))
            self._add(entry, constraint=constraints, editable=bool(editable))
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
            is_http = value.startswith(("http://", "https://")) and is_address(value)
            if not is_http and not value.startswith("${"):
                cause = f"{name} needs an http or https address"
                raise InputError(cause, "For a local wheel, write its path as the requirement.", origin)
            self.request.indexes.append(Located(value, origin))
        elif name == "--no-index":
            remedy = "Remove it. Write local wheels by their paths, and private indexes in [sources]."
            raise InputError("cannot lock with --no-index: Ray comes from an index", remedy, origin)
        else:
            self.ignore(option, "; ".join(filter(None, [f"{name} is not used", _INSTEAD.get(name)])))

    def _add(self, entry: Located, *, constraint: bool = False, editable: bool = False) -> None:
        # pip resolves paths from the working directory, which is usually the project's root.
        location = parse_location(entry, [entry.origin.file.parent, self._root], editable=editable)
        if location and constraint:
            cause = f"the constraint {redact(entry.text)} is a place, not a version"
            raise InputError(cause, "Make it a requirement.", entry.origin)
        if location and isinstance(location.place, Path):
            if not can_hold(location.marker, entry.origin):
                return self.skip(entry)
            if is_project(location.place):
                return self._add_folder(location, location.place, entry)
            if not os.path.isfile(location.place):
                raise missing(entry, location.place)
            if not location.name:
                cause = f"{shown(location.place)} is not named like a wheel or an sdist"
                raise InputError(cause, "For a requirements file, put -r before it.", entry.origin)
            self.request.files.append(location.place)
        entry = replace(entry, text=location.requirement()) if location else entry
        requirement = parse_requirement(entry)
        can_hold(str(requirement.marker or ""), entry.origin)
        if constraint and requirement.extras:
            remedy = "Remove them; a constraint only limits the version."
            raise InputError(f"the constraint {entry.text} has extras", remedy, entry.origin)
        (self.request.constraints if constraint else self.request.pip).append(entry)
        if self._no_deps and not constraint:
            if (name := name_of(entry)) == "ray":
                remedy = "Name it in [ray]. To drop one of its requirements, use exclude."
                raise InputError("Ray cannot run without its requirements", remedy, entry.origin)
            self.request.no_deps.add(f"{name}; {requirement.marker}" if requirement.marker else name)
        if self._depth:
            self.inherited.add(entry)

    def _add_folder(self, location: Location, path: Path, entry: Located) -> None:
        known = next((folder for folder in self._folders.values() if folder.path == path), None)
        folder = known or read_folder(path, entry.origin, self._workspaces)
        if not known:
            package = folder.package(entry.origin)
            if package.name in self._folders:
                cause = f"{shown(path)} and {shown(self._folders[package.name].path)} are both {package.name}"
                raise InputError(cause, "Remove one of them.", entry.origin)
            if self._no_deps:
                self.request.no_deps.add(package.name)
                folder.dependencies = {extra: [] for extra in ["", *folder.dependencies]}
                folder.computed_at = None
            self._folders[package.name] = folder
            self.request.folders.append(package)
            self.request.files += folder.files
        extras = {extra.strip() for extra in location.extras.strip("[]").split(",")} - {""}
        self._expand(folder, extras, location.marker, entry)
        if not self._depth:
            self.named_folders.append(location)

    def _expand(self, folder: Folder, extras: set[str], marker: str, entry: Located) -> None:
        if self._depth > MAX_NESTING:
            cause = f"local packages depend on each other more than {MAX_NESTING} deep"
            raise LimitError(cause, "Name the inner ones in the spec.", entry.origin)
        for extra in ["", *sorted(map(canonicalize_name, extras))]:
            if extra not in folder.dependencies:
                folder.computed_at = folder.computed_at or folder.extras_computed_at
            if extra not in folder.dependencies and not folder.computed_at:
                remedy = nearest(extra, folder.dependencies.keys() - {""})
                raise InputError(f"{folder.name} has no extra {extra}", remedy, entry.origin)
            if {(folder.name, extra, ""), (folder.name, extra, marker)} & self._expanded:
                continue
            self._expanded.add((folder.name, extra, marker))
            self._depth += 1
            try:
                for dependency in folder.dependencies.get(extra, ()):
                    self.check_count(dependency.origin)
                    self._add(with_marker(marker, dependency))
            finally:
                self._depth -= 1


def name_of(entry: Located) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", entry.text)[0])


def _hashes(line: Line, origin: Origin) -> tuple[str, ...]:
    given = [value.lower() for name, value in line.options if name == "--hash"]
    if not all(re.fullmatch(r"sha(256:[0-9a-f]{64}|384:[0-9a-f]{96}|512:[0-9a-f]{128})", h) for h in given):
        raise InputError("a --hash is damaged", "Write it as --hash=sha256: and 64 hex digits.", origin)
    digests = tuple(value.removeprefix("sha256:") for value in given if value.startswith("sha256:"))
    if given and not digests:
        raise InputError("only sha256 hashes can be checked", "Add one; `pip hash FILE` prints it.", origin)
    return digests


def with_marker(marker: str, entry: Located) -> Located:
    """Add a folder's marker to one of its dependencies, so that both apply on the same platforms."""
    text, _, own = (part.strip() for part in entry.text.partition(";"))
    if not marker or own == marker:
        return entry
    return replace(entry, text=f"{text} ; ({own}) and ({marker})" if own else f"{text} ; {marker}")


def applies_on_linux(entry: Located) -> bool:
    return can_hold(str(parse_requirement(entry).marker or ""), entry.origin)


def can_hold(marker: str, origin: Origin) -> bool:
    """Whether the marker is true for any supported platform and Python. Raises if it is invalid."""
    if not marker:
        return True
    images = (platform.markers(f"3.{minor}.9") for platform, minor in product(Platform, range(9, 16)))
    try:
        parsed = Marker(marker)
        return any(parsed.evaluate(image) for image in images)
    except (ValueError, KeyError, RecursionError, UndefinedComparison, UndefinedEnvironmentName):
        remedy = 'Write a marker like this: python_version >= "3.10"'
        raise InputError(f"cannot evaluate the marker {marker[:200]}", remedy, origin) from None
