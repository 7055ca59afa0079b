"""Requirements that point to a URL, a file or a folder instead of a release on an index."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from packaging.utils import canonicalize_name

from builder.adapters.process import redact
from builder.errors import InputError, shown
from builder.model.definition import Located

PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")

_ARCHIVE = re.compile(r"(?P<name>.+?)-\d.*\.(whl|tar\.gz|tgz|tar\.bz2|zip)")
_NAMED = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*) *(?P<extras>\[[^\]]*\])? *@ *(?P<place>.+)")
_EXTRAS = re.compile(r"(?P<rest>.+?)(?P<extras>\[[^\]]*\])?")
_SCHEME = re.compile(r"([a-z][a-z0-9+]*)://|(file):")
_PATH = re.compile(r"[.~]|[^=<>]*([/\\]|\.(whl|tar\.gz|tgz|tar\.bz2|zip)(\[.*\])?$)")
_FETCHED = ("http", "https", "git+http", "git+https", "git+ssh", "git+file", "git+git")
_CONDA_BUILD = re.compile(r"@ *file:.*(_\d{10,}|/croot/.*)/work\b")


@dataclass(frozen=True)
class Location:
    name: str
    """Empty for a folder whose name was not given."""
    extras: str
    """The extras as written, including the brackets."""
    place: str | Path
    marker: str

    def requirement(self) -> str:
        address = self.place.as_uri() if isinstance(self.place, Path) else self.place
        return f"{self.name}{self.extras} @ {address}" + (f" ; {self.marker}" if self.marker else "")


def is_conda_build(text: str) -> bool:
    """Whether this is the build folder that `pip freeze` prints for a package installed by conda."""
    return bool(_CONDA_BUILD.search(text))


def parse_location(line: Located, bases: Sequence[Path], *, editable: bool = False) -> Location | None:
    """Parse a URL or path requirement, or return None. Relative paths are tried under each base."""
    # A URL may contain a semicolon, so after a URL the marker's semicolon needs a space beside it.
    text, *rest = re.split(r"; | ;" if "://" in line.text else ";", line.text, maxsplit=1)
    text, marker = text.strip(), "".join(rest).strip()
    named = _NAMED.fullmatch(text)
    name, extras, place = (named["name"], named["extras"] or "", named["place"]) if named else ("", "", text)
    scheme = found[1] or found[2] if (found := _SCHEME.match(place)) else None
    if not scheme and ("://" in text or not (named or editable or _PATH.match(text))):
        return None
    if not named and (found := _EXTRAS.fullmatch(place)):
        place, extras = found["rest"], found["extras"] or ""
    if scheme:
        place, _, fragment = place.partition("#")
        settings = dict(parse_qsl(fragment))
        if (egg := _EXTRAS.fullmatch(settings.pop("egg", ""))) and not name:
            name, extras = egg["rest"].partition("==")[0], egg["extras"] or extras
        if scheme != "file":
            address = f"{place}#{urlencode(settings, safe='/')}" if settings else place
            name = name or settings.get("subdirectory", "").split("/")[-1]
            return Location(_remote_name(line, scheme, place, name), extras, address, marker)
        place = unquote(re.sub(r"^file:(//(localhost)?)?", "", place))
    path = _find(place, bases)
    if not name and (archive := _ARCHIVE.fullmatch(path.name)):
        name = archive["name"]
    return Location(name, extras, path, marker)


def missing(line: Located, path: Path) -> InputError:
    if is_conda_build(line.text):
        name = canonicalize_name(line.text.partition("@")[0].strip())
        cause = f"pip freeze wrote the folder that conda built {name} in, instead of its version"
        remedy = f"Write {name}==VERSION. `pip list --format=freeze` prints every version."
        return InputError(cause, remedy, line.origin)
    if os.path.isdir(path):
        cause = f"{shown(path)} is no Python package: it has no pyproject.toml, setup.cfg or setup.py"
        return InputError(cause, "Correct the path, or bring the code in with [[copy]].", line.origin)
    remedy = "Correct the path; it is relative to the file that names it."
    return InputError(f"{shown(path)} does not exist", remedy, line.origin)


def is_address(text: str) -> bool:
    """Whether the text is a URL with a host and, if it has a port, a valid one."""
    try:
        parts = urlsplit(re.sub(r"\$\{\w+\}", "1", text))
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_project(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in PROJECT_FILES)


def _remote_name(line: Located, scheme: str, address: str, name: str) -> str:
    if scheme not in _FETCHED:
        remedy = "Use an https or git+https address, or a wheel."
        raise InputError(f"cannot lock a {scheme} address", remedy, line.origin)
    if scheme != "git+file" and not is_address(address):
        remedy = "Write it as https://host/path, or as git+ssh://git@host/path with no colon before the path."
        raise InputError(f"{redact(address)} is not a valid address", remedy, line.origin)
    path = unquote(address.partition("?")[0].partition("://")[2].partition("/")[2])
    if scheme.startswith("git+"):
        # Guess the package's name from the repository's. Locking fails if the guess is wrong.
        name = name or path.partition("@")[0].rstrip("/").rpartition("/")[2].removesuffix(".git")
    elif archive := _ARCHIVE.fullmatch(path.rpartition("/")[2]):
        name = name or archive["name"]
    if not name:
        cause = f"{redact(address)} does not say which package it holds"
        raise InputError(cause, f"Put the name first: NAME @ {redact(address)}", line.origin)
    return name


def _find(place: str, bases: Sequence[Path]) -> Path:
    relative = os.path.expanduser(place.replace("\\", "/"))
    candidates = [Path(os.path.abspath(base / relative)) for base in bases]
    return next((path for path in candidates if os.path.isfile(path) or is_project(path)), candidates[0])
