"""The files of a download, and the rules that keep them inside its folder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from builder.adapters.archive import Content, parents
from builder.errors import InputError, RefusedError
from builder.model.downloads import Download, part_numbers

# These keep a build's memory under 400 MB.
MAX_ENTRIES, MAX_NAME_BYTES = 150_000, 15_000_000
_MAX_DEPTH, _MAX_PATH_BYTES, _MAX_PART_BYTES = 100, 3800, 255

TOO_LARGE = "Split it into several downloads, or leave out unpack and unpack it where it is used."


@dataclass(frozen=True, slots=True)
class Member:
    """A file, a link or, with neither content nor link, a folder. Hard links share their content."""

    path: str
    content: Content | None = None
    executable: bool = False
    link: str = ""

    @property
    def is_folder(self) -> bool:
        return self.content is None and not self.link


def unsafe(name: str, problem: str) -> RefusedError:
    remedy = "Do not use this download as it is, and tell its publisher."
    return RefusedError(f"its entry {name[:200]!r} {problem}", remedy)


def too_many() -> RefusedError:
    limits = f"{MAX_ENTRIES:,} entries, or more than {MAX_NAME_BYTES:,} bytes of names"
    return RefusedError(f"it has more than {limits}", TOO_LARGE)


def normal_path(name: str) -> str:
    """The name as a path below the download's folder, which is itself the empty path."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise unsafe(name, "points outside its folder")
    if any(part.startswith(".wh.") for part in parts):
        raise unsafe(name, "has a name that starts with .wh., which deletes a file in a layer")
    too_long = _length(name) > _MAX_PATH_BYTES or any(_length(part) > _MAX_PART_BYTES for part in parts)
    if too_long or len(parts) > _MAX_DEPTH or "\0" in name:
        raise unsafe(name, "has a name that is too long, too deep or not valid")
    return "/".join(parts)


def link_member(path: str, target: str) -> Member:
    if not 0 < _length(target) <= _MAX_PATH_BYTES or "\0" in target:
        raise unsafe(path, "is a link with no valid target")
    return Member(path, link=target)


def _length(name: str) -> int:
    return len(name.encode(errors="surrogateescape"))


class Tree:
    """Members by path, each after the folders that hold it. A later file replaces an earlier one."""

    def __init__(self, members: Iterable[Member] = ()) -> None:
        self.members: dict[str, Member] = {}
        self._entries = self._name_bytes = 0
        for member in members:
            self.add(member)

    def add(self, member: Member) -> None:
        path, missing = normal_path(member.path), []
        for parent in parents(path):
            if there := self.members.get(parent):
                if not there.is_folder:
                    raise unsafe(path, f"would be written through a {'link' if there.link else 'file'}")
                break
            missing.append(Member(parent))
        there = self.members.get(path) if path else Member("")
        if there and there.is_folder != member.is_folder:
            raise unsafe(member.path, "is both a folder and a file or link")
        for each in (*reversed(missing), member if path == member.path else replace(member, path=path)):
            self._entries += 1
            self._name_bytes += len(each.path) + len(each.link)
            if each.path:
                self.members[each.path] = each
        if self._entries > MAX_ENTRIES or self._name_bytes > MAX_NAME_BYTES:
            raise too_many()


def taken_by(members: list[Member], download: Download) -> list[Member]:
    """The members without the leading folders that a table drops. Paths that then meet are checked again."""
    levels = download.strip if download.unpack else 1

    def shortened() -> Iterator[Member]:
        for member in members:
            if rest := member.path.split("/", levels)[levels:]:
                yield replace(member, path=rest[0])

    taken = list(Tree(shortened()).members.values()) if levels else members
    if download.unpack and all(member.is_folder for member in taken):
        if all(member.is_folder for member in members):
            raise InputError("the archive has no files", "Check the address.", download.origin)
        raise InputError(f"strip = {levels} leaves none of its files", "Lower strip.", download.origin)
    return taken


def parts_of(members: Iterable[Member]) -> dict[Content, int]:
    """The layer, from 0, that each file's content goes into."""
    paths = {member.content: member.path for member in members if member.content is not None}
    numbers = part_numbers((path, content.size) for content, path in paths.items())
    return dict(zip(paths, numbers, strict=True))
