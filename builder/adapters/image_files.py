"""Takes a file or a folder out of an image's layers, as `COPY --from` does."""

import posixpath
import stat
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from builder.adapters.archive import CHUNK, Slice, decompressed
from builder.adapters.members import Member, link_member, unsafe
from builder.adapters.unpack import headers
from builder.errors import InputError

_MAX_LINKS = 40


@dataclass(frozen=True, slots=True)
class _File:
    layer: Path
    offset: int
    size: int
    executable: bool
    is_sparse: bool


@dataclass(slots=True)
class _Folder:
    # A link is its target, and a device or a pipe is None.
    entries: dict[str, "_Folder | _File | str | None"] = field(default_factory=dict)


_Node = _Folder | _File | str | None


def members_at(layers: Sequence[Path], path: str, top: str, spool: Path) -> list[Member]:
    """What is at `path`, under the name `top`. The files' contents are copied into `spool`."""
    root = _Folder()
    for layer in layers:
        _apply(root, layer)
    if (found := _find(root, path)) is None:
        raise InputError(f"the image has no file or folder {path}", "Correct path.")
    nodes = dict(_walk(found, top))
    contents = _copy_out({node for node in nodes.values() if isinstance(node, _File)}, spool)

    def member(name: str, node: _Node) -> Member:
        if isinstance(node, _File):
            return Member(name, contents[node], node.executable)
        return link_member(name, node) if isinstance(node, str) else Member(name)

    return [member(name, node) for name, node in nodes.items()]


def _apply(root: _Folder, layer: Path) -> None:
    added: list[tuple[str, _Node, str]] = []
    with decompressed(layer) as stream, tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as tar:
        for header in headers(tar):
            path = posixpath.normpath(f"/{header.name.lstrip('/')}")
            parent, name = posixpath.split(path)
            if not name.startswith(".wh."):
                added.append((path, _node(header, layer), header.linkname if header.islnk() else ""))
            # A whiteout hides only what lower layers have, so this layer's entries wait until the end.
            elif isinstance(folder := _find(root, parent), _Folder):
                if name == ".wh..wh..opq":
                    folder.entries.clear()
                folder.entries.pop(name.removeprefix(".wh."), None)
    for path, node, hard_link in added:
        parent, name = posixpath.split(path)
        if hard_link:
            beside = _find(root, posixpath.dirname(hard_link))
            node = beside.entries.get(posixpath.basename(hard_link)) if isinstance(beside, _Folder) else None
            node = None if isinstance(node, _Folder) else node
        folder = _find(root, parent, create=True)
        if name and isinstance(folder, _Folder):
            stays = isinstance(node, _Folder) and isinstance(folder.entries.get(name), _Folder)
            folder.entries[name] = folder.entries[name] if stays else node


def _node(header: tarfile.TarInfo, layer: Path) -> _Node:
    if header.isfile():
        executable = bool(header.mode & stat.S_IXUSR)
        return _File(layer, header.offset_data, header.size, executable, header.issparse())
    return _Folder() if header.isdir() else header.linkname if header.issym() else None


def _find(root: _Folder, path: str, *, create: bool = False) -> _Node:
    """Follow a path and the links in it. Neither `..` nor a link leads above the root."""
    trail: list[_Node] = [root]
    waiting, links = path.split("/"), 0
    while waiting:
        name, folder = waiting.pop(0), trail[-1]
        if name in ("", "."):
            continue
        if not isinstance(folder, _Folder):
            return None
        if name == "..":
            trail = trail[:-1] or [root]
            continue
        node = folder.entries.setdefault(name, _Folder()) if create else folder.entries.get(name)
        if not isinstance(node, str):
            trail.append(node)
        elif (links := links + 1) > _MAX_LINKS:
            return None
        else:
            trail, waiting = [root] if node.startswith("/") else trail, node.split("/") + waiting
    return trail[-1]


def _walk(top: _Node, name: str) -> Iterator[tuple[str, _Node]]:
    waiting = [(name, top)]
    while waiting:
        path, node = waiting.pop()
        if isinstance(node, _File) and node.is_sparse:
            raise unsafe(path, "is a sparse file, which a layer cannot hold")
        if node is not None:
            yield path, node
        if isinstance(node, _Folder):
            waiting += [(f"{path}/{name}", child) for name, child in node.entries.items()]


def _copy_out(files: set[_File], spool: Path) -> dict[_File, Slice]:
    contents = {}
    with spool.open("wb") as copy:
        for layer in {file.layer for file in files}:
            with decompressed(layer) as stream:
                for file in sorted((f for f in files if f.layer == layer), key=lambda file: file.offset):
                    contents[file] = Slice(spool, copy.tell(), file.size)
                    stream.seek(file.offset)
                    for done in range(0, file.size, CHUNK):
                        copy.write(stream.read(min(CHUNK, file.size - done)))
    return contents
