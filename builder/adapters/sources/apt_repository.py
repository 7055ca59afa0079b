"""A vendor's apt repository, and why it cannot be used. Only apt decides whether to trust it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from builder.adapters import http
from builder.adapters.credentials import login_for, unexpanded
from builder.adapters.process import Finished
from builder.adapters.sources.debian import deb822_fields
from builder.errors import ImagebuildError, InputError, Origin, RefusedError, SurroundingsError, nearest
from builder.model.sources import without_login

# apt verifies with gpgv up to Debian 12, and with sqv from Debian 13 on.
_MISSING_KEY = re.compile(r"(?:NO_PUBKEY|Missing key) ([0-9A-F]{16,})")
_EXPIRED_KEY = re.compile(r"EXPKEYSIG|REVKEYSIG|Expired on|is revoked")
_PACKAGE_LIST = re.compile(r"^ \w+ +\d+ +(?:\./)?(\S+)/binary-([^/\s]+)/Packages", re.MULTILINE)


@dataclass(frozen=True)
class Suite:
    """One line of apt's sources. `url` may hold a login."""

    source: str
    url: str = field(repr=False)
    name: str
    components: Sequence[str]
    """A flat repository has none."""

    def line(self, keyring: str = "") -> str:
        options = [f"[signed-by={keyring}]"] if keyring else []
        return " ".join(["deb", *options, without_login(self.url), self.name, *self.components]) + "\n"


@dataclass(frozen=True)
class Vendor:
    suite: Suite
    keyring: bytes
    origin: Origin

    def check_layout(self, arch: str) -> None:
        """apt only warns of a missing component or architecture, and it cannot ask keyring for a login."""
        suite, name = self.suite, self.suite.source
        try:
            with http.naming(name):
                release = self._release()
        except SurroundingsError as error:
            raise SurroundingsError(error.cause, error.remedy, self.origin) from None
        if (login := login_for(suite.url)) and re.search(r"\s", f"{login.user}{login.password}"):
            cause = f"the login for {name} from {login.place} holds a space, which apt cannot read"
            raise InputError(cause, "Use a token or a password without one.", self.origin)
        if not (lists := _PACKAGE_LIST.findall(release)):
            return
        declared = deb822_fields(release)["architectures"]
        for component in suite.components:
            if not (offered := {each for owner, each in lists if owner == component}):
                cause = f"the suite {suite.name} of {name} has no component {component}"
                raise InputError(cause, nearest(component, {owner for owner, _ in lists}), self.origin)
            if offered.isdisjoint({arch, "all"} & {*(declared or offered)}):
                cause = f"{name} has no packages for {arch}, only for {', '.join(sorted(offered))}"
                raise InputError(cause, "Take that platform out of `platforms`.", self.origin)

    def _release(self) -> str:
        suite = self.suite
        path = f"dists/{suite.name}" if suite.components else suite.name.removeprefix("./").strip("/")
        folder = f"{suite.url}/{path}".rstrip("/")
        if signed := _text_at(f"{folder}/InRelease", "-----BEGIN PGP"):
            return signed
        if not (release := _text_at(f"{folder}/Release", "Packages", is_last=True)):
            cause = f"{suite.source} has no suite {suite.name}: {http.shown_url(folder)} has no Release file"
            remedy = (
                'Copy url and suite from the vendor\'s "deb" line. A flat repository\'s suite ends in "/".'
            )
            raise InputError(cause, remedy, self.origin)
        if not http.request("GET", f"{folder}/Release.gpg").ok:
            remedy = "Ask the vendor to sign it, or name each .deb by its address."
            raise RefusedError(f"the repository {suite.source} is not signed", remedy, self.origin)
        return release

    def refusal(self, update: Finished) -> ImagebuildError:
        """Explain a failed `apt-get update`."""
        name, output = self.suite.source, update.stderr
        if _EXPIRED_KEY.search(output):
            cause = f"the key that signs {name} has expired or is revoked"
            return RefusedError(cause, "Get the vendor's current key.", self.origin)
        if missing := sorted(set(_MISSING_KEY.findall(output))):
            cause = f"{name} is signed with the key {' and '.join(missing)}, which its key file lacks"
            return RefusedError(
                cause, "Get that key from the vendor, and check its fingerprint.", self.origin
            )
        if dated := re.search(r"is (expired|not valid yet)", output):
            remedy = "Check this machine's clock, and that the repository or its mirror is kept up to date."
            return RefusedError(f"the Release file of {name} {dated[0]}", remedy, self.origin)
        said = unexpanded(update.tail(4))
        # apt also calls a repository unsigned if it could not fetch the signature.
        if (
            re.search(r"signature|not signed|security information", output)
            and "Failed to fetch" not in output
        ):
            remedy = "Check the key, and ask the vendor whether this release of apt can use the repository."
            return RefusedError(f"apt cannot verify {name}:\n{said}", remedy, self.origin)
        remedy = "Check its url, its login and the proxy variables, or try again later."
        return SurroundingsError(f"apt cannot get the package lists of {name}:\n{said}", remedy, self.origin)


def _text_at(url: str, mark: str, *, is_last: bool = False) -> str:
    """Empty if the file is absent, or if it lacks `mark`, as a server's own error page does."""
    response = http.request("GET", url)
    # A storage bucket answers 403 for what it lacks.
    if response.status_code in (404, 410) or (response.status_code == 403 and not is_last):
        return ""
    text = http.expect_success(response).content.decode(errors="replace")
    return text if mark in text and not text.lstrip().startswith("<") else ""
