"""The Debian and Python packages inside a `[base] image`."""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from builder.adapters.archive import decompressed, parents
from builder.adapters.cache import Cache
from builder.adapters.sources.base_image import DPKG_STATUS, OS_RELEASE
from builder.formats.debian_copyright import paragraphs, source_package
from builder.model.lock import LockedBase
from builder.model.metadata import FORMAT, Contained, Facts
from builder.stages.lock.metadata.archives import tar_content
from builder.stages.lock.metadata.bundled import METADATA, distribution_at
from builder.stages.lock.metadata.debs import documented

_RECORDS = f"layer-metadata-{FORMAT}"
_DISTRIBUTION = re.compile(rf".+/(site|dist)-packages/(.+/)?{METADATA}")


def base_facts(cache: Cache, base: LockedBase) -> Facts:
    """The layers must be in the cache. Each is read once, whichever images share it."""
    files: dict[str, Any] = {}
    for layer in base.layers:
        if (read := cache.read_record(_RECORDS, layer.sha256)) is None:
            cache.write_record(_RECORDS, layer.sha256, read := _read_layer(cache.files.path(layer.sha256)))
        hidden = set(read["deleted"])
        files = {path: each for path, each in files.items() if hidden.isdisjoint([path, *parents(path)])}
        files |= read["written"]
    python = (Contained(**files[path]) for path in files if _DISTRIBUTION.fullmatch(path))
    return Facts(
        name=base.manifest.name,
        release=next((files[path] for path in OS_RELEASE if path in files), None),
        contains=tuple(
            sorted([*_debs(files), *python], key=lambda p: (p.kind, p.name, p.path or p.arch or ""))
        ),
    )


def _debs(files: dict[str, Any]) -> Iterator[Contained]:
    for package in files.get(DPKG_STATUS, ()):
        folder = f"usr/share/doc/{package['name']}"
        yield Contained(**package | (files.get(f"{folder}/copyright") or files.get(folder) or {}))


def _read_layer(path: Path) -> dict[str, Any]:
    """The paths that a layer deletes, and what each of its files says about packages."""
    deleted, written = [], dict[str, Any]()
    with decompressed(path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            name = posixpath.normpath(member.name).lstrip("/")
            if whiteout := re.fullmatch(r"(.*/)?\.wh\.(?:\.wh\.\.opq|([^/]+))", name):
                deleted.append("".join(whiteout.groups("")).rstrip("/"))
            elif package := documented(name, tar, member):
                written[name] = package.model_dump(exclude_defaults=True)
            elif name == DPKG_STATUS:
                written[name] = list(_installed(tar_content(tar, member).decode(errors="replace")))
            elif name in OS_RELEASE and (
                found := re.search(rb"VERSION_ID=\W?([\d.]+)", tar_content(tar, member))
            ):
                written[name] = found[1].decode()
            elif _DISTRIBUTION.fullmatch(name):
                for each in distribution_at(f"/{name}", tar_content(tar, member)):
                    written[name] = each.model_dump()
    return {"deleted": deleted, "written": written}


def _installed(status: str) -> Iterator[dict[str, str | None]]:
    for each in paragraphs(status):
        if each.get("Status", "").endswith(" installed"):
            source, version = source_package(each)
            own = {"name": each["Package"], "version": each["Version"], "arch": each["Architecture"]}
            yield {"kind": "deb", **own, "source": source, "source_version": version}
