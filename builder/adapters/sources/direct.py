"""Locked files that are not downloaded: a file beside the spec, and a commit of a git repository."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from builder.adapters.cache import Cache
from builder.adapters.files import file_sha256
from builder.errors import InputError, RefusedError, shown
from builder.model.lock import LockedFile, PipPackage
from builder.model.sources import Direct


def local_path(direct: Direct) -> Path:
    path = Path(unquote(urlsplit(direct.address).path))
    if not path.is_file():
        raise InputError(
            f"there is no file {shown(path)}", "Correct the path, or build the file.", direct.origin
        )
    return path


def local_sha256(direct: Direct) -> str:
    return file_sha256(local_path(direct))


def adopt(cache: Cache, path: Path) -> tuple[str, int]:
    """Move a scratch file into the cache. Returns its SHA-256 and size."""
    stored = cache.files.adopt(path)
    return stored.name, stored.stat().st_size


def adopt_copy(cache: Cache, path: Path) -> tuple[str, int]:
    with cache.scratch() as folder:
        return adopt(cache, Path(shutil.copyfile(path, folder / "copy")))


def make_again(cache: Cache, pin: LockedFile, direct: Direct) -> bool:
    """Put the pin's file into the cache. False if the repository no longer has its commit."""
    from builder.adapters import git
    from builder.adapters.credentials import expanded

    with cache.scratch() as folder:
        if isinstance(pin, PipPackage) and pin.commit:
            url = expanded(direct.address, direct.origin)
            checkout, sdist = folder / "checkout", folder / "sdist"
            checkout.mkdir()
            if not git.check_out(url, pin.commit, checkout, direct.origin):
                return False
            git.write_sdist(checkout, direct.subdirectory, pin.name, pin.version, sdist, direct.origin)
            sha256, _ = adopt(cache, sdist)
        else:
            sha256, _ = adopt_copy(cache, local_path(direct))
    if sha256 != pin.sha256:
        cause = f"{pin.file} has the wrong hash: the lock says {pin.sha256},\nbut its source gives {sha256}"
        remedy = f"If the change is meant, run imagebuild lock --upgrade-package {pin.name}"
        raise RefusedError(cause, remedy, direct.origin)
    return True
