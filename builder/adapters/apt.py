"""Solves Debian packages with a private apt, which installs nothing."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pydantic import ValidationError

from builder.adapters import process
from builder.adapters.apt_host import AptHost, apt_host
from builder.adapters.credentials import login_for
from builder.adapters.http import ca_bundle, shown_url
from builder.adapters.settings import Settings
from builder.adapters.sources import debian
from builder.adapters.sources.apt_repository import Suite, Vendor
from builder.errors import InputError, SurroundingsError
from builder.model.lock import LockedFile
from builder.model.platform import Platform
from builder.model.sources import without_login

_CONFIG = """\
Dir::Etc "{folder}";
Dir::State "{folder}";
Dir::State::status "{folder}/status";
Dir::Cache "{folder}";
Debug::NoLocking "true";
APT::Sandbox::User "root";
APT::Architecture "{arch}";
APT::Architectures {{ "{arch}"; }};
APT::Install-Recommends "false";
APT::Cmd::Pattern-Only "true";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "2";
Acquire::ForceHash "SHA256";
Acquire::AllowReleaseInfoChange "true";
Acquire::https::CaInfo "{folder}/ca.pem";
// Otherwise apt counts itself as essential.
pkgCacheGen::ForceEssential ",";
"""

# Inherit only the machine's apt settings that are needed to reach its mirror.
_INHERITED = re.compile(r"^Acquire::(?:https?::Proxy\S*|Check-Valid-Until|Check-Date) .*\n", re.I | re.M)
_DOWNLOAD = re.compile(r"^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ (\d+) ?(?:SHA256:(\w+))?", re.M)
# A .deb's control file must not speak for an index, or for dpkg.
_INDEX_FIELD = re.compile(r"^(?:Filename|Size|MD5sum|SHA\d+|Status):.*\n", re.I | re.M)
# This is apt's name for the archive of --with-source. A priority above 1000 also allows a downgrade.
_PREFER_FILE = "Package: {}\nPin: release a=volatile-packages-file\nPin-Priority: 1001\n\n"


class UnsolvableError(Exception):
    """apt cannot install the packages. The message is apt's own explanation."""


@dataclass(frozen=True)
class System:
    """The system that apt resolves packages for."""

    release: str
    platform: Platform
    archives: Mapping[str, str]
    """The main archive's address and then the security archive's, by source name."""
    components: str = "main"
    keyring: bytes | None = None
    """The archive keyring, if it is not Debian's."""
    status: str = ""
    """dpkg's record of what is installed."""
    vendors: Sequence[Vendor] = ()

    @property
    def suites(self) -> list[Suite]:
        """The distribution's own."""
        main, security = self.archives.items()
        parts = [(main, ""), (main, "-updates"), (security, "-security")]
        return [Suite(*archive, self.release + suffix, self.components.split()) for archive, suffix in parts]


@dataclass(frozen=True)
class DebFile:
    """A .deb that is in no repository."""

    pin: LockedFile
    control: str

    @property
    def stanza(self) -> str:
        pin, fields = self.pin, _INDEX_FIELD.sub("", f"{self.control}\n")
        return f"{fields}Filename: {pin.file}\nSize: {pin.size}\nSHA256: {pin.sha256}\n\n"


class Apt:
    def __init__(self, host: AptHost, system: System) -> None:
        self._host, self._system = host, system
        self._suites = [*system.suites, *(vendor.suite for vendor in system.vendors)]
        self._preferences = ""
        self._unlisted: dict[str, DebFile] = {}

    def closure(self, packages: Iterable[str], debs: Mapping[str, DebFile]) -> list[LockedFile]:
        """Return every file that must be installed for the system to have these packages.

        Each of `debs`, which are by name, takes the place of any other package of that name.
        """
        options = ["--print-uris", "--no-remove", "--yes", "-q"]
        if self._unlisted:
            options.append(f"--with-source={self._host.folder}/unlisted_Packages")
        if debs:
            texts = {
                "Packages": "".join(deb.stanza for deb in debs.values()),
                "debs.pref": "".join(map(_PREFER_FILE.format, debs)) + self._preferences,
            }
            self._host.write({name: text.encode() for name, text in texts.items()})
            options += [f"--with-source={self._host.folder}/Packages", "--allow-downgrades"]
            options += ["--option=Dir::Etc::Preferences=debs.pref"]
        done = self._run("apt-get", "install", *options, "--", *packages)
        if done.code:
            output = f"{done.stdout}\n{done.stderr}".rpartition("unmet dependencies:\n")[2]
            raise UnsolvableError(output.rpartition("tree...\n")[2].rstrip())
        found = _DOWNLOAD.findall(done.stdout)
        if len(found) != len(re.findall("^'", done.stdout, re.M)):
            raise SurroundingsError(f"apt's answer cannot be read:\n{done.tail(4)}", "Run it again with -v.")
        offers = self._offers([name for _, name, *_ in found]) if self._system.vendors and found else []
        files = {**self._unlisted, **debs}
        return [
            files[each[1]].pin if each[0].startswith("file:") else self._locked(offers, *each)
            for each in found
        ]

    def offer(self, debs: Sequence[DebFile]) -> None:
        """Let apt choose these too, as if the archives still listed them."""
        self._unlisted = {deb.pin.name: deb for deb in debs}
        # apt ignores such a file unless its name ends like this.
        self._host.write({"unlisted_Packages": "".join(deb.stanza for deb in debs).encode()})

    def source_packages(self, versions: Mapping[str, str]) -> dict[str, str]:
        """The source package of each of these versions that the archives still have."""
        shown = self._run("apt-cache", "show", "--", *(f"{name}={v}" for name, v in versions.items())).stdout
        offered = [
            deb.control for name, deb in self._unlisted.items() if versions.get(name) == deb.pin.version
        ]
        records = map(debian.deb822_fields, [*shown.split("\n\n"), *offered])
        return {
            each["package"][0]: [*each["source"], *each["package"]][0] for each in records if each["package"]
        }

    def prefer(self, versions: Iterable[tuple[str, str]]) -> None:
        """Choose these versions over newer ones. A name is a package's, or `src:` and a source package's."""
        stanzas = [
            f"Package: {name}\nPin: version {version}\nPin-Priority: 990\n" for name, version in versions
        ]
        self._preferences = "\n".join(stanzas)
        self._host.write({"preferences": self._preferences.encode()})

    def update(self) -> None:
        """Get and verify every list. Each vendor has a run of its own, which knows only that vendor's key."""
        system = self._system
        # This run also deletes the vendors' lists, so none is used unless today's key has verified it.
        if (done := self._update(system.suites, system.keyring)).code:
            raise self._refusal(done)
        for vendor in system.vendors:
            # The machine's own exceptions for dates are meant for its mirror.
            options = [
                "APT::Get::List-Cleanup=false",
                "Acquire::Check-Valid-Until=true",
                "Acquire::Check-Date=true",
            ]
            if (done := self._update([vendor.suite], vendor.keyring, *options)).code:
                raise vendor.refusal(done)
        self._host.write({"sources.list": "".join(suite.line() for suite in self._suites).encode()})

    def _update(self, suites: Sequence[Suite], keys: bytes | None, *options: str) -> process.Finished:
        keyring = f"{self._host.folder}/keyring.gpg" if keys else debian.KEYRING
        lines = "".join(suite.line(keyring) for suite in suites)
        self._host.write({"update.list": lines.encode(), "keyring.gpg": keys or b""})
        # Without the first option, `update` discards the parsed lists even when they did not change.
        options = ("pkgCacheFile::Generate=false", "Dir::Etc::SourceList=update.list", *options)
        return self._run("apt-get", "update", "--quiet=2", *(f"--option={each}" for each in options))

    @staticmethod
    def _refusal(done: process.Finished) -> SurroundingsError:
        remedy = "Check the network, the proxy variables and IMAGEBUILD_DEBIAN_MIRROR."
        if "NO_PUBKEY" in done.stderr or "is not signed" in done.stderr:
            remedy = "Check that the mirror is Debian's, and that debian-archive-keyring is up to date."
        elif "valid yet" in done.stderr or "expired" in done.stderr:
            remedy = "Check this machine's clock, and that the mirror is up to date."
        return SurroundingsError(f"apt cannot get the package lists:\n{done.tail(4)}", remedy)

    def _run(self, *command: str) -> process.Finished:
        return self._host.run(["env", f"APT_CONFIG={self._host.folder}/private.conf", *command])

    def _offers(self, names: Sequence[str]) -> list[tuple[str, str, Suite]]:
        """Each name and version, with a suite that lists it. Suites may share an address."""
        rows = self._run("apt-cache", "madison", "--", *names).stdout.splitlines()
        return [
            (name, version, suite)
            for name, version, root, index, *_ in (
                row.replace("|", " ").split() for row in rows if "://" in row
            )
            for suite in self._suites
            if f"{unquote(root)}/" == _root(suite) and index in _indexes(suite)
        ]

    def _locked(
        self,
        offers: Sequence[tuple[str, str, Suite]],
        url: str,
        name: str,
        version: str,
        size: str,
        sha256: str,
    ) -> LockedFile:
        version = unquote(version)
        listing = [suite for *package, suite in offers if package == [name, version]]
        above = (each for each in [*listing, *self._suites] if unquote(url).startswith(_root(each)))
        if not (suite := next(above, None)):
            cause = f"apt takes {name} from {shown_url(url)}, which is below no source's address"
            raise SurroundingsError(cause, "Write the source's address as apt spells it.")
        path = posixpath.normpath(unquote(url).removeprefix(_root(suite))).lstrip("/")
        origin = next((vendor.origin for vendor in self._system.vendors if vendor.suite is suite), None)
        remedy = "Ask the vendor to correct it, or name the .deb by its address."
        if len(sha256) != 64:
            raise InputError(f"{suite.source} gives no SHA-256 for {name} {version}", remedy, origin)
        try:
            return LockedFile(
                name=name,
                version=version,
                source=suite.source,
                file=path,
                size=int(size),
                sha256=sha256.lower(),
            )
        except ValidationError:
            cause = f"{suite.source} lists {name} {version} as {path!r}, which a lock cannot hold"
            raise InputError(cause, remedy, origin) from None


def _indexes(suite: Suite) -> list[str]:
    """How apt-cache names the suite's lists. It leaves out the flat suite "/"."""
    return [f"{suite.name}/{each}" for each in suite.components] or [suite.name, "Packages"]


def _root(suite: Suite) -> str:
    return f"{unquote(without_login(suite.url))}/"


@contextmanager
def private_apt(settings: Settings, system: System) -> Iterator[Apt]:
    """Yield an apt with up-to-date package lists, whose signatures it has verified."""
    arch, vendors = system.platform.arch, system.vendors
    for vendor in vendors:
        vendor.check_layout(arch)
    suites = [f"{without_login(suite.url)} {suite.name}" for suite in system.suites]
    name = f"{system.release}-{arch}-{hashlib.sha256(repr(suites).encode()).hexdigest()[:12]}"
    # apt takes the first login whose address is a prefix, so the longest goes first.
    urls = [*system.archives.values(), *(vendor.suite.url for vendor in vendors)]
    urls.sort(key=lambda url: -len(without_login(url)))
    with apt_host(settings, name, urls) as host:
        inherited = "".join(_INHERITED.findall(host.run(["apt-config", "dump"]).stdout))
        bundle = Path(ca_bundle())
        texts = {
            "private.conf": _CONFIG.format(folder=host.folder, arch=arch) + inherited,
            "auth.conf": "".join(map(_login_line, urls)),
            "ca.pem": bundle.read_text(errors="replace") if bundle.is_file() else "",
            "preferences": "",
            "status": system.status,
        }
        host.write({name: text.encode() for name, text in texts.items()})
        apt = Apt(host, system)
        apt.update()
        yield apt


def _login_line(url: str) -> str:
    if not (login := login_for(url)):
        return ""
    password = f" password {login.password}" if login.password else ""
    return f"machine {without_login(url)} login {login.user}{password}\n"
