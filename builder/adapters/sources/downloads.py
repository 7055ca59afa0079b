"""Where the files of one `[[download]]` come from on this machine, for `lock` and `fetch` alike."""

import shutil
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from zstandard import ZstdError

from builder.adapters import download as transfer
from builder.adapters.archive import Entry, arranged, folder, symlink, tar_stream
from builder.adapters.cache import Cache
from builder.adapters.credentials import expanded
from builder.adapters.git_tree import Clone
from builder.adapters.hub import Hub
from builder.adapters.image_files import members_at
from builder.adapters.members import Member, Tree
from builder.adapters.registry import Repository
from builder.adapters.settings import Settings
from builder.adapters.sources.direct import adopt
from builder.adapters.sources.download_errors import about
from builder.errors import RefusedError, SurroundingsError
from builder.model.downloads import PACKED_TOP, Download
from builder.model.lock import DownloadedFile
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import track


class DownloadSource:
    def __init__(self, settings: Settings, download: Download, platform: Platform) -> None:
        self._platform = platform
        self.download, self.cache, self._settings = download, Cache(settings.cache_dir), settings
        self._written = expanded(download.address, download.origin)
        self.address = self.hub.endpoint if download.kind == "hf" else settings.mirrored(self._written)

    def reporting(self) -> AbstractContextManager[None]:
        is_hub = self.download.kind == "hf"
        is_mirrored = self._settings.hf_mirror if is_hub else self.address != self._written
        addresses = [self.address] if is_hub else [self.address, self._written]
        return about(self.download, addresses, ", through its mirror" if is_mirrored else "")

    def fetch(self, files: Sequence[DownloadedFile]) -> int:
        """Put those of the locked files that the source still has into the cache. Returns the bytes."""
        with self.reporting():
            if files[0].revision and self.download.kind != "hf":
                return files[0].size if self._pack_again(files[0]) else 0
            wanted = [
                transfer.Download(f.file, "its source", f.sha256, f.size, partial(self._remote, f))
                for f in files
            ]
            remedy = f"Find out why it changed. To accept that, run {upgrade_command(self.download)}"
            return self._download(f"Download {self.download.name}", wanted, remedy)[0]

    def has(self, file: DownloadedFile) -> bool:
        """Whether a locked file can still be had. This caches a repository or a path in an image."""
        with self.reporting():
            return (
                self._remote(file).exists() if self.download.kind in ("url", "hf") else self._pack_again(file)
            )

    @cached_property
    def hub(self) -> Hub:
        return Hub(self.download, self._settings.hf_mirror)

    @cached_property
    def reference(self) -> Reference:
        return Reference.parse(self.address)

    @cached_property
    def repository(self) -> Repository:
        return Repository(self.reference)

    @contextmanager
    def clone(self) -> Iterator[Clone]:
        source = self.download.source
        lfs_store = self.cache.folder("partial").absolute() / source
        with self.cache.scratch() as scratch, self.cache.exclusive(source):
            (scratch / "clone").mkdir()
            yield Clone(self._written, scratch / "clone", self._settings.mirrored, lfs_store)

    def pack_commit(self, commit: str) -> tuple[str, str] | None:
        """Cache a commit as a tar file. Returns the full commit and the hash, or None if it is gone."""
        with self.clone() as clone, track(f"Clone {self.download.name}"):
            if not (full := clone.check_out(commit)):
                return None
            shutil.rmtree(clone.lfs_store, ignore_errors=True)
            members = (replace(each, path=f"{PACKED_TOP}/{each.path}") for each in clone.members())
            return full, self._pack([Member(PACKED_TOP), *members], clone.folder.parent)

    def pack_image(self, digest: str) -> str | None:
        """Cache `path` of this image as a tar file. Returns its hash, or None if it is gone."""
        with malformed("the registry's manifest"):
            reference = replace(self.reference, digest=f"sha256:{digest}")
            if not (image := self.repository.read_image(reference, self._platform)):
                return None
        layers = [(layer["digest"], layer["size"]) for layer in image.manifest["layers"]]
        wanted = [
            transfer.Download(f"the layer {key}", "its source", key, size, partial(self.repository.blob, key))
            for key, size in dict(layers).items()
        ]
        with self.cache.scratch() as scratch:
            if self._download(f"Pull {self.download.name}", wanted, "Check the registry and its mirror.")[1]:
                return None
            with track(f"Read {self.download.name}"), malformed("a layer of the image"):
                paths = [self.cache.files.path(key) for key, _ in layers]
                return self._pack(
                    members_at(paths, self.download.path, PACKED_TOP, scratch / "files"), scratch
                )

    def _download(
        self, title: str, files: Sequence[transfer.Download], remedy: str
    ) -> tuple[int, list[transfer.Download]]:
        missing = [file for file in files if not self.cache.files.has(file.sha256)]
        return transfer.download_all(self.cache, self.cache.files, title, missing, remedy)

    def _remote(self, file: DownloadedFile) -> transfer.Remote:
        return self.hub.file(file.revision, file.file) if file.revision else transfer.Remote(self.address)

    def _pack_again(self, file: DownloadedFile) -> bool:
        if self.download.kind == "git":
            sha256 = packed[1] if (packed := self.pack_commit(file.revision or "")) else None
        else:
            sha256 = self.pack_image(file.revision or "")
        if sha256 not in (None, file.sha256):
            cause = f"it has the wrong hash: the lock says {file.sha256},\nbut {file.version} gives {sha256}"
            remedy = f"Check git's filters and the lock's history. Then run {upgrade_command(self.download)}"
            raise RefusedError(cause, remedy)
        return sha256 is not None

    def _pack(self, members: Iterable[Member], scratch: Path) -> str:
        with (scratch / "packed").open("wb") as file:
            file.writelines(tar_stream(arranged(map(_entry, Tree(members).members.values()))))
        return adopt(self.cache, scratch / "packed")[0]


def upgrade_command(download: Download) -> str:
    return f"imagebuild lock --upgrade-package {download.name}"


@contextmanager
def malformed(what: str) -> Iterator[None]:
    """Report what a server sent as malformed, if it cannot be parsed."""
    parsing = (ValueError, LookupError, TypeError, AttributeError)
    try:
        yield
    except (*parsing, tarfile.TarError, EOFError, zlib.error, ZstdError):
        raise SurroundingsError(
            f"{what} is malformed", "Check the server, its mirror and the proxy."
        ) from None


def _entry(member: Member) -> Entry:
    if member.content is None:
        return symlink(member.path, member.link) if member.link else folder(member.path)
    return Entry(member.path, member.content, 0o755 if member.executable else 0o644, identity=member.content)
