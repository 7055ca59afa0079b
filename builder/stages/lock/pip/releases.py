"""The files that a pip index has for each release, and which of them suits the image."""

import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from builder.adapters.index import IndexFile
from builder.once import Once
from builder.stages.lock.job import LockJob

_SDIST = re.compile(r".+?-(\d[^-]*(?:-\d+)?)\.(?:tar\.gz|tar\.bz2|tgz|zip)")
_WHEEL = re.compile(r"[^-]+-([^-]+)-(?:(\d+)[^-]*-)?([^-]+-[^-]+-[^-]+)\.whl")
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class Releases:
    def __init__(self, job: LockJob, python: str) -> None:
        self._job, self.python = job, python
        self._rank_of_tags = cache(self._lowest_rank)
        self._once = Once()

    def load(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.of, names))

    def of(self, name: str, source: str | None = None) -> dict[Version, list[IndexFile]]:
        """A package's releases up to the cut-off, oldest first. `source` defaults to its usual index."""
        source = source or self._job.source_of(name)
        return self._once((source, name), lambda: self._by_version(self._job.page(source, name)))

    def _by_version(self, page: Iterable[IndexFile]) -> dict[Version, list[IndexFile]]:
        by_text = defaultdict(list)
        for file in page:
            parts = _WHEEL.fullmatch(file.filename) or _SDIST.fullmatch(file.filename)
            if parts and self._job.offers(file.sha256, file.uploaded):
                by_text[parts[1]].append(file)
        releases: dict[Version, list[IndexFile]] = {}
        for text, files in by_text.items():
            with suppress(InvalidVersion):
                releases.setdefault(Version(text), []).extend(files)
        return dict(sorted(releases.items()))

    def files(self, name: str, version: str, source: str | None = None) -> list[IndexFile]:
        with suppress(InvalidVersion):
            return self.of(name, source).get(Version(version), [])
        return []

    def best(self, files: Iterable[IndexFile]) -> IndexFile | None:
        """The most specific wheel that the image can run, or else an sdist."""
        ranked = [
            (file.yanked, rank, -_build_number(file.filename), file.filename, file)
            for file in files
            if (rank := self.rank(file.filename)) is not None and self.runs_on_python(file)
        ]
        return min(ranked, key=lambda entry: entry[:-1])[-1] if ranked else None

    def with_wheel(self, name: str, source: str | None = None) -> list[Version]:
        best = {version: self.best(files) for version, files in self.of(name, source).items()}
        return [version for version, file in best.items() if file and file.filename.endswith(".whl")]

    def newer(
        self, name: str, version: str, source: str | None = None
    ) -> Iterable[tuple[Version, datetime | None]]:
        """The later stable releases that suit the image, each with its upload time."""
        current = Version(version)
        for other, files in self.of(name, source).items():
            if other > current and not other.is_prerelease and (file := self.best(files)) and not file.yanked:
                yield other, file.uploaded

    def rank(self, filename: str) -> int | None:
        """How well a file suits the image. Lower is better, and None means that it is unusable."""
        if not (wheel := _WHEEL.fullmatch(filename)):
            return len(self._ranks)
        return self._rank_of_tags(wheel[3])

    def _lowest_rank(self, text: str) -> int | None:
        return min((self._ranks[tag] for tag in _tags(text) if tag in self._ranks), default=None)

    def suits_python(self, filename: str) -> bool:
        """Whether the file suits the image's Python on any platform."""
        if not (wheel := _WHEEL.fullmatch(filename)):
            return True
        return any((tag.interpreter, tag.abi) in self._interpreters for tag in _tags(wheel[3]))

    def runs_on_python(self, file: IndexFile) -> bool:
        with suppress(InvalidSpecifier):
            # Like uv, read it as a lower bound only: upper bounds are guesses about the future.
            bounds = SpecifierSet(file.requires_python or "")
            return all(bound.contains(self.python) for bound in bounds if not bound.operator.startswith("<"))
        return True

    @cached_property
    def _interpreters(self) -> set[tuple[str, str]]:
        return {(tag.interpreter, tag.abi) for tag in self._ranks}

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        machine, python = self._job.platform.machine, Version(self.python).release[:2]
        platforms = [
            f"{name}_{machine}"
            for minor in range(Version(self._job.glibc).minor, 4, -1)
            for name in (f"manylinux_2_{minor}", _OLD_MANYLINUX.get(minor))
            if name
        ] + [f"linux_{machine}"]
        abi = "cp{}{}".format(*python)
        ordered = [
            *tags.cpython_tags(python, [abi], platforms),
            *tags.compatible_tags(python, abi, platforms),
        ]
        return {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}


@cache
def _tags(text: str) -> frozenset[tags.Tag]:
    """Parse a wheel's tags. Malformed ones, such as the `py36+` of some old wheels, give no tags."""
    with suppress(ValueError):
        return tags.parse_tag(text)
    return frozenset()


def _build_number(filename: str) -> int:
    wheel = _WHEEL.fullmatch(filename)
    return int(wheel[2] or 0) if wheel else 0
