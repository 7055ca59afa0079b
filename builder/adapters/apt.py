"""Runs apt in a private folder on a Debian host, or in a container on any other host."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from builder.adapters import process
from builder.adapters.archive import Entry, Inline, tar_stream
from builder.adapters.cache import Cache
from builder.adapters.credentials import login_for
from builder.adapters.files import write_file
from builder.adapters.http import ca_bundle, tool_environment
from builder.adapters.sources import debian
from builder.errors import SurroundingsError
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
_FOLDERS = ("lists/partial", "archives/partial", "apt.conf.d", "preferences.d", "sources.list.d")

# Inherit only the machine's apt settings that are needed to reach its mirror.
_INHERITED = re.compile(r"^Acquire::(?:https?::Proxy\S*|Check-Valid-Until|Check-Date) .*\n", re.I | re.M)
_DOWNLOAD = re.compile(r"^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ (\d+) SHA256:(\w+)$", re.M)


class UnsolvableError(Exception):
    """apt cannot install the packages. The message is apt's own explanation."""


@dataclass(frozen=True)
class _AptHost:
    """Writes files and runs commands where apt is: on the host or in a container."""

    folder: str
    write: Callable[[Mapping[str, bytes]], None]
    run: Callable[[Sequence[str]], process.Finished]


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


class Apt:
    def __init__(self, host: _AptHost, archives: Mapping[str, str]) -> None:
        self._host, self._archives = host, archives

    def closure(self, packages: Iterable[str]) -> list[LockedFile]:
        """Return every file that must be installed for the system to have these packages."""
        done = self._run("apt-get", "install", "--print-uris", "--no-remove", "--yes", "-q", "--", *packages)
        if done.code:
            output = f"{done.stdout}\n{done.stderr}".rpartition("unmet dependencies:\n")[2]
            raise UnsolvableError(output.rpartition("tree...\n")[2].rstrip())
        return [self._locked(*fields) for fields in _DOWNLOAD.findall(done.stdout)]

    def source_packages(self, versions: Mapping[str, str]) -> dict[str, str]:
        """The source package of each of these versions that the archives still have."""
        shown = self._run("apt-cache", "show", "--", *(f"{name}={v}" for name, v in versions.items())).stdout
        records = map(debian.deb822_fields, shown.split("\n\n"))
        return {
            each["package"][0]: [*each["source"], *each["package"]][0] for each in records if each["package"]
        }

    def prefer(self, versions: Iterable[tuple[str, str]]) -> None:
        """Choose these versions over newer ones. A name is a package's, or `src:` and a source package's."""
        stanzas = [
            f"Package: {name}\nPin: version {version}\nPin-Priority: 990\n" for name, version in versions
        ]
        self._host.write({"preferences": "\n".join(stanzas).encode()})

    def update(self) -> None:
        # Without this option, `update` discards the parsed lists even when they did not change.
        done = self._run("apt-get", "update", "--quiet=2", "--option=pkgCacheFile::Generate=false")
        if not done.code:
            return
        remedy = "Check the network, the proxy variables and IMAGEBUILD_DEBIAN_MIRROR."
        if "NO_PUBKEY" in done.stderr or "is not signed" in done.stderr:
            remedy = "Check that the mirror is Debian's, and that debian-archive-keyring is up to date."
        elif "valid yet" in done.stderr or "expired" in done.stderr:
            remedy = "Check this machine's clock, and that the mirror is up to date."
        raise SurroundingsError(f"apt cannot get the package lists:\n{done.tail(4)}", remedy)

    def _run(self, *command: str) -> process.Finished:
        return self._host.run(["env", f"APT_CONFIG={self._host.folder}/private.conf", *command])

    def _locked(self, url: str, name: str, version: str, size: str, sha256: str) -> LockedFile:
        root, _, path = unquote(url).rpartition("/pool/")
        (main, address), (security, _) = self._archives.items()
        return LockedFile(
            name=name,
            version=unquote(version),
            source=main if root == unquote(without_login(address)) else security,
            file=f"pool/{path}",
            size=int(size),
            sha256=sha256,
        )


@contextmanager
def private_apt(cache: Cache, system: System) -> Iterator[Apt]:
    """Yield an apt with up-to-date package lists, whose signatures it has verified."""
    archives, release, arch = system.archives, system.release, system.platform.arch
    main, security = map(without_login, archives.values())
    suites = [f"{main} {release}", f"{main} {release}-updates", f"{security} {release}-security"]
    name = f"{release}-{arch}-{hashlib.sha256(repr(suites).encode()).hexdigest()[:12]}"
    with _on_host(cache, name) if debian.host_is_debian() else _in_container() as host:
        inherited = "".join(_INHERITED.findall(host.run(["apt-config", "dump"]).stdout))
        bundle = Path(ca_bundle())
        keyring = f"{host.folder}/keyring.gpg" if system.keyring else debian.KEYRING
        texts = {
            "private.conf": _CONFIG.format(folder=host.folder, arch=arch) + inherited,
            "auth.conf": "".join(map(_login_line, archives.values())),
            "ca.pem": bundle.read_text(errors="replace") if bundle.is_file() else "",
            "sources.list": "".join(f"deb [signed-by={keyring}] {s} {system.components}\n" for s in suites),
            "preferences": "",
            "status": system.status,
        }
        host.write({name: text.encode() for name, text in texts.items()})
        host.write({"keyring.gpg": system.keyring or b""})
        apt = Apt(host, archives)
        apt.update()
        yield apt


@contextmanager
def _on_host(cache: Cache, name: str) -> Iterator[_AptHost]:
    folder = cache.folder(f"apt/{name}")

    def write(files: Mapping[str, bytes]) -> None:
        for filename, data in files.items():
            write_file(folder / filename, data)

    with cache.exclusive(f"apt-{name}"):
        folder.chmod(0o700)
        for each in _FOLDERS:
            (folder / each).mkdir(parents=True, exist_ok=True)
        try:
            yield _AptHost(str(folder), write, lambda command: process.run(command, env=tool_environment()))
        finally:
            for may_hold_a_login in ("auth.conf", "private.conf"):
                (folder / may_hold_a_login).unlink(missing_ok=True)


@contextmanager
def _in_container() -> Iterator[_AptHost]:
    folder = "/var/tmp/imagebuild"
    env = {name: value for name, value in tool_environment().items() if name.endswith("_proxy")}
    with debian.official_container() as container:

        def write(files: Mapping[str, bytes]) -> None:
            container.upload(folder, tar_stream(Entry(name, Inline(data)) for name, data in files.items()))

        container.run(["mkdir", "-p", *(f"{folder}/{each}" for each in _FOLDERS)])
        yield _AptHost(folder, write, lambda command: container.run(command, env=env | {"LC_ALL": "C.UTF-8"}))


def _login_line(url: str) -> str:
    if not (login := login_for(url)):
        return ""
    return f"machine {without_login(url)} login {login.user} password {login.password or ''}\n"
