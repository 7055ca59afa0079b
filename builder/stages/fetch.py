"""Getting locked files into the cache. Network libraries load only when a file is missing."""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from builder.errors import RefusedError, SurroundingsError
from builder.model.definition import Definition
from builder.model.lock import CondaPackage, DebianPackage, LockedFile
from builder.progress import human_size, step
from builder.stages.project import Project

if TYPE_CHECKING:
    from builder.adapters.sources import Sources


def fetch_files(
    project: Project,
    files: Sequence[LockedFile],
    *,
    definition: Definition | None = None,
    offline: bool = False,
) -> int:
    """Returns the bytes downloaded."""
    missing = _missing(project, files)
    if not missing:
        return 0
    if offline:
        cause = f"the cache lacks {_listed(missing)}, and --offline forbids downloads"
        raise SurroundingsError(cause, "Run imagebuild fetch where there is a network.")
    from builder.adapters.download import GoneError, Transfers, WrongHashError, download
    from builder.adapters.sources import Sources

    _check_free_disk(project, missing)
    cache, sources = project.cache, Sources(project.settings, project.cache)
    gone: list[LockedFile] = []

    def fetch(file: LockedFile) -> int:
        try:
            if url := _address(sources, file):
                return download(cache, cache.files, url, file.sha256, file.size, transfers)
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

    title = f"Download {len(missing)} file{'s' * (len(missing) > 1)}"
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
    from builder.adapters.sources import Sources

    sources = Sources(project.settings, project.cache)

    def is_gone(file: LockedFile) -> bool:
        url = _address(sources, file)
        # An index lists what it has; the other sources have to be asked.
        return url is None or (isinstance(file, CondaPackage | DebianPackage) and not http.exists(url))

    with step(f"Look for {len(missing)} files at their sources"), ThreadPoolExecutor(CONNECTIONS) as pool:
        return [file for file, gone in zip(missing, pool.map(is_gone, missing), strict=True) if gone]


def _missing(project: Project, files: Sequence[LockedFile]) -> list[LockedFile]:
    unique = {file.sha256: file for file in files}
    return [file for sha256, file in unique.items() if not project.cache.files.has(sha256)]


def _address(sources: "Sources", file: LockedFile) -> str | None:
    """None if the file's index does not list it."""
    from urllib.parse import quote

    from builder.adapters.index import project_files

    if isinstance(file, DebianPackage):
        return f"{sources.debian_archive(file.source)}/{quote(file.file)}"
    if isinstance(file, CondaPackage):
        return f"{sources.conda_channel(file.source)}/{quote(file.file)}"
    listed = project_files(sources.pip_index(file.source), file.name)
    return next((each.url for each in listed if each.filename == file.filename), None)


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
