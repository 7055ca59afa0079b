"""A spec's `[[download]]` tables for one platform. A lock refers to each by a name that holds no host."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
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

PACKED_TOP = "content"
"""The top entry of the tar file that a repository, or a path in an image, is packed into."""

PART_BYTES = 9_000_000_000
"""The most that is packed into one layer. The rest of a layer's limit is room for what does not compress."""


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
        """For `url` and `image`, the last part of the address or path, if that can name a file."""
        path = self.path or unquote(urlsplit(self.address).path)
        name = path.rstrip("/").rpartition("/")[2]
        return name if name.strip(".") and name.isprintable() else "download"

    @property
    def is_archive(self) -> bool:
        """Whether its locked file is unpacked. A repository or a path in an image is a tar file."""
        return self.unpack or self.kind in ("git", "image")

    @property
    def hub_repository(self) -> tuple[str, str]:
        """For `hf`, the repository's type and name."""
        name = self.address.removeprefix("datasets/")
        return "model" if name == self.address else "dataset", name


@dataclass(frozen=True, eq=False, kw_only=True)
class Downloaded(Step):
    """Places one download's `files` in the image, in a layer of their own or in several."""

    download: Download
    locked: LockedDownload
    layer_names: tuple[str, ...]
    to: str
    """Its normalised path in the image."""
    is_folder: bool = False
    """Whether `to` is known to be a folder, which a single file then goes into."""
    refs: tuple[str, ...] = ()
    """For a model in the Hub's cache, the revisions that load it."""

    def facts(self) -> Mapping[str, object]:
        download = self.download
        is_cached_model = download.to is None
        return {
            "the path": [self.to, self.is_folder],
            "the kind of download": [download.kind, download.unpack, download.strip, download.executable],
            "the file's name": download.filename if download.kind in ("url", "image") else None,
            "the model's revision": [self.locked.files[0].revision, self.refs] if is_cached_model else None,
            "the split into layers": [PART_BYTES, self.layer_names],
        }


def part_numbers(files: Iterable[tuple[str, int]]) -> list[int]:
    """The layer, from 0, of each file that is given by its path and size. Layers are filled in order."""
    numbers, number, used = [], 0, 0
    for path, size in files:
        # A file in a layer also has up to two headers, and padding.
        size += 2048 + len(path)
        if used and used + size > PART_BYTES:
            number, used = number + 1, 0
        used += size
        numbers.append(number)
    return numbers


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
