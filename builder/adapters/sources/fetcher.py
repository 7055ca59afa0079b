"""Getting locked files into the cache. Network libraries load only when a file is missing."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

from builder.adapters.cache import Cache
from builder.adapters.settings import Settings
from builder.adapters.sources import stored
from builder.adapters.sources.direct import local_sha256, make_again
from builder.adapters.sources.search import Search, is_from_its_source, named
from builder.errors import RefusedError, SurroundingsError
from builder.model.definition import Definition
from builder.model.downloads import downloads_of
from builder.model.lock import (
    CondaPackage,
    DebianPackage,
    DownloadedFile,
    Lock,
    LockedBase,
    LockedFile,
    PipPackage,
)
from builder.model.platform import Platform
from builder.model.sources import Direct, direct_requirements, is_direct
from builder.model.wording import counted, human_size
from builder.once import Once
from builder.progress import track

if TYPE_CHECKING:
    from builder.adapters.download import Remote
    from builder.adapters.sources.addresses import Sources
    from builder.adapters.sources.downloads import DownloadSource

_HASH_REMEDY = "Check the mirror, the proxy and the lock's history before you trust either."


class Fetcher:
    """Fetches locked files from the user's registry, or else their source, or else a snapshot service.

    A lock names no host, so addresses come from the settings, spec and base.
    """

    def __init__(
        self,
        settings: Settings,
        definition: Definition | None = None,
        base: LockedBase | None = None,
        platform: Platform | None = None,
    ) -> None:
        self._settings, self._definition, self._base = settings, definition, base
        self._platform = platform or Platform.of_machine()
        self._cache, self._once = Cache(settings.cache_dir), Once()
        self._stores = stored.repositories(settings)

    @classmethod
    def of(cls, settings: Settings, definition: Definition, lock: Lock) -> Self:
        return cls(settings, definition, lock.base, lock.platform)

    def fetch(self, files: Sequence[LockedFile], *, offline: bool = False) -> int:
        """Fetch the files that the cache lacks, and return the number of bytes downloaded."""
        if not (missing := self._missing(files)):
            return 0
        if offline:
            cause = f"the cache lacks {named(missing)}, and --offline forbids downloads"
            raise SurroundingsError(cause, "Run imagebuild fetch where there is a network.")
        self._check_free_disk(missing)
        search = Search(self._cache, missing)
        for repository in self._stores:
            stored.take(search, repository)
        search.received += self._from_sources(search.missing)
        if search.missing:
            from builder.adapters.sources import snapshots

            snapshots.take(search, self._settings, self._platform, self._base, self._archive)
        if lost := search.missing:
            tables = [self._table(file) for file in lost if isinstance(file, DownloadedFile)]
            raise search.failure([table.download for table in tables if table])
        return search.received

    def _from_sources(self, files: Sequence[LockedFile]) -> int:
        """Fetch what the sources that the lock names still have."""
        from builder.adapters.download import Download, download_all

        of_tables = [file for file in files if isinstance(file, DownloadedFile)]
        packages = [file for file in files if not isinstance(file, DownloadedFile)]
        made = [file for file in packages if is_made_locally(file)]
        downloads = [
            Download(
                file.filename,
                file.source,
                file.sha256,
                file.size,
                partial(self.locate, file),
                self._remedy(file),
            )
            for file in packages
            if file not in made
        ]
        title = f"Download {counted(len(downloads), 'file')}"
        received, _ = download_all(self._cache, self._cache.files, title, downloads, _HASH_REMEDY)
        self.gone(made)  # Looking for these is what makes them.
        for source in dict.fromkeys(file.source for file in of_tables):
            same = [file for file in of_tables if file.source == source]
            if not (table := self._table(same[0])):
                raise RefusedError(f"the spec has no [[download]] for {named(same)}", "Run imagebuild lock.")
            received += table.fetch(same)
        return received + sum(file.size for file in made if file.source != "file")

    def gone(self, files: Sequence[LockedFile]) -> list[LockedFile]:
        """Return the files that neither the cache nor their source has. This caches local and git files.

        A cached file from a registry or a snapshot does not count, since its source may have dropped it.
        """
        unique = {file.sha256: file for file in files}.values()
        if not (missing := [file for file in unique if not is_from_its_source(self._cache, file)]):
            return []
        from builder.adapters.download import CONNECTIONS
        from builder.adapters.http import naming

        def exists(file: LockedFile) -> bool:
            if isinstance(file, DownloadedFile):
                return bool((table := self._table(file)) and table.has(file))
            if is_made_locally(file):
                return bool((direct := self._direct(file)) and make_again(self._cache, file, direct))
            with naming(file.source):
                return bool((remote := self.locate(file)) and remote.exists())

        title = f"Look for {counted(len(missing), 'file')} at the source"
        with self._cache.in_use(), track(title), ThreadPoolExecutor(CONNECTIONS) as pool:
            return [file for file, found in zip(missing, pool.map(exists, missing), strict=True) if not found]

    def _remedy(self, file: LockedFile) -> str:
        """For a wrong hash. An address or a flat source may give a new file under an old name."""
        index = self._sources.indexes.get(file.source) if isinstance(file, PipPackage) else None
        if not (is_direct(file.source) or (index and index.flat)):
            return ""
        return (
            f"If it was meant to change, as a nightly does, run imagebuild lock --upgrade-package {file.name}"
        )

    def _missing(self, files: Sequence[LockedFile]) -> list[LockedFile]:
        unique = {file.sha256: file for file in files}
        return [file for sha256, file in unique.items() if not self._cache.files.has(sha256)]

    @property
    def _sources(self) -> "Sources":
        from builder.adapters.sources.addresses import Sources

        return self._once(
            "sources", lambda: Sources(self._settings, self._cache, self._definition, self._platform)
        )

    def locate(self, file: LockedFile) -> "Remote | None":
        """Find where to download a file. Returns None if its source does not list it."""
        from builder.adapters.credentials import expanded
        from builder.adapters.download import Remote
        from builder.adapters.sources import base_image

        if isinstance(file, CondaPackage):
            return Remote(f"{self._sources.conda_channel(file.source)}/{quote(file.file)}")
        if self._definition and file.source == base_image.BASE and not isinstance(file, PipPackage):
            return base_image.in_registry(self._definition, file)
        if is_direct(file.source):
            if not (direct := self._direct(file)):
                return None
            return Remote(self._settings.mirrored(expanded(direct.address, direct.origin)))
        if isinstance(file, DebianPackage):
            return Remote(f"{self._archive(file.source)}/{quote(file.file)}")
        page = self._sources.pip_files(file.source, file.name)
        if not (found := next((each for each in page if each.filename == file.filename), None)):
            return None
        return Remote.of_file(found.path) if found.path else Remote(found.url)

    def _archive(self, source: str) -> str:
        """The address of an archive of Debian or Ubuntu, or of a vendor's repository."""
        from builder.adapters.sources import base_image

        base = self._base
        if (
            self._definition
            and base
            and base.distribution == "ubuntu"
            and source in base_image.UBUNTU_SOURCES
        ):
            return base_image.ubuntu_archive(self._settings, self._definition, base, source)
        return self._sources.debian_archive(source)

    def _table(self, file: DownloadedFile) -> "DownloadSource | None":
        from builder.adapters.sources.downloads import DownloadSource

        tables = downloads_of(self._definition, self._platform) if self._definition else []
        if not (table := next((each for each in tables if each.source == file.source), None)):
            return None
        return self._once(table, partial(DownloadSource, self._settings, table, self._platform))

    def _direct(self, file: LockedFile) -> Direct | None:
        if not self._definition:
            return None
        requirements = self._once("direct", partial(direct_requirements, self._definition, self._platform))
        name = "" if isinstance(file, DebianPackage) else file.name
        fitting = (each for each in requirements if (each.name, each.source) == (name, file.source))
        return next(
            (each for each in fitting if each.kind != "file" or local_sha256(each) == file.sha256), None
        )

    def _check_free_disk(self, files: Sequence[LockedFile]) -> None:
        from builder.adapters.download import bytes_begun

        root = self._cache.root
        needed = sum(file.size - bytes_begun(self._cache, file.sha256) for file in files)
        if needed > (free := shutil.disk_usage(root).free):
            raise SurroundingsError(
                f"the downloads need {human_size(needed)}, and {root} has {human_size(free)} free",
                "Run imagebuild cache prune, or point IMAGEBUILD_CACHE_DIR at a larger disk.",
            )


def is_made_locally(file: LockedFile) -> bool:
    """Whether it is copied from beside the spec or packed from a git commit, and not downloaded."""
    return file.source == "file" or (isinstance(file, PipPackage) and bool(file.commit))
