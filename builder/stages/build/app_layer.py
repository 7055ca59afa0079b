"""The user's files as layer entries, placed as Docker's COPY would place them."""

import hashlib
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from builder.adapters.archive import Entry, Slice, folder, parents, symlink
from builder.adapters.cache import Cache
from builder.errors import InputError, Origin
from builder.model.layout import CONDA_PREFIX, GID, MAIN_PREFIX, UID
from builder.model.oci import Layer
from builder.model.plan import App, AppFile
from builder.stages.build.seal import opened


def app_entries(step: App, cache: Cache, debian: Sequence[Layer]) -> Iterator[Entry]:
    """The app layer's entries. Parent folders keep the owner and mode they have in the Debian layers."""
    existing = {entry.path: entry for layer in debian for entry in _folders_and_links(cache, layer)}
    for copy in step.copies:
        top = _resolve(copy.folder.strip("/"), existing)
        files = [
            (_resolve(posixpath.join(top, file.path), existing, last=False), file) for file in copy.files
        ]
        folders = {top, *parents(top), *(parent for path, _ in files for parent in parents(path))}
        for path in folders - {""}:
            in_prefix = f"/{path}/".startswith((f"{CONDA_PREFIX}/", f"{MAIN_PREFIX}/"))
            yield existing.get(path) or (folder(path) if in_prefix else folder(path, uid=UID, gid=GID))
        for path, file in files:
            if file.link is not None:
                yield symlink(path, file.link, UID, GID)
            elif file.sha256:
                content = _Unchanged(file, file.source.stat().st_size)
                yield Entry(path, content, 0o755 if file.executable else 0o644, uid=UID, gid=GID)
            else:
                yield existing.get(path) or folder(path, uid=UID, gid=GID)


@dataclass(frozen=True)
class _Unchanged:
    """A file's content, checked against the hash in the step's key so that no other bytes get cached."""

    file: AppFile
    size: int

    def chunks(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in Slice(self.file.source, 0, self.size).chunks():
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != self.file.sha256:
            raise InputError("the file changed during the build", "Build again.", Origin(self.file.source))


def _resolve(path: str, existing: dict[str, Entry], *, last: bool = True, depth: int = 0) -> str:
    """Resolve the image's symlinks in a path. A folder entry named /bin would replace that link."""
    done, names = "", path.split("/")
    for index, name in enumerate(names, 1):
        parent, done = done, posixpath.join(done, name)
        if (entry := existing.get(done)) and entry.link and (last or index < len(names)) and depth < 40:
            target = posixpath.normpath(posixpath.join("/", parent, entry.link)).strip("/")
            done = _resolve(target, existing, depth=depth + 1)
    return done


def _folders_and_links(cache: Cache, layer: Layer) -> list[Entry]:
    key = layer.diff_id.removeprefix("sha256:")
    if (rows := cache.read_record("folders", key)) is None:
        with opened(cache.blobs, layer) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            members = (member for member in tar if member.isdir() or member.issym())
            rows = [
                (posixpath.normpath(m.name).lstrip("/"), m.mode, m.uid, m.gid, m.linkname) for m in members
            ]
        cache.write_record("folders", key, rows)
    return [symlink(path, link) if link else folder(path, *owner) for path, *owner, link in rows]
