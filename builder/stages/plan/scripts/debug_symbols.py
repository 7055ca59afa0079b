"""Takes the debug sections out of a program or a shared library, and keeps its symbol table.

binutils' `strip` differs between versions, knows only its own platform, and lays a file out anew, which
can break a library that patchelf has edited. Here no byte that the loader maps ever moves, and every section
keeps its number. A debug section that lies before such a byte is filled with zeros, which pack to nothing.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

MAGIC = b"\x7fELF\x02\x01"
"""The start of a 64-bit, little-endian ELF file."""

_HEADER = struct.Struct("<16xHH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SECTION_TABLE_FIELD = 40
_PROGRAM_OR_LIBRARY, _X86_64_OR_AARCH64 = (2, 3), (62, 183)
_NO_CONTENT, _IS_LOADED = (0, 8), 2
_DEBUG = (b".debug_", b".zdebug_", b".gdb_index\0")
# Whole blocks are cut out, so that what follows stays aligned.
_BLOCK = 64
_CHUNK = 1 << 20


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def end(self) -> int:
        return self.offset + (0 if self.type in _NO_CONTENT else self.size)


class Edit(NamedTuple):
    """The bytes from `start` to `end` give way to `data`, followed by some zeros."""

    start: int
    end: int
    data: bytes = b""
    zeros: int = 0

    @property
    def removed(self) -> int:
        return self.end - self.start - len(self.data) - self.zeros


def find_edits(file: IO[bytes]) -> list[Edit]:
    """The edits that strip the file, in order. There are none for a file that is not fully understood."""
    length = file.seek(0, os.SEEK_END)

    def read(offset: int, size: int) -> bytes:
        file.seek(min(offset, length))
        return file.read(min(size, length))

    header = read(0, _HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(MAGIC):
        return []
    kind, machine, segments_at, table_at, segment_size, segment_count, section_size, count, names_index = (
        _HEADER.unpack(header)
    )
    segments_end, table_end = segments_at + segment_count * segment_size, table_at + count * section_size
    if (
        kind not in _PROGRAM_OR_LIBRARY
        or machine not in _X86_64_OR_AARCH64
        or (segment_size, section_size) != (_SEGMENT.size, _SECTION.size)
        or names_index >= count
        or max(segments_end, table_end) > length
    ):
        return []
    segments = _SEGMENT.iter_unpack(read(segments_at, segments_end - segments_at))
    mapped = [(0, _HEADER.size), (segments_at, segments_end), *((at, at + size) for at, size in segments)]
    sections = [Section(*fields) for fields in _SECTION.iter_unpack(read(table_at, table_end - table_at))]
    names = read(sections[names_index].offset, sections[names_index].size)

    def is_debug(each: Section) -> bool:
        return each.end > each.offset and not each.flags & _IS_LOADED and names.startswith(_DEBUG, each.name)

    kept = [(each.offset, each.end) for each in sections if not is_debug(each)]
    debug = sorted((each.offset, each.end) for each in sections if is_debug(each))
    others = [*mapped, *kept, (table_at, table_end)]
    last = max(end for _, end in [*others, *debug])
    if not debug or is_debug(sections[names_index]) or last > length:
        return []
    # A program may find data that was appended to it by its offset. patchelf appends only padding.
    if length - last > _CHUNK or any(read(last, _CHUNK)):
        return []
    if any(_overlaps(span, [*others, *debug[index + 1 :]]) for index, span in enumerate(debug)):
        return []
    if _overlaps((table_at, table_end), [*mapped[:2], *kept]):
        return []

    fixed = max(end for _, end in mapped)
    cuts = [Edit(at, end, zeros=end - at if at < fixed else (end - at) % _BLOCK) for at, end in debug]

    def moved(offset: int) -> int:
        return offset - sum(cut.removed for cut in cuts if cut.end <= offset)

    table = b"".join(
        bytes(_SECTION.size) if is_debug(each) else _SECTION.pack(*each._replace(offset=moved(each.offset)))
        for each in sections
    )
    pointer = Edit(_SECTION_TABLE_FIELD, _SECTION_TABLE_FIELD + 8, struct.pack("<Q", moved(table_at)))
    return sorted([pointer, *cuts, Edit(table_at, table_end, table)])


def _overlaps(span: tuple[int, int], others: list[tuple[int, int]]) -> bool:
    return any(max(span[0], start) < min(span[1], end) for start, end in others)


def edited(file: IO[bytes], edits: list[Edit]) -> Iterator[bytes]:
    """The stripped file, in chunks."""
    position, length = 0, file.seek(0, os.SEEK_END)
    for edit in [*edits, Edit(length, length)]:
        file.seek(position)
        for start in range(position, edit.start, _CHUNK):
            yield file.read(min(_CHUNK, edit.start - start))
        yield edit.data
        for start in range(0, edit.zeros, _CHUNK):
            yield bytes(min(_CHUNK, edit.zeros - start))
        position = edit.end
