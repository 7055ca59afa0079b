"""Asks a download's source what it has now."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from builder.adapters.download import Transfers, download_unknown
from builder.adapters.hub import HubFile
from builder.adapters.members import Member, Tree, parts_of, taken_by
from builder.adapters.sources.downloads import DownloadSource, malformed, upgrade_command
from builder.adapters.unpack import unpacked
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.downloads import Download
from builder.model.layering import MAX_LAYER_BYTES
from builder.model.lock import DownloadedFile, LockedDownload
from builder.model.oci import digest_of
from builder.model.wording import human_size
from builder.progress import log, track
from builder.stages.lock.job import LockJob

_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*(<!--[^>]*>\s*)*<(!doctype\s+html|html)", re.IGNORECASE)


class Resolver:
    def __init__(self, job: LockJob, tables: Sequence[Download], old: LockedDownload | None) -> None:
        """The tables have one source, and may differ in where they put its files."""
        self._job, self._tables, self._download, self._old = job, tables, tables[0], old
        self._source = DownloadSource(job.project.settings, tables[0], job.platform)
        self._cache = job.project.cache
        self._intact = old if old and job.gone.isdisjoint(file.sha256 for file in old.files) else None

    def resolve(self) -> LockedDownload:
        by_kind = {"url": self._url, "git": self._git, "hf": self._hub, "image": self._image}
        with self._source.reporting(), self._cache.in_use():
            return by_kind[self._download.kind]()

    def _url(self) -> LockedDownload:
        download, sha256 = self._download, self._download.sha256
        if sha256 and self._intact:
            return self._intact
        if not (sha256 and self._cache.files.has(sha256)):
            with track(f"Download {download.name}") as progress:
                found = download_unknown(self._cache, self._source.address, download.name, progress, sha256)
            if not found:
                raise InputError("there is no file at its address", "Correct the address.")
            sha256 = found[0]
        self._warn_of_page(sha256)
        if download.sha256 not in ("", sha256):
            cause = f"it has the wrong hash: the spec says {download.sha256},\nbut its source served {sha256}"
            raise RefusedError(cause, "Find out why they differ before you change sha256.")
        if self._old and (before := self._old.pin.sha256) != sha256:
            self._warn(f"has changed at the same address, from SHA-256 {before[:12]} to {sha256[:12]}")
        return self._single(download.filename, sha256)

    def _git(self) -> LockedDownload:
        rev = self._download.rev
        with self._source.clone() as clone:
            found = clone.look_up(rev)
        commit, is_tag = found or (rev.lower() if re.fullmatch("[0-9a-fA-F]{4,64}", rev) else "", False)
        if commit and (kept := self._unmoved(commit)):
            return kept
        if not (packed := commit and self._source.pack_commit(commit)):
            raise InputError(
                f"the repository has no {rev or 'commit'}", "Set rev to a branch, a tag or a commit."
            )
        return self._single("repository.tar", packed[1], packed[0], is_tag)

    def _image(self) -> LockedDownload:
        source, platform = self._source, self._job.platform
        with malformed("the registry's manifest"):
            image = source.repository.read_image(source.reference, platform)
        digest = digest_of(image.document).removeprefix("sha256:") if image else ""
        if digest and (kept := self._unmoved(digest)):
            return kept
        if not (sha256 := digest and source.pack_image(digest)):
            remedy = "Correct the reference, or take that platform out of `platforms`."
            raise InputError(f"the image does not exist for {platform}", remedy)
        return self._single("files.tar", sha256, digest)

    def _hub(self) -> LockedDownload:
        download, hub = self._download, self._source.hub
        with malformed("the Hub's answer"):
            commit, is_tag = hub.look_up(download.rev)
            if kept := self._unmoved(commit):
                return kept
            listed = hub.files(commit, download.patterns)
        Tree(Member(file.path, link="file") for file in listed)
        self._warn_of_large((file.path, file.size) for file in listed)
        hashes = {file: file.sha256 for file in listed if re.fullmatch("[0-9a-f]{64}", file.sha256)}
        # The Hub has no SHA-256 of the small files that it keeps in git.
        unknown = [file for file in listed if file not in hashes]

        def learn(file: HubFile) -> int:
            found = download_unknown(self._cache, hub.file(commit, file.path), download.name, progress)
            if not found or found[1] != file.size:
                cause = f"the Hub does not serve {file.path} as it lists it"
                raise SurroundingsError(cause, "Check the mirror and the proxy, then try again.")
            hashes[file] = found[0]
            return file.size

        with track(f"Download the small files of {download.name}", sum(f.size for f in unknown)) as progress:
            Transfers(progress).run(learn, unknown)
        with malformed("the Hub's answer"):
            files = tuple(self._file(file.path, hashes[file], file.size, commit) for file in listed)
        return LockedDownload(kind="hf", is_tag=is_tag, files=files)

    def _unmoved(self, revision: str) -> LockedDownload | None:
        """The old entry, if it is at this revision and can still be fetched. Refuses a tag that has moved."""
        if not (old := self._old):
            return None
        download, before = self._download, old.pin.revision or ""
        is_named = canonicalize_name(download.name) in map(
            canonicalize_name, self._job.options.upgrade_packages
        )
        if before.startswith(revision):
            # Naming it is also the remedy for a packed file that no longer has its hash.
            is_doubted = is_named and download.is_archive and not self._cache.files.has(old.pin.sha256)
            return None if is_doubted else self._intact
        if old.is_tag and not is_named:
            cause = f"the tag {download.rev} has moved from {before[:12]} to {revision[:12]}"
            remedy = f'Find out why. Then run {upgrade_command(download)}, or stay with rev = "{before}".'
            raise RefusedError(cause, remedy)
        return None

    def _single(
        self, name: str, sha256: str, revision: str | None = None, is_tag: bool = False
    ) -> LockedDownload:
        download, path = self._download, self._cache.files.path(sha256)
        size, contents = path.stat().st_size, {}
        if self._old and (self._old.pin.sha256, self._old.pin.revision) == (sha256, revision):
            return self._old
        if download.is_archive:
            with track(f"Check {download.name}"), unpacked(path, None) as members:
                for table in self._tables:
                    taken_by(members, table)
                parts = parts_of(members)
                self._warn_of_large((each.path, each.content.size) for each in members if each.content)
            contents = {"parts": max(parts.values(), default=0) + 1, "unpacked": sum(c.size for c in parts)}
        else:
            self._warn_of_large([(name, size)])
        file = self._file(name, sha256, size, revision, **contents)
        return LockedDownload(kind=download.kind, is_tag=is_tag, files=(file,))

    def _file(self, path: str, sha256: str, size: int, revision: str | None, **more: Any) -> DownloadedFile:
        names = {"name": self._download.name, "source": self._download.source, "file": path}
        version = (revision or sha256)[:12]
        return DownloadedFile(version=version, size=size, sha256=sha256, revision=revision, **names | more)

    def _warn_of_page(self, sha256: str) -> None:
        names = [self._download.filename, *(table.to or "" for table in self._tables)]
        with self._cache.files.path(sha256).open("rb") as file:
            start = file.read(1024)
        if _HTML.match(start) and not any(name.lower().endswith((".html", ".htm")) for name in names):
            self._warn("is an HTML page. Its address may lead to a login or a preview, and not to the file")

    def _warn_of_large(self, files: Iterable[tuple[str, int]]) -> None:
        for path, size in files:
            if size > MAX_LAYER_BYTES:
                outcome = f"build will refuse it unless it compresses to {human_size(MAX_LAYER_BYTES)}"
                self._warn(f"has {path!r} of {human_size(size)}. A file must fit in one layer, so {outcome}")

    def _warn(self, text: str) -> None:
        log.warning("%s: the download %s %s", self._download.origin, self._download.name, text)
