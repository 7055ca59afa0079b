"""Registry authentication, with Basic credentials or a Bearer token."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

import requests

from builder.adapters import http
from builder.adapters.credentials import basic_header
from builder.errors import SurroundingsError
from builder.model.reference import Reference


@dataclass(frozen=True)
class RegistryLogin:
    user: str | None
    """None if the secret is a refresh token."""
    secret: str = field(repr=False)


def find_login(registry: str) -> RegistryLogin | None:
    """The login that `docker login` left in Docker's config file or with a credential helper."""
    # Import the Docker SDK late, because it is slow and many registries need no login.
    from docker.auth import load_config
    from docker.credentials import StoreError
    from docker.errors import DockerException

    try:
        entry = load_config().resolve_authconfig(registry) or {}
    except (DockerException, StoreError, ValueError, KeyError, AttributeError) as error:
        # The error's own text may quote what the helper printed, which may be the secret.
        absent = "not installed" in str(error)
        reason = "its credential helper is not on PATH" if absent else "its entry or its helper is broken"
        remedy = f"Check Docker's config.json, then run docker login {registry}"
        raise SurroundingsError(f"cannot read Docker's login for {registry}: {reason}", remedy) from None
    found = {key.lower(): value for key, value in entry.items()}
    if token := found.get("identitytoken"):
        return RegistryLogin(None, token)
    return RegistryLogin(found["username"], found["password"]) if found.get("password") else None


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def send(method: str, url: str, authorization: str | None, **options: Any) -> requests.Response:
    """Send a request once. Like Docker, ignore .netrc and bypass the proxy for loopback."""

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if authorization:
            request.headers["Authorization"] = authorization
        return request

    # On a redirect to another host or port, requests drops the header.
    proxies = {"no_proxy": urlsplit(url).hostname} if is_loopback(url) else {}
    return http.send(method, url, auth=authorize, proxies=proxies, **options)


class Authorization:
    """The current Authorization header for one repository, shared by all threads."""

    def __init__(self, reference: Reference, actions: str, also_reads: str = "") -> None:
        self.header: str | None = None
        self._reference, self._actions = reference, actions
        self._scopes = [f"repository:{reference.repository}:{actions}"]
        self._scopes += [f"repository:{also_reads}:pull"] if also_reads else []
        self._login: RegistryLogin | None = None
        self._lock = Lock()

    def renew(self, refused: str | None, challenge: str) -> None:
        """Get a new header after a 401 for `refused`, unless another thread has already done so."""
        with self._lock:
            if self.header != refused:
                return
            self._login = self._login or find_login(self._reference.registry)
            if challenge.lower().startswith("bearer"):
                pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', challenge)
                self.header = f"Bearer {self._token({key.lower(): a or b for key, a, b in pairs})}"
            else:
                self.header = self._basic()

    def denied(self) -> SurroundingsError:
        registry, repository = self._reference.registry, self._reference.repository
        action = "push to" if "push" in self._actions else "pull from"
        if not self._login:
            cause = f"{registry} wants a login to {action} {repository}"
            return SurroundingsError(cause, f"Run docker login {registry}")
        remedy = f"Check the name and the login's rights, or run docker login {registry}"
        return SurroundingsError(f"{registry} does not let Docker's login {action} {repository}", remedy)

    def _basic(self) -> str | None:
        return basic_header(str(self._login.user), self._login.secret) if self._login else None

    def _token(self, challenge: dict[str, str]) -> str:
        realm = challenge.get("realm", "")
        is_local = is_loopback(realm) and is_loopback(f"//{self._reference.registry}")
        if not realm.startswith("https://") and not is_local:
            cause = f"{self._reference.registry} asks for logins at {http.shown_url(realm)!r}, without TLS"
            raise SurroundingsError(cause, "Give the registry's token service an https:// address.")
        params: dict[str, Any] = {"service": challenge.get("service"), "scope": self._scopes}
        if self._login and self._login.user is None:
            params |= {
                "scope": " ".join(self._scopes),
                "grant_type": "refresh_token",
                "refresh_token": self._login.secret,
                "client_id": "imagebuild",
            }
            # Follow no redirect, because that would send the secret in the body to another address.
            response = http.retrying(
                realm, lambda: send("POST", realm, None, data=params, allow_redirects=False)
            )
        else:
            response = http.retrying(realm, lambda: send("GET", realm, self._basic(), params=params))
        if response.status_code in (400, 401, 403):
            raise self.denied()
        with suppress(ValueError, AttributeError):
            if token := response.json().get("token") or response.json().get("access_token"):
                return str(token)
        cause = f"{http.shown_url(realm)} answers {response.status_code} with no token"
        raise SurroundingsError(cause, "Check the registry's token service.")
