"""Logins for package sources. Each belongs to one host, and is looked up anew after a redirect."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from threading import Lock
from urllib.parse import quote, unquote, urlsplit

import requests

from builder.errors import InputError, Origin
from builder.model.sources import without_login
from builder.progress import log

_from_keyring: dict[str, "SourceLogin | None"] = {}
_keyring_lock = Lock()
_expansions: dict[str, str] = {}


@dataclass(frozen=True)
class SourceLogin:
    user: str = field(repr=False)
    password: str | None = field(repr=False)
    place: str
    """Where the login was found, for error messages."""

    def sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self.header
        return request

    @property
    def header(self) -> str:
        return basic_header(self.user, self.password or "")


def basic_header(user: str, password: str) -> str:
    """Build a Basic auth header in UTF-8. requests and urllib3 would use Latin-1."""
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def variable_for(url: str) -> str:
    """Name the host's login variable. A dot becomes _ and a hyphen __, so that similar hosts differ."""
    host = (urlsplit(url).hostname or "").upper()
    return "IMAGEBUILD_LOGIN_" + re.sub(r"[^A-Z0-9.]", "__", host).replace(".", "_")


def login_for(url: str) -> SourceLogin | None:
    """Find a login in the URL, the environment or .netrc, or one that `ask_keyring` found earlier."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.password is not None:
        return SourceLogin(unquote(parts.username or ""), unquote(parts.password), "its address")
    if login := _from_keyring.get(_service(url)):
        return login
    if parts.username:
        return SourceLogin(unquote(parts.username), None, "its address")
    if value := os.environ.get(variable := variable_for(url)):
        user, colon, password = value.partition(":")
        return SourceLogin(user, password if colon else None, variable)
    found = requests.utils.get_netrc_auth(url)
    return SourceLogin(*found, ".netrc") if found else None


def ask_keyring(url: str) -> SourceLogin | None:
    """Look up a login in keyring. Call this only after a 401, because keyring is slow and may prompt."""
    known, service = login_for(url), _service(url)
    with _keyring_lock:
        if service not in _from_keyring:
            _from_keyring[service] = _look_in_keyring(url, known.user if known else None)
        return _from_keyring[service]


def with_login(url: str) -> str:
    """Put the login into the URL, for a program that accepts it in no other way."""
    if not (login := login_for(url)):
        return url
    secret = ":".join(quote(part, safe="") for part in (login.user, login.password) if part is not None)
    return without_login(url).replace("://", f"://{secret}@", 1)


def expanded(address: str, origin: Origin) -> str:
    """Replace each `${NAME}` from the environment, as pip does in a requirements file."""

    def value(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise InputError(f"this address needs the variable {found[1]}", "Set it.", origin)
        _expansions[found[0]] = os.environ[found[1]]
        return _expansions[found[0]]

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, address)


def unexpanded(address: str) -> str:
    """Undo `expanded` for a message, because some indexes have a token in their path."""
    for variable, value in list(_expansions.items()):
        address = address.replace(value, variable)
    return address


def _service(url: str) -> str:
    parts = urlsplit(without_login(url))
    return f"{parts.scheme}://{parts.netloc}"


def _look_in_keyring(url: str, user: str | None) -> SourceLogin | None:
    import keyring

    # Cloud back ends read the whole address; a stored password is under the host.
    for service in (without_login(url), urlsplit(without_login(url)).netloc):
        try:
            if found := keyring.get_credential(service, user):
                return SourceLogin(found.username, found.password, "keyring")
        except Exception as error:  # A back end is another project's code, and may raise anything.
            log.debug("keyring failed with %s", type(error).__name__)
    return None
