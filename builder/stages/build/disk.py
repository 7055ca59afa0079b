"""Whether a build will fit, asked before it starts."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from builder.adapters.cache import Cache
from builder.adapters.engine import Engine
from builder.errors import SurroundingsError
from builder.model.lock import LockedFile, PipPackage
from builder.model.wording import human_size
from builder.progress import log

# How much larger a download gets: a wheel's layer and bytecode; other packages' spools and layers;
# and any of them in the engine, which holds the archive while it unpacks it.
_WHEEL_IN_CACHE, _OTHER_IN_CACHE, _IN_ENGINE = 1.3, 7, 3.5


def require_space(cache: Cache, engine: Engine | None, files: Sequence[LockedFile]) -> None:
    downloads = sum(file.size for file in files if not cache.files.has(file.sha256))
    work = sum(f.size * (_WHEEL_IN_CACHE if isinstance(f, PipPackage) else _OTHER_IN_CACHE) for f in files)
    needs = {cache.folder("scratch"): downloads + work}
    # The engine's disk can be judged only if it is on this machine.
    if engine and files and (storage := Path(engine.storage_folder())).is_absolute() and _visible(storage):
        needs[storage] = _IN_ENGINE * sum(file.size for file in files)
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


def _visible(path: Path) -> bool:
    try:
        return path.is_dir()
    except PermissionError:
        return False
