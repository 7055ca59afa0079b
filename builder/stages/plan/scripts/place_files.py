"""Decides where copied files go among the image's own, for `build` and the Dockerfile alike.

Usage: place_files.py FOLDER, which moves the copies that FOLDER/copies.json lists to FOLDER/placed. That
holds them at their paths from the root, below folders that are as the image has them.
"""

from __future__ import annotations

import json
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

_MOST_LINKS = 40


class Node(NamedTuple):
    kind: str
    """One of folder, link and file."""
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    link: str = ""
    source: str = ""
    """For a copied file: its copy's number and its path there."""


class Copy(NamedTuple):
    folder: str
    files: dict[str, Node]
    own_name: str | None
    written_at: str


class Misplaced(Exception):
    pass


class Placement:
    def __init__(self, in_image: Callable[[str], Node | None], user: Node, prefixes: Iterable[str]) -> None:
        """`user` is a new folder of the user's. Paths are relative to the root."""
        self._in_image, self._user = in_image, user
        self._prefixes = tuple(f"{prefix}/" for prefix in prefixes)
        self.placed: dict[str, Node] = {}

    def add(self, copy: Copy) -> None:
        try:
            top = self._enter(copy.folder)
            for name, node in copy.files.items():
                self._place(posixpath.join(top, name), node, copy.own_name)
        except Misplaced as error:
            raise Misplaced(f"{copy.written_at}: {error}") from None

    def _place(self, path: str, node: Node, own_name: str | None) -> None:
        path = posixpath.join(self._enter(posixpath.dirname(path)), posixpath.basename(path))
        there = self._at(path)
        if node.kind == "folder":
            if there:
                self._enter(path)
            self.placed[path] = there or node
        elif not there or there.kind == node.kind == "link" or not self._is_folder(path):
            self.placed[path] = node
        elif own_name:
            self._place(posixpath.join(path, own_name), node, None)
        else:
            raise Misplaced(f"/{path} is a folder in the image, and a {node.kind} cannot replace it")

    def _enter(self, folder: str) -> str:
        """Add a folder with its parents, and return its path without links."""
        path = ""
        for name in filter(None, self._resolved(folder).split("/")):
            path = posixpath.join(path, name)
            new = Node("folder") if f"/{path}/".startswith(self._prefixes) else self._user
            self.placed[path] = self._at(path) or new
            if self.placed[path].kind != "folder":
                raise Misplaced(f"/{path} is a file in the image, and a folder cannot replace it")
        return path

    def _is_folder(self, path: str) -> bool:
        real = self._resolved(path)
        there = self._at(real) if real else self._user
        return there is not None and there.kind == "folder"

    def _resolved(self, path: str) -> str:
        done, waiting, links = "", path.split("/"), 0
        while waiting:
            step = posixpath.normpath(posixpath.join("/", done, waiting.pop(0)))[1:]
            there = self._at(step) if step else None
            if not there or there.kind != "link":
                done = step
            elif (links := links + 1) > _MOST_LINKS:
                raise Misplaced(f"/{step} is a link that leads in a circle")
            else:
                done = "" if there.link.startswith("/") else done
                waiting = there.link.split("/") + waiting
        return done

    def _at(self, path: str) -> Node | None:
        return self.placed.get(path) or self._in_image(path)


def on_disk(path: str) -> Node | None:
    try:
        status = os.lstat(f"/{path}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        return Node("link", link=os.readlink(f"/{path}"))
    kind = "folder" if stat.S_ISDIR(status.st_mode) else "file"
    return Node(kind, stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)


def main(folder: str) -> None:
    with open(f"{folder}/copies.json", "rb") as file:
        user, prefixes, copies = json.load(file)
    placement = Placement(on_disk, Node(*user), prefixes)
    for top, files, own_name, written_at in copies:
        try:
            placement.add(
                Copy(top, {name: Node(*node) for name, node in files.items()}, own_name, written_at)
            )
        except Misplaced as error:
            sys.exit(f"error: {error}")
    os.mkdir(f"{folder}/placed")
    for name, node in sorted(placement.placed.items()):
        path = f"{folder}/placed/{name}"
        if node.kind == "folder":
            os.mkdir(path)
        elif node.kind == "link":
            os.symlink(node.link, path)
        else:
            os.rename(f"{folder}/{node.source}", path)
        os.lchown(path, node.uid, node.gid)
        if node.kind != "link":
            os.chmod(path, node.mode)


if __name__ == "__main__":
    main(sys.argv[1])
