"""A spec's `[[download]]` tables for one platform. A lock refers to each by a name that holds no host."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import unquote, urlsplit

from builder.errors import InputError, Origin
from builder.model.definition import Definition
from builder.model.lock import LockedDownload
from builder.model.plan import Step
from builder.model.platform import Platform
from builder.model.sources import without_login

Kind = Literal["url", "git", "hf", "image"]
KINDS: tuple[Kind, ...] = ("url", "git", "hf", "image")

HUB_CACHE = "/opt/huggingface/hub"
"""Where a model with no `to` goes, laid out as the Hub's client keeps its cache."""


@dataclass(frozen=True)
class Download:
    name: str
    """Its name in reports and for `--upgrade-package`."""
    kind: Kind
    address: str
    """The value of its `kind`'s key. A `${NAME}` in it is not yet expanded."""
    origin: Origin
    to: str | None
    sha256: str = ""
    unpack: bool = False
    strip: int = 0
    executable: bool = False
    rev: str = ""
    patterns: tuple[str, ...] = ()
    path: str = ""

    @property
    def source(self) -> str:
        """Its source name in a lock, which changes with whatever decides the locked files."""
        inputs = [
            self.kind,
            without_login(self.address),
            self.sha256,
            self.unpack,
            self.rev,
            self.patterns,
            self.path,
        ]
        return f"download-{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:10]}"

    @property
    def filename(self) -> str:
        """For `url`, the last part of the address."""
        return unquote(urlsplit(self.address).path).rstrip("/").rpartition("/")[2]


@dataclass(frozen=True, eq=False, kw_only=True)
class Downloaded(Step):
    """Places one download's `files` in the image, in a layer of their own or in several."""

    download: Download
    locked: LockedDownload
    layer_names: tuple[str, ...]


def downloads_of(definition: Definition, platform: Platform) -> list[Download]:
    found = [_download(definition, index, platform) for index in range(len(definition.spec.download))]
    uses = Counter(name.lower() for name, _ in {(each.name, each.source) for each in found})
    return [
        replace(each, name=f"{each.name}-{each.source[-6:]}") if uses[each.name.lower()] > 1 else each
        for each in found
    ]


def _download(definition: Definition, index: int, platform: Platform) -> Download:
    table = definition.spec.download[index]
    kind = next(kind for kind in KINDS if getattr(table, kind))
    sha256 = table.sha256
    if isinstance(sha256, dict) and not (sha256 := {str(k): v for k, v in sha256.items()}.get(platform.arch)):
        origin = definition.origin("download", index, "sha256")
        raise InputError(f"sha256 has no hash for {platform.arch}", "Add it, or change platforms.", origin)
    download = Download(
        name="",
        kind=kind,
        address=platform.filled_in(getattr(table, kind)),
        origin=definition.origin("download", index, kind),
        to=table.to and platform.filled_in(table.to),
        sha256=sha256 or "",
        unpack=table.unpack,
        strip=table.strip,
        executable=table.executable,
        rev=table.rev or "",
        patterns=tuple(sorted(set(map(platform.filled_in, table.files)))),
        path=platform.filled_in(table.path or ""),
    )
    return replace(download, name=_name(download))


def _name(download: Download) -> str:
    last = download.address.rstrip("/").rpartition("/")[2]
    names = {
        "url": download.filename,
        "git": last.rpartition(":")[2].removesuffix(".git"),
        "hf": last,
        "image": re.split("[:@]", last)[0],
    }
    return re.sub(r"[^A-Za-z0-9._]+", "-", names[download.kind])[:60].strip("-._") or "download"
