"""The user's files as layer entries, placed among the files of the layers below."""

import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from builder.adapters.archive import Entry, Slice, folder, parents, symlink
from builder.adapters.cache import Cache
from builder.errors import InputError, Origin
from builder.model.oci import Layer
from builder.model.plan import App, AppFile
from builder.stages.build.references import pull
from builder.stages.build.seal import opened
from builder.stages.plan import placement
from builder.stages.plan.scripts.place_files import Misplaced, Node, Placement

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


def app_entries(step: App, cache: Cache, below: Sequence[Layer]) -> Iterator[Entry]:
    """The app layer's entries. Folders that exist below keep their owner and mode."""
    places = _placed(step, _Ground(cache, below))
    sources = placement.sources(step)

    def file_entry(path: str, node: Node) -> Entry:
        file = sources[node.source]
        return Entry(
            path, _Unchanged(file, file.source.stat().st_size), node.mode, uid=node.uid, gid=node.gid
        )

    yield from placed_entries(places, file_entry)


def paths_looked_at(step: App, cache: Cache, below: Sequence[Layer]) -> dict[str, Node | None]:
    """All that placing the app has to know of the layers below."""
    _placed(step, ground := _Ground(cache, below))
    return ground.asked


def ground_key(layers: Sequence[Layer]) -> str:
    return hashlib.sha256(" ".join(layer.diff_id for layer in layers).encode()).hexdigest()


class _Ground:
    """The files below the app. The layers are read only for a path that no pushed image has told of."""

    def __init__(self, cache: Cache, layers: Sequence[Layer]) -> None:
        self._cache, self._layers = cache, layers
        told = cache.read_record("paths", ground_key(layers)) or {}
        self._told = {path: fields and Node(*fields) for path, fields in told.items()}
        self.asked: dict[str, Node | None] = {}

    @cached_property
    def _files(self) -> dict[str, Node]:
        return files_of(self._cache, self._layers)

    def get(self, path: str) -> Node | None:
        if path not in self.asked:
            if (parent := posixpath.dirname(path)) and not self.get(parent):
                return None
            self.asked[path] = self._told[path] if path in self._told else self._files.get(path)
        return self.asked[path]


def _placed(step: App, ground: _Ground) -> Placement:
    places = Placement(ground.get, placement.USERS_FOLDER, placement.PREFIXES)
    try:
        for copy in placement.copies(step):
            places.add(copy)
    except Misplaced as error:
        raise InputError(str(error), "Copy it to another path, or list it in .dockerignore.") from None
    return places


def placed_entries(places: Placement, file_entry: Callable[[str, Node], Entry]) -> Iterator[Entry]:
    for path, node in places.placed.items():
        if node.kind == "folder":
            yield folder(path, node.mode, node.uid, node.gid)
        elif node.kind == "link":
            yield symlink(path, node.link, node.uid, node.gid)
        else:
            yield file_entry(path, node)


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


def files_of(cache: Cache, layers: Sequence[Layer]) -> dict[str, Node]:
    """The file system that the layers make. A base image's may delete what is below them."""
    files: dict[str, Node] = {}
    for layer in layers:
        added, emptied = {}, []
        for path, *fields in listing(cache, layer):
            parent, name = posixpath.split(path)
            if name == _OPAQUE:
                emptied.append(posixpath.join(parent, ""))
            elif name.startswith(_WHITEOUT):
                deleted = posixpath.join(parent, name.removeprefix(_WHITEOUT))
                files.pop(deleted, None)
                emptied.append(f"{deleted}/")
            else:
                added[path] = Node(*fields)
        # A base image's layer may leave out the folders of its files, and an engine then makes them.
        implied = {parent for path in added for parent in parents(path)} - added.keys()
        if starts := tuple(emptied):
            files = {path: node for path, node in files.items() if not path.startswith(starts)}
        files |= dict.fromkeys(implied - files.keys(), Node("folder")) | added
    return files


def remember_listing(cache: Cache, layer: Layer, nodes: Mapping[str, Node]) -> None:
    """Spare `listing` from reading a large layer whose contents are known."""
    rows = [(path, "file") if node.kind == "file" else (path, *node[:5]) for path, node in nodes.items()]
    cache.write_record("listings", layer.diff_id.removeprefix("sha256:"), rows)


def listing(cache: Cache, layer: Layer) -> list[tuple[str, *tuple[Any, ...]]]:
    """Each path in a layer, followed by the fields of its `Node`."""

    def fields(member: tarfile.TarInfo) -> tuple[object, ...]:
        if member.isdir():
            return ("folder", member.mode, member.uid, member.gid)
        return ("link", 0o777, 0, 0, member.linkname) if member.issym() else ("file",)

    key = layer.diff_id.removeprefix("sha256:")
    if (rows := cache.read_record("listings", key)) is None:
        pull(cache, [layer])
        with opened(cache.blobs, layer) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            rows = [(posixpath.normpath(member.name).lstrip("/"), *fields(member)) for member in tar]
        cache.write_record("listings", key, rows)
    return list(rows)
