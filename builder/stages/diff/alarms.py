"""Tells a file that was replaced behind its name from one that is expected to change."""

from contextlib import suppress

from packaging.version import InvalidVersion, Version

from builder.errors import RefusedError
from builder.model.lock import DebianPackage, DownloadedFile, Lock, LockedFile, PartKind, PipPackage
from builder.model.lock_diff import ChangedPin, changed_pins
from builder.model.sources import is_direct


def hash_alarm(change: ChangedPin, lock: Lock, same_wheels: bool = False) -> str | None:
    """A warning if a file changed unexpectedly. `lock` is the newer one.

    Changes are expected from an image's tag, a branch, a nightly, and a conda rebuild under a new name.
    """
    part, _, was, now = change
    if not (was and now) or was.sha256 == now.sha256 or part.kind is PartKind.BASE:
        return None
    hashes = f"{was.sha256[:12]} → {now.sha256[:12]}"
    replaced = f"{now.filename} has another hash ({hashes})"
    if isinstance(was, DownloadedFile) and isinstance(now, DownloadedFile):
        if was.source != now.source:
            return None
        if was.revision == now.revision:
            return replaced
        download = lock.download(now.source)
        is_tag = download and download.is_tag and download.kind != "image"
        return f"the tag of {now.name} names another commit ({' → '.join(change.labels)})" if is_tag else None
    # A .deb's version comes from its contents, so only its address tells that it is the same file.
    if isinstance(now, DebianPackage) and was.source == now.source != "file" and is_direct(now.source):
        return replaced
    if was.version != now.version or getattr(was, "commit", None) != getattr(now, "commit", None):
        return None
    if _is_nightly(now):
        return None
    if was.filename == now.filename:
        return replaced
    if isinstance(now, PipPackage) and same_wheels:
        return f"{now.filename} takes the place of {was.filename} ({hashes})"
    return None


def _is_nightly(pin: LockedFile) -> bool:
    """Whether it is a development release that the spec names by its address or path."""
    if isinstance(pin, PipPackage) and is_direct(pin.source) and not pin.commit:
        with suppress(InvalidVersion):
            return Version(pin.version).is_devrelease
    return False


def refuse_replaced_files(old: Lock, new: Lock) -> None:
    """Refuse a file whose hash changed under the same name, before anything is built from it."""
    for change in changed_pins(old, new):
        if change.new and (alarm := hash_alarm(change, new)):
            accept = f"To accept it, run imagebuild lock --upgrade-package {change.name}"
            raise RefusedError(f"on {change.new.source}, {alarm}", f"Find out who replaced it. {accept}")
