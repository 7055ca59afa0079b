"""The search for the locked files that the cache lacks, and the error if some are nowhere."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from builder.adapters.cache import Cache
from builder.errors import RefusedError
from builder.model.downloads import Download
from builder.model.lock import LockedFile
from builder.model.wording import listed

_FROM_ELSEWHERE = "files-from-elsewhere"
_WAYS_OUT = """To keep the image's digest, do one of these:
  - Pass --sources-from REPO, if push --sources has stored this lock's files there.
  - Run imagebuild bundle export on a machine whose cache has them, and bundle import here.
  - Name a mirror that has them, or point IMAGEBUILD_CACHE_DIR at a cache that does.
Or run imagebuild lock --repair, which replaces only such pins, and so changes the digest."""


@dataclass
class Search:
    cache: Cache
    files: Sequence[LockedFile]
    received: int = 0
    notes: list[tuple[Sequence[LockedFile], str]] = field(default_factory=list)
    """Why a place other than their source did not give these files."""

    @property
    def missing(self) -> list[LockedFile]:
        return [file for file in self.files if not self.cache.files.has(file.sha256)]

    @contextmanager
    def elsewhere(self, files: Sequence[LockedFile]) -> Iterator[None]:
        """Remember those of the files that arrive meanwhile as not being from their source."""
        try:
            yield
        finally:
            for file in files:
                if self.cache.files.has(file.sha256):
                    self.cache.write_record(_FROM_ELSEWHERE, file.sha256, True)

    def failure(self, downloads: Sequence[Download]) -> RefusedError:
        """`downloads` are the tables of those missing files that have one."""
        lost = self.missing
        sources = sorted({file.source for file in lost})
        titles = {each.source: f"the source of the download {each.name}" for each in downloads}
        lines = [
            f"{titles.get(source, source)} no longer has {named([f for f in lost if f.source == source])}"
            for source in sources
        ]
        lines += [note for files, note in self.notes if not set(files).isdisjoint(lost)]
        origin = downloads[0].origin if downloads and len(sources) == 1 else None
        return RefusedError("\n".join(lines), _WAYS_OUT, origin)


def is_from_its_source(cache: Cache, file: LockedFile) -> bool:
    """Whether the cache has the file, and got it neither from a registry's store nor from a snapshot."""
    return cache.files.has(file.sha256) and not cache.read_record(_FROM_ELSEWHERE, file.sha256)


def named(files: Sequence[LockedFile]) -> str:
    return listed(sorted(file.filename for file in files), most=3)
