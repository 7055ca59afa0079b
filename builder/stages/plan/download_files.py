"""A download's step in the terms of `scripts/place_files.py`."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from builder.adapters.archive import Content, Inline, Slice
from builder.adapters.cache import Store
from builder.adapters.members import Member, normal_path, parts_of, taken_by
from builder.errors import RefusedError
from builder.model.downloads import Downloaded, part_numbers
from builder.model.layout import GID, UID
from builder.stages.plan.placement import USERS_FOLDER
from builder.stages.plan.scripts.place_files import Copy, Node

PlacedLayer = tuple[list[Copy], Mapping[str, Content]]
"""What a layer copies, and its files' contents by the `source` of their nodes."""


@contextmanager
def placed_files(step: Downloaded, store: Store, scratch: Path) -> Iterator[list[PlacedLayer]]:
    """Yield a list with an item for each of the step's layers. The contents can be read inside the block."""
    from builder.adapters.sources.download_errors import about

    with ExitStack() as stack:
        with about(step.download):
            layers = _layers(step, store, scratch, stack)
        yield layers


def _layers(step: Downloaded, store: Store, scratch: Path, stack: ExitStack) -> list[PlacedLayer]:
    from builder.adapters.unpack import unpacked

    download, first = step.download, step.locked.files[0]
    if download.kind == "hf":
        return _split(step, step.to, _model(step, store))
    path = store.path(first.sha256)
    if not download.is_archive:
        return _single(step, Member("", Slice.whole(path), download.executable))
    members = stack.enter_context(unpacked(path, scratch / f"{step.name}-{step.key[:12]}.tar"))
    if download.kind == "image" and members[0].content:
        return _single(step, members[0])
    parts, last = parts_of(members), len(step.layer_names) - 1
    if max(parts.values(), default=0) != last:
        raise RefusedError("the lock has the wrong number of parts for it", "Restore the lock from git.")
    # Links come last, so that no file is placed through one.
    ordered = sorted(taken_by(members, download), key=lambda member: bool(member.link))
    members.clear()
    return _split(
        step, step.to, [(parts[m.content] if m.content else last * bool(m.link), m) for m in ordered]
    )


def _single(step: Downloaded, file: Member) -> list[PlacedLayer]:
    own_name = normal_path(step.download.filename)
    if step.is_folder:
        return _split(step, step.to, [(0, replace(file, path=own_name))])
    folder, name = posixpath.split(step.to)
    return _split(step, folder, [(0, replace(file, path=name))], own_name)


def _model(step: Downloaded, store: Store) -> list[tuple[int, Member]]:
    files, commit = step.locked.files, step.locked.files[0].revision or ""
    folder = "" if step.download.to else f"snapshots/{commit}/"
    members = [
        Member(normal_path(folder + file.file), Slice.whole(store.path(file.sha256))) for file in files
    ]
    refs = [Member(normal_path(f"refs/{ref}"), Inline(commit.encode())) for ref in step.refs if ref != commit]
    parts = part_numbers((file.file, file.size) for file in files)
    return [*zip(parts, members, strict=True), *((parts[-1], ref) for ref in refs)]


def _split(
    step: Downloaded, folder: str, members: list[tuple[int, Member]], own_name: str | None = None
) -> list[PlacedLayer]:
    copies = [Copy(folder, {}, own_name, str(step.download.origin)) for _ in step.layer_names]
    contents: list[dict[str, Content]] = [{} for _ in copies]
    for number, (part, member) in enumerate(members):
        node = Node("link", 0o777, UID, GID, member.link) if member.link else USERS_FOLDER
        if member.content:
            # A number, so that no name from an archive becomes a path on this machine.
            node = Node("file", 0o755 if member.executable else 0o644, UID, GID, source=f"files/{number}")
            contents[part][node.source] = member.content
        copies[part].files[member.path] = node
    return [([copy], each) for copy, each in zip(copies, contents, strict=True)]
