"""Where Debian's two archives are, according to a Debian system's own apt sources."""

import platform
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from builder.errors import SurroundingsError

DEBIAN, SECURITY = "debian", "debian-security"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
OFFICIAL_IMAGE = "debian:stable-slim"

_SUITE = re.compile(r"(bullseye|bookworm|trixie|forky|sid|(old|un)?stable|testing)(?P<security>-security)?")


def host_is_debian() -> bool:
    with suppress(OSError):
        has_apt = shutil.which("apt-get") is not None and Path(KEYRING).exists()
        return has_apt and platform.freedesktop_os_release().get("ID") == "debian"
    return False


def archives_at(mirror: str) -> dict[str, str]:
    """Return both archives of a mirror, which keeps the security archive beside the main one."""
    main = mirror.rstrip("/")
    ends_with_port = re.fullmatch(r"\w+://[^/]+:\d+", main)
    return {DEBIAN: main, SECURITY: f"{main}/{SECURITY}" if ends_with_port else f"{main}-security"}


def archives_of_host() -> dict[str, str]:
    folder = Path("/etc/apt/sources.list.d")
    texts = []
    for path in [folder.with_suffix(""), *sorted(folder.glob("*.sources")), *sorted(folder.glob("*.list"))]:
        with suppress(OSError):
            texts.append(path.read_text(errors="replace"))
    return archives_in("\n\n".join(texts))


def archives_in(sources: str) -> dict[str, str]:
    """Pick Debian's own archives from apt sources in either format, which list other vendors' too."""
    found: dict[str, str] = {}
    for address, suite, key in sorted(apt_entries(sources), key=lambda entry: "/debian" not in entry[0]):
        matched = _SUITE.fullmatch(suite)
        if matched and (not key or "debian-archive" in key) and (url := _http_address(address)):
            found.setdefault(SECURITY if matched["security"] else DEBIAN, url.rstrip("/"))
    if DEBIAN not in found:
        cause = "apt's sources name no Debian mirror that is reached by HTTP"
        raise SurroundingsError(cause, "Set IMAGEBUILD_DEBIAN_MIRROR.")
    return archives_at(found[DEBIAN]) | found


def apt_entries(sources: str) -> Iterator[tuple[str, str, str]]:
    """The address, suite and signing key of each source that has a `main` component."""
    for stanza in re.split(r"\n\s*\n", sources):
        one_line = r"^\s*deb\s+(?:\[(.*?)\]\s*)?(\S+)\s+(\S+)[^#\n]*\smain\b"
        for options, address, suite in re.findall(one_line, stanza, re.MULTILINE):
            yield address, suite, options.partition("signed-by=")[2]
        fields = deb822_fields(stanza)
        if fields["enabled"] != ["no"] and "main" in fields["components"]:
            key = " ".join(fields["signed-by"])
            yield from ((uri, suite, key) for uri in fields["uris"] for suite in fields["suites"])


def deb822_fields(stanza: str) -> defaultdict[str, list[str]]:
    """The words of each field, by its name in lower case."""
    pairs = re.findall(r"^([\w-]+):(.*(?:\n[ \t].*)*)", stanza, re.MULTILINE)
    return defaultdict(list, {name.lower(): value.split() for name, value in pairs})


def _http_address(address: str) -> str | None:
    # Debian's cloud images name a file that lists mirrors.
    if address.startswith("mirror+file:"):
        with suppress(OSError, StopIteration):
            listed = Path(address.removeprefix("mirror+file:")).read_text().split()
            return next(word for word in listed if word.startswith("http"))
    return address if address.startswith(("http://", "https://")) else None
