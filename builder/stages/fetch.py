"""Getting locked files into the cache. Network libraries load only when a file is missing."""

import shutil
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from builder.errors import RefusedError, SurroundingsError
from builder.model.definition import Definition
from builder.model.lock import CondaPackage, DebianPackage, LockedFile, PipPackage
from builder.model.sources import Direct, direct_requirements, is_direct
from builder.progress import counted, human_size, step
from builder.stages.fetch_direct import local_sha256, make_again
from builder.stages.project import Project

if TYPE_CHECKING:
    from builder.adapters.download import Get


def fetch_files(
    project: Project,
    files: Sequence[LockedFile],
    *,
    definition: Definition | None = None,
    offline: bool = False,
) -> int:
    """Returns the bytes downloaded. `definition` has the addresses of the spec's own sources."""
    missing = _missing(project, files)
    if not missing:
        return 0
    if offline:
        cause = f"the cache lacks {_listed(missing)}, and --offline forbids downloads"
        raise SurroundingsError(cause, "Run imagebuild fetch where there is a network.")
    from builder.adapters.download import GoneError, Transfers, WrongHashError, download
    from builder.adapters.sources import naming

    _check_free_disk(project, missing)
    cache, finder = project.cache, _Finder(project, definition)
    gone: list[LockedFile] = []

    def fetch(file: LockedFile) -> int:
        try:
            with naming(file.source):
                place = finder.find(file)
                if isinstance(place, _Address):
                    return download(
                        cache, cache.files, place.url, file.sha256, file.size, transfers, place.get
                    )
            if place and isinstance(file, PipPackage) and make_again(cache, file, place):
                transfers.advance(file.size)
                return file.size if file.commit else 0
        except GoneError:
            pass
        except WrongHashError as served:
            raise RefusedError(
                f"{file.filename} has the wrong hash: the lock says {file.sha256},\n"
                f"but {file.source} served {served}",
                "Check the mirror, the proxy and the lock's history before you trust either.",
            ) from None
        gone.append(file)
        return 0

    title = f"Download {counted(len(missing), 'file')}"
    with cache.in_use(), step(title, sum(file.size for file in missing)) as progress:
        transfers = Transfers(progress)
        # The largest first, so that none is left running alone at the end.
        downloaded = transfers.run(fetch, sorted(missing, key=lambda file: -file.size))
        if gone:
            cause = f"{' and '.join(sorted({file.source for file in gone}))} no longer has {_listed(gone)}"
            raise RefusedError(cause, "Run imagebuild lock --repair, which replaces only such pins.")
    return downloaded


def gone_files(
    project: Project, files: Sequence[LockedFile], *, definition: Definition | None = None
) -> list[LockedFile]:
    """Those that are neither in the cache nor, any longer, at their source."""
    missing = _missing(project, files)
    if not missing:
        return []
    from concurrent.futures import ThreadPoolExecutor

    from builder.adapters import http
    from builder.adapters.download import CONNECTIONS
    from builder.adapters.sources import naming

    finder = _Finder(project, definition)

    def is_gone(file: LockedFile) -> bool:
        with naming(file.source):
            place = finder.find(file)
            if isinstance(place, Direct) and isinstance(file, PipPackage):
                return not make_again(project.cache, file, place)
            if isinstance(place, _Address) and place.get:
                with http.retrying(place.url, partial(place.get, {})) as response:
                    return response.status_code in (404, 410)
            return not (isinstance(place, _Address) and http.exists(place.url))

    with step(f"Look for {len(missing)} files at their sources"), ThreadPoolExecutor(CONNECTIONS) as pool:
        return [file for file, gone in zip(missing, pool.map(is_gone, missing), strict=True) if gone]


def _missing(project: Project, files: Sequence[LockedFile]) -> list[LockedFile]:
    unique = {file.sha256: file for file in files}
    return [file for sha256, file in unique.items() if not project.cache.files.has(sha256)]


class _Address(NamedTuple):
    url: str
    get: "Get | None" = None


class _Finder:
    """A lock names no host, so each file is looked up from this machine."""

    def __init__(self, project: Project, definition: Definition | None) -> None:
        from builder.adapters.sources import Sources

        self._project, self._definition = project, definition
        self._sources = Sources(project.settings, project.cache, definition)
        self._direct = direct_requirements(definition) if definition else []

    def find(self, file: LockedFile) -> _Address | Direct | None:
        """None if its source does not list it."""
        from builder.adapters.credentials import expanded
        from builder.stages import base_image

        if (
            self._definition
            and file.source in base_image.SOURCES
            and not isinstance(file, PipPackage | CondaPackage)
        ):
            url, get = base_image.locate(self._project, self._definition, file)
            return _Address(url, get) if url else None
        if isinstance(file, DebianPackage):
            return _Address(f"{self._sources.debian_archive(file.source)}/{quote(file.file)}")
        if isinstance(file, CondaPackage):
            return _Address(f"{self._sources.conda_channel(file.source)}/{quote(file.file)}")
        if is_direct(file.source):
            named = [each for each in self._direct if (each.name, each.source) == (file.name, file.source)]
            direct = next((d for d in named if d.kind != "file" or local_sha256(d) == file.sha256), None)
            if direct and direct.kind == "url":
                return _Address(expanded(direct.address, direct.origin))
            return direct
        listed = self._sources.pip_files(file.source, file.name)
        return next((_Address(each.url) for each in listed if each.filename == file.filename), None)


def _check_free_disk(project: Project, files: Sequence[LockedFile]) -> None:
    from builder.adapters.download import bytes_begun

    needed = sum(file.size - bytes_begun(project.cache, file.sha256) for file in files)
    if needed > (free := shutil.disk_usage(project.cache.root).free):
        raise SurroundingsError(
            f"the downloads need {human_size(needed)}, and {project.cache.root} has {human_size(free)} free",
            "Run imagebuild cache prune, or point IMAGEBUILD_CACHE_DIR at a larger disk.",
        )


def _listed(files: Sequence[LockedFile]) -> str:
    names = sorted(file.filename for file in files)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
