"""What a spec takes from outside the distribution: vendors' repositories, and single .deb files."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from builder.adapters import http, openpgp
from builder.adapters.apt import DebFile
from builder.adapters.credentials import expanded
from builder.adapters.deb_control import control_of
from builder.adapters.download import download_unknown
from builder.adapters.files import file_sha256, read_bytes
from builder.adapters.sources.addresses import Sources
from builder.adapters.sources.apt_repository import Suite, Vendor
from builder.adapters.sources.debian import deb822_fields
from builder.adapters.sources.direct import local_path
from builder.errors import InputError, RefusedError, SurroundingsError, shown
from builder.model.definition import Definition, Located
from builder.model.lock import LockedFile
from builder.model.platform import Platform
from builder.model.sources import Direct, direct_debs
from builder.progress import track
from builder.project import Project


def vendors_of(project: Project, definition: Definition, platform: Platform) -> list[Vendor]:
    sources, vendors = Sources(project.settings, project.cache, definition, platform), []
    for name, index in {each.name: index for index, each in enumerate(definition.spec.sources.apt)}.items():
        table, origin = definition.spec.sources.apt[index], definition.origin("sources", "apt", index, "key")
        key = Direct.at("", Located(table.key, origin), platform)
        data = read_bytes(_obtain(project, key), "Check the file's permissions.", origin)
        components = () if table.suite.endswith("/") else tuple(map(platform.filled_in, table.components))
        place = sources.repositories[name].origin
        if not components and not table.suite.endswith("/"):
            remedy = 'Name one, such as "main". Only a flat repository, whose suite ends in "/", has none.'
            raise InputError(f"{name} has no components", remedy, place)
        suite = Suite(name, sources.debian_archive(name), platform.filled_in(table.suite), components)
        vendors.append(Vendor(suite, openpgp.keyring(data, _shown(key), origin), place))
    return vendors


def deb_files(
    project: Project, definition: Definition, platform: Platform, kept: Sequence[LockedFile]
) -> dict[Located, DebFile]:
    """Read each .deb that an `apt` list names. An address must still give the file that is kept for it."""
    pins = {pin.source: pin for pin in kept if pin.source != "file"}
    debs = {}
    for entry, direct in direct_debs(definition, platform).items():
        pin = pins.get(direct.source)
        debs[entry] = deb = _read(direct, _obtain(project, direct, pin.sha256 if pin else ""), platform)
        if pin and deb.pin.sha256 != pin.sha256:
            cause = f"{_shown(direct)} has the SHA-256 {deb.pin.sha256}, and the lock says {pin.sha256}"
            remedy = f"If the change is meant, run imagebuild lock --upgrade-package {pin.name}"
            raise RefusedError(cause, remedy, direct.origin)
        if direct.kind == "url":  # Another list may name it too.
            pins[direct.source] = deb.pin
    return debs


def _read(direct: Direct, path: Path, platform: Platform) -> DebFile:
    control = control_of(path, _shown(direct), direct.origin).strip()
    fields = deb822_fields(control)
    name, version, arch = (" ".join(fields[each]) for each in ("package", "version", "architecture"))
    try:
        pin = LockedFile(
            name=name.lower(),
            version=version,
            source=direct.source,
            file=f"{name.lower()}_{version.rpartition(':')[2]}_{arch}.deb",
            size=path.stat().st_size,
            sha256=file_sha256(path) if direct.kind == "file" else path.name,
        )
    except ValidationError:
        pin = None
    if not pin or not arch or re.search(r"\n\r?\n", control):
        cause = f"{_shown(direct)} has a malformed control file"
        raise InputError(cause, "Ask its maker for a file that dpkg can install.", direct.origin)
    if arch not in (platform.arch, "all"):
        remedy = "Write {arch} or {machine} in its name, or take that platform out of `platforms`."
        raise InputError(f"{_shown(direct)} is for {arch}, not for {platform.arch}", remedy, direct.origin)
    return DebFile(pin, control)


def _obtain(project: Project, direct: Direct, known: str = "") -> Path:
    """The file on this machine. It is not downloaded if its hash is known and the cache has it."""
    if direct.kind == "file":
        return local_path(direct)
    files, name = project.cache.files, _shown(direct)
    if (known := direct.sha256 or known) and re.fullmatch("[0-9a-f]{64}", known) and files.has(known):
        return files.path(known)
    url = project.settings.mirrored(expanded(direct.address, direct.origin))
    filename = name.rpartition("/")[2]
    try:
        with track(f"Download {filename}") as progress:
            found = download_unknown(project.cache, url, f"of {filename}", progress)
    except SurroundingsError as error:
        raise SurroundingsError(error.cause, error.remedy, direct.origin) from None
    if not found:
        raise InputError(f"there is no file at {name}", "Correct the address.", direct.origin)
    if direct.sha256 not in ("", found[0]):
        cause = f"{name} has the SHA-256 {found[0]}, and its address says {direct.sha256}"
        raise RefusedError(cause, "Find out why the file changed before you trust it.", direct.origin)
    return files.path(found[0])


def _shown(direct: Direct) -> str:
    return shown(local_path(direct)) if direct.kind == "file" else http.shown_url(direct.address)
