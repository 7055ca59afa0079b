"""A step's input files as entries, for the engine or for a build context."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from builder.adapters.archive import Entry, Inline, Slice, folder, parents, symlink
from builder.adapters.cache import Store
from builder.adapters.packages import MERGED_FOLDERS, conda_member, deb_entries
from builder.model.lock import LockedFile
from builder.model.plan import Bootstrap, Executable, Input, Program

# dpkg leaves these out as well; see install-debian.sh.
_LEFT_OUT = tuple(f"usr/share/{name}/" for name in ("doc", "info", "lintian", "locale", "man"))


def input_entries(files: Mapping[str, Input], store: Store) -> list[Entry]:
    def entry(path: str, value: Input) -> Entry:
        if isinstance(value, Program):
            program = conda_member(store.path(value.package.sha256), value.package.filename, value.path)
            return Entry(path, Inline(program), 0o755)
        if isinstance(value, bytes):
            return Entry(path, Inline(value), 0o755 if isinstance(value, Executable) else 0o644)
        return Entry(path, Slice.whole(store.path(value.sha256)))

    return [entry(path, value) for path, value in files.items()]


def bootstrap_entries(step: Bootstrap, store: Store, scratch: Path) -> list[Entry]:
    def unpack(deb: LockedFile) -> list[Entry]:
        return deb_entries(store.path(deb.sha256), deb.filename, scratch / f"{deb.sha256}.tar")

    with ThreadPoolExecutor(4) as pool:
        entries = [entry for unpacked in pool.map(unpack, step.locked_files()) for entry in unpacked]
    occupied = {parent for entry in entries for parent in parents(entry.path)}
    merged = [symlink(name, f"usr/{name}") for name in MERGED_FOLDERS if f"usr/{name}" in occupied]
    # Install scripts need these links before the packages that create them are configured.
    early = [symlink("usr/bin/awk", "mawk"), symlink("usr/bin/which", "which.debianutils")]
    return [e for e in entries if not e.path.startswith(_LEFT_OUT)] + merged + early + [folder("opt")]
