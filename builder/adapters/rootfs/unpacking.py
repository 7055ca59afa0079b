"""Writing layers into a root, as an engine does. The process is inside that root, so no link leads out."""

import os
import posixpath
import shutil
import tarfile
from contextlib import suppress
from typing import IO

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_CHUNK = 1 << 20


def unpack(tar: tarfile.TarFile, folder: str, *, is_layer: bool) -> None:
    written: set[str] = set()
    folders: list[tuple[str, float]] = []
    while member := tar.next():
        path = posixpath.normpath(f"{folder.rstrip('/')}/{member.name.lstrip('/')}")
        parent, name = posixpath.split(path)
        if parent not in written:
            os.makedirs(parent, exist_ok=True)
        if is_layer and name == _OPAQUE:
            _empty(parent, written)
        elif is_layer and name.startswith(_WHITEOUT):
            remove(posixpath.join(parent, name.removeprefix(_WHITEOUT)))
        elif name and not member.ischr() and not member.isblk():
            _write(tar, member, path, folder)
            written.add(path)
            if member.isdir():
                folders.append((path, member.mtime))
    for path, time in folders:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.utime(path, (time, time))


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        shutil.rmtree(path)
    except (FileNotFoundError, NotADirectoryError):
        pass


def _empty(folder: str, written: set[str]) -> None:
    """Remove what lower layers put into the folder."""
    for each in list(os.scandir(folder)):
        if each.path not in written:
            remove(each.path)
        elif each.is_dir(follow_symlinks=False):
            _empty(each.path, written)


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: str, folder: str) -> None:
    if not (member.isdir() and os.path.isdir(path) and not os.path.islink(path)):
        remove(path)
    if member.isdir():
        os.makedirs(path, exist_ok=True)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.isfifo():
        os.mkfifo(path)
    elif member.islnk():
        # A copy, because in an engine a step that changes a lower layer's file leaves its other names alone.
        shutil.copyfile(posixpath.join(folder, member.linkname), path, follow_symlinks=False)
    elif source := tar.extractfile(member):
        _copy(source, path)
    os.lchown(path, member.uid, member.gid)
    if not os.path.islink(path):
        os.chmod(path, member.mode)
    os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


def _copy(source: IO[bytes], path: str) -> None:
    with open(path, "xb") as file:
        shutil.copyfileobj(source, file, _CHUNK)
