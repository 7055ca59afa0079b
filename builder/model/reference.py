"""An image reference: `[registry/]repository[:tag][@digest]`."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from builder.errors import InputError, Origin

DEFAULT_REGISTRY = "docker.io"

_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_REGISTRY = re.compile(rf"({_LABEL}(\.{_LABEL})*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?")
_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"(?=.{{1,255}}$){_PART}(/{_PART})*")
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Reference:
    name: str
    """Registry and repository, as the user wrote them."""
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str, origin: Origin | None = None) -> Self:
        rest, at, digest = text.partition("@")
        name, colon, tag = rest.rpartition(":")
        if not colon or "/" in tag:
            name, colon, tag = rest, "", ""
        reference = cls(name, tag if colon else None, digest if at else None)
        if remedy := reference._mistake():
            # Hide the text before a stray @, which may be a password.
            safe = re.sub(r".*@(?!sha\d+:)", "***@", text)
            raise InputError(f"{safe!r} is not an image reference", remedy, origin)
        return reference

    @classmethod
    def parse_destination(cls, text: str) -> Self:
        """Parse a reference to push to, which may not have a digest."""
        reference = cls.parse(text)
        if reference.digest:
            raise InputError(f"{text} has a digest, which comes from the image", "Push to REPO or REPO:TAG.")
        return reference

    @property
    def registry(self) -> str:
        """The host, with its port."""
        host = self._written_registry or DEFAULT_REGISTRY
        return DEFAULT_REGISTRY if host == f"index.{DEFAULT_REGISTRY}" else host

    @property
    def repository(self) -> str:
        """The path within the registry."""
        path = self.name.partition("/")[2] if self._written_registry else self.name
        return f"library/{path}" if self.registry == DEFAULT_REGISTRY and "/" not in path else path

    @property
    def _written_registry(self) -> str | None:
        first, slash, _ = self.name.partition("/")
        return first if slash and (first == "localhost" or "." in first or ":" in first) else None

    def _mistake(self) -> str | None:
        if "://" in self.name:
            return "Leave out the scheme: registry.example.com/team/image:tag"
        if self.digest is not None and not _DIGEST.fullmatch(self.digest):
            return "After @ come sha256: and 64 hexadecimal digits. For a login, use docker login."
        if self.tag is not None and not _TAG.fullmatch(self.tag):
            return "A tag has up to 128 letters, digits, '_', '.' and '-'; it cannot start with '.' or '-'."
        if _is_host(self.registry) and _REPOSITORY.fullmatch(self.repository):
            return None
        if _is_host(self.registry) and _REPOSITORY.fullmatch(self.repository.lower()):
            return f"Registries take only lower-case names: {self.name.lower()}"
        return "Write it like this: registry.example.com/team/image:tag"

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def _is_host(text: str) -> bool:
    try:
        # Reading the port checks its range, and splitting checks an IPv6 address.
        return bool(_REGISTRY.fullmatch(text)) and urlsplit(f"//{text}").port != 0
    except ValueError:
        return False
