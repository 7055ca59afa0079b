"""Takes the files that a mirror of Debian or Ubuntu has dropped from the distribution's snapshot service."""

from collections.abc import Callable, Sequence
from functools import partial

from builder.adapters.download import Download, Remote, download_all
from builder.adapters.settings import Settings
from builder.adapters.sources.base_image import UBUNTU_SOURCES
from builder.adapters.sources.debian import DEBIAN, SECURITY
from builder.adapters.sources.search import Search, named
from builder.adapters.sources.snapshots import debian
from builder.adapters.sources.snapshots.addresses import NotAskedError, service_address
from builder.adapters.sources.snapshots.service import Service
from builder.adapters.sources.snapshots.ubuntu import Timeline
from builder.errors import SurroundingsError
from builder.model.lock import DebianPackage, LockedBase, LockedFile
from builder.model.platform import Platform
from builder.model.wording import counted
from builder.progress import log

_HASH_REMEDY = "Check the service's address, the proxy and the lock's history before you trust either."


def take(
    search: Search,
    settings: Settings,
    platform: Platform,
    base: LockedBase | None,
    mirror_of: Callable[[str], str],
) -> None:
    """A service that fails only adds a note, because the files are gone from their source all the same."""
    ubuntu = base if base and base.distribution == "ubuntu" else None
    name, sources = ("Ubuntu", UBUNTU_SOURCES) if ubuntu else ("Debian", (DEBIAN, SECURITY))
    files = [file for file in search.missing if isinstance(file, DebianPackage) and file.source in sources]
    if not files:
        return
    title = f"{name}'s snapshot service"
    try:
        service = Service(service_address(settings, name, mirror_of(files[0].source)))
        locate = (
            Timeline(service, ubuntu.release, platform).locate if ubuntu else partial(debian.locate, service)
        )
        _download(search, title, files, locate)
        note = "does not have them either"
    except NotAskedError as error:
        note = f"was not asked, because {error}"
    except SurroundingsError as error:
        note = f"is of no help: {error.cause}. {error.remedy}"
    search.notes.append((files, f"{title} {note}"))
    if taken := [file for file in files if search.cache.files.has(file.sha256)]:
        message = "took %s from %s, because the mirror no longer has them. To keep them, use push --sources."
        log.warning(message, named(taken), title)


def _download(
    search: Search, title: str, files: Sequence[LockedFile], locate: Callable[[LockedFile], Remote | None]
) -> None:
    cache = search.cache
    downloads = [Download(f.filename, title, f.sha256, f.size, partial(locate, f)) for f in files]
    heading = f"Take {counted(len(files), 'file')} from {title}"
    # The limits are for each client address, so processes that share the cache take turns too.
    with cache.in_use(), cache.exclusive("snapshots"), search.elsewhere(files):
        downloads = [each for each in downloads if not cache.files.has(each.sha256)]
        received, _ = download_all(cache, cache.files, heading, downloads, _HASH_REMEDY, one_by_one=True)
    search.received += received
