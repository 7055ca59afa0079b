"""Check for enough free disk space before a build starts."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from builder.adapters.cache import Cache
from builder.errors import SurroundingsError
from builder.model.lock import DownloadedFile, LockedFile, PipPackage
from builder.model.plan import Step
from builder.model.wording import human_size
from builder.progress import log

if TYPE_CHECKING:
    from builder.adapters.engine import Engine

# Disk use as a multiple of download size: a wheel's layer and bytecode, another package's temporary tar
# and layer, and any package in the engine, which keeps the archive while it unpacks it.
_WHEEL_IN_CACHE, _OTHER_IN_CACHE, _IN_ENGINE = 1.3, 7, 3.5


def require_space(cache: Cache, engine: "Engine | None", steps: Sequence[Step]) -> None:
    files = list({file.sha256: file for step in steps for file in step.locked_files()}.values())
    downloads = sum(file.size for file in files if not cache.files.has(file.sha256))
    needs = {cache.folder("scratch"): downloads + sum(map(_in_cache, files))}
    storage = Path(engine.storage_folder()) if engine and files else None
    # The engine's disk can be judged only if it is on this machine. `Path.is_dir` may raise PermissionError.
    if storage and storage.is_absolute() and os.path.isdir(storage):
        needs[storage] = sum(map(_in_engine, files))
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


def _in_cache(file: LockedFile) -> float:
    if isinstance(file, DownloadedFile):
        # Its layers, and the temporary plain tar of a compressed archive.
        return file.size + (file.unpacked if file.unpacked > file.size else 0)
    return file.size * (_WHEEL_IN_CACHE if isinstance(file, PipPackage) else _OTHER_IN_CACHE)


def _in_engine(file: LockedFile) -> float:
    if isinstance(file, DownloadedFile):
        return file.size + (file.unpacked or file.size)
    return file.size * _IN_ENGINE
