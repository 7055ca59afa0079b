"""Check for enough free disk space before a build starts. Only packed sizes are known by then."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from builder.adapters.cache import Cache
from builder.errors import SurroundingsError
from builder.model.lock import DownloadedFile, LockedFile, PipPackage
from builder.model.plan import BaseImage, Commands, Sdist, Step
from builder.model.wording import human_size
from builder.progress import log

if TYPE_CHECKING:
    from builder.adapters.engine import Engine

_MB = 1_000_000


def require_space(cache: Cache, engine: "Engine | None", steps: Sequence[Step]) -> None:
    """`engine` is the one that the image will be loaded into, and `steps` are those to be built."""
    files = _files(steps)
    downloads = sum(file.size for file in files if not cache.files.has(file.sha256))
    needs = {cache.folder("scratch"): downloads + _to_build(steps, has_engine=bool(engine))}
    storage = Path(engine.storage_folder()) if engine and files else None
    # The engine's disk can be judged only if it is on this machine. `Path.is_dir` may raise PermissionError.
    if storage and storage.is_absolute() and os.path.isdir(storage):
        # It keeps the archive while it unpacks it.
        needs[storage] = sum(file.size + _unpacked(file) for file in files)
    require_free(needs)


def require_free(needs: Mapping[Path, float]) -> None:
    by_disk: Counter[int] = Counter()
    for path, size in needs.items():
        by_disk[path.stat().st_dev] += int(size)
    for path in needs:
        needed, free = by_disk[path.stat().st_dev], shutil.disk_usage(path).free
        log.debug("the disk of %s needs about %s, and has %s", path, human_size(needed), human_size(free))
        if needed > free:
            raise SurroundingsError(
                f"this build needs about {human_size(needed)} at {path}, where {human_size(free)} is free",
                "Free some space, put IMAGEBUILD_CACHE_DIR on a larger disk, or use --no-load and push.",
            )


def _to_build(steps: Sequence[Step], *, has_engine: bool) -> float:
    """The peak in the cache. The folders that packages are installed in go before wheels are sealed."""
    # A base image's layers are linked, and never unpacked in the cache.
    files = _files(step for step in steps if not isinstance(step, BaseImage))
    installed = wheels = placed = 0.0
    for file in files:
        if isinstance(file, DownloadedFile):
            # Its layers, and the temporary plain tar of a compressed archive.
            placed += file.size + (file.unpacked if file.unpacked > file.size else 0)
        elif isinstance(file, PipPackage):
            # Its layer, and its bytecode, of which a large wheel has little for its size.
            wheels += 1.05 * file.size + min(3 * file.size, 40 * _MB)
        else:
            # Once in a step's folder, and once more as a plain tar and a layer.
            installed += file.size + 1.5 * _unpacked(file)
    grounds = [step.ground for step in steps if isinstance(step, Commands | Sdist) and not has_engine]
    largest_root = max((sum(map(_unpacked, _files(ground))) for ground in grounds), default=0)
    return placed + installed + max(installed, wheels + largest_root)


def _unpacked(file: LockedFile) -> float:
    if isinstance(file, DownloadedFile):
        return file.unpacked or file.size
    # Small packages are mostly text, and large ones mostly machine code, which packs far less well.
    return min(4.5 * file.size, 1.8 * file.size + 60 * _MB)


def _files(steps: Iterable[Step]) -> list[LockedFile]:
    return list({file.sha256: file for step in steps for file in step.locked_files()}.values())
