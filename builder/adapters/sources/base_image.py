"""Locates the blobs and Ubuntu packages of a `[base] image`, and reads system files from its layers."""

import posixpath
import re
import tarfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from builder.adapters.archive import decompressed, parents
from builder.adapters.cache import Cache
from builder.adapters.download import Download, Remote, download_all
from builder.adapters.registry import Repository
from builder.adapters.settings import Settings
from builder.adapters.sources.debian import apt_entries
from builder.errors import InputError, RefusedError
from builder.model.definition import Definition
from builder.model.layout import CONDA_PREFIX, MAIN_PREFIX
from builder.model.lock import LockedBase, LockedFile
from builder.model.platform import Platform
from builder.model.reference import Reference

BASE, MANIFEST = "base", "manifest.json"
# Ubuntu keeps Arm's packages in an archive of their own.
_UBUNTU = {Platform.AMD64: "ubuntu", Platform.ARM64: "ubuntu-ports"}
UBUNTU_SOURCES = tuple(name + suffix for name in _UBUNTU.values() for suffix in ("", "-security"))

OS_RELEASE = ("etc/os-release", "usr/lib/os-release")
DPKG_STATUS = "var/lib/dpkg/status"
UBUNTU_KEYRING = "usr/share/keyrings/ubuntu-archive-keyring.gpg"
PREFIXES = (CONDA_PREFIX[1:], MAIN_PREFIX[1:])
_APT_SOURCES = re.compile(r"etc/apt/sources\.list(\.d/[^/]+\.(list|sources))?")
_MAX_FILE_BYTES = 64_000_000


def reference_of(definition: Definition) -> Reference:
    return Reference.parse(definition.spec.base.image or "", definition.origin("base", "image"))


@cache
def repository(reference: Reference) -> Repository:
    return Repository(reference)


def in_registry(definition: Definition, file: LockedFile) -> Remote:
    remote, digest = repository(reference_of(definition)), f"sha256:{file.sha256}"
    return remote.manifest(digest) if file.file == MANIFEST else remote.blob(digest)


def ubuntu_archive(settings: Settings, definition: Definition, base: LockedBase, source: str) -> str:
    platform = next(each for each, name in _UBUNTU.items() if name == source.removesuffix("-security"))
    return ubuntu_archives(settings, definition, base, platform)[source]


def ubuntu_archives(
    settings: Settings, definition: Definition, base: LockedBase, platform: Platform
) -> dict[str, str]:
    """Return the archives that the base image's apt would use, by source name, the main one first."""
    main, security = _UBUNTU[platform], f"{_UBUNTU[platform]}-security"
    if mirror := settings.ubuntu_mirror:
        return dict.fromkeys((main, security), mirror.rstrip("/"))
    files = system_files(Cache(settings.cache_dir), definition, base.layers)
    sources = "\n\n".join(text for path, text in sorted(files.items()) if _APT_SOURCES.fullmatch(path))
    by_suite: dict[str, str] = {}
    for address, suite, key in apt_entries(sources):
        if address.startswith("http") and (not key or UBUNTU_KEYRING in key):
            by_suite.setdefault(suite, address.rstrip("/"))
    if not (address := by_suite.get(base.release, "")):
        cause = f"the base image's apt sources name no archive of Ubuntu {base.release}"
        raise InputError(cause, "Set IMAGEBUILD_UBUNTU_MIRROR.", definition.origin("base", "image"))
    return {main: address, security: by_suite.get(f"{base.release}-security", address)}


def system_files(cache: Cache, definition: Definition, layers: Sequence[LockedFile]) -> dict[str, str]:
    """Return the files that describe the base system, as Latin-1 text. An existing prefix maps to ""."""
    files: dict[str, str] = {}
    keys = {layer.sha256 for layer in layers}
    with cache.exclusive("base-layers"):
        unread = {key for key in keys if cache.read_record("base-layers", key) is None}
        _pull(cache, definition, [layer for layer in layers if layer.sha256 in unread])
        for key in unread:
            try:
                cache.write_record("base-layers", key, _read_layer(cache.files.path(key)))
            except (tarfile.TarError, EOFError) as error:
                cause = f"the base image's layer sha256:{key} cannot be read: {error}"
                raise InputError(cause, "Choose another image.", definition.origin("base", "image")) from None
    for layer in layers:
        deleted, written = cache.read_record("base-layers", layer.sha256)
        hidden = set(deleted)
        files = {path: text for path, text in files.items() if hidden.isdisjoint([path, *parents(path)])}
        files |= written
    return files


def _read_layer(path: Path) -> tuple[list[str], dict[str, str]]:
    """Return the paths that a layer deletes, and the system files that it writes."""
    deleted, written = [], {}
    with decompressed(path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            name = posixpath.normpath(member.name).lstrip("/")
            folder, base = posixpath.split(name)
            if base.startswith(".wh."):
                deleted.append(folder if base == ".wh..wh..opq" else posixpath.join(folder, base[4:]))
            elif name in PREFIXES or folder in PREFIXES:
                written[name if name in PREFIXES else folder] = ""
            elif name in (*OS_RELEASE, DPKG_STATUS, UBUNTU_KEYRING) or _APT_SOURCES.fullmatch(name):
                if member.isfile() and (file := tar.extractfile(member)):
                    written[name] = file.read(_MAX_FILE_BYTES).decode("latin-1")
                else:
                    deleted.append(name)
    return deleted, written


def _pull(cache: Cache, definition: Definition, layers: Sequence[LockedFile]) -> None:
    reference, remedy = reference_of(definition), "Check the registry, or run imagebuild lock --upgrade."
    downloads = [
        Download(layer.file, reference.name, sha256, layer.size, partial(in_registry, definition, layer))
        for sha256, layer in {layer.sha256: layer for layer in layers}.items()
        if not cache.files.has(sha256)
    ]
    if gone := download_all(cache, cache.files, f"Pull {reference}", downloads, remedy)[1]:
        raise RefusedError(f"{reference.name} does not serve its layer sha256:{gone[0].sha256}", remedy)
