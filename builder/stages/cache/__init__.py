"""`cache info` and `cache prune`: measure the cache, and remove what the project does not need."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from builder.adapters.rootfs.container import remove_tree
from builder.errors import InputError, SurroundingsError, shown
from builder.model.platform import Platform
from builder.progress import log, track
from builder.project import Project
from builder.stages.build.records import blobs_in_use

# Only these folders are ever touched, since the cache folder may also hold a user's other files.
_PARTS = {
    "downloads": ("files",),
    "layers": ("blobs",),
    "solvers": ("apt", "conda-index", "conda-packages", "pip", "pip-tools", "tools", "uv"),
    "records": ("records",),
    "unfinished": ("partial", "scratch"),
}


@dataclass(frozen=True)
class CachePart:
    name: str
    files: int
    size: int
    unused: int
    """The bytes that a plain prune would remove."""


@dataclass(frozen=True)
class CacheInfo:
    path: Path
    parts: list[CachePart]


@dataclass(frozen=True)
class PruneReport:
    files: int
    bytes_freed: int
    engine_images: int


def cache_info(project: Project) -> CacheInfo:
    root, unused = project.cache.root, _unused(project) if project.names() else []
    parts = []
    for name, folders in _PARTS.items():
        files, size = _measure(root / folder for folder in folders)
        _, unused_size = _measure(path for path in unused if path.parent.name in folders)
        parts.append(CachePart(name, files, size, unused_size))
    return CacheInfo(root, parts)


def prune_cache(project: Project, *, everything: bool) -> PruneReport:
    """Keep what this project's locks and last builds need, or nothing. Waits for other commands."""
    if not everything and not project.names():
        cause = f"there is no spec in {shown(project.root / 'images')} to tell what is needed"
        raise InputError(cause, "Run it in a project, or pass --all to empty the cache.")
    root = project.cache.root
    with track("Prune the cache, once no other command is using it"), project.cache.alone():
        all_folders = [folder for folders in _PARTS.values() for folder in folders]
        to_remove = _entries(root, *all_folders) if everything else _unused(project)
        files, size = _measure(to_remove)
        for path in [*to_remove, *root.glob("locks/download-*")]:
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
                if path.exists():
                    shutil.rmtree(path)  # This names what is in the way.
            else:
                path.unlink(missing_ok=True)
        return PruneReport(files, size, _remove_step_images())


def _unused(project: Project) -> list[Path]:
    locks = (project.read_lock(name, platform) for name in project.names() for platform in Platform)
    needed = {file.sha256 for lock in locks if lock for file in lock.files()} | blobs_in_use(project)
    by_hash = _entries(project.cache.root, "files", "blobs", "partial")
    return [path for path in by_hash if path.name not in needed] + project.cache.abandoned()


def _entries(root: Path, *folders: str) -> list[Path]:
    return [path for folder in folders for path in root.glob(f"{folder}/*")]


def _measure(paths: Iterable[Path]) -> tuple[int, int]:
    """The number and total size of the files in and below these paths."""
    sizes = []
    for path in paths:
        below = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in below if path.is_dir() else [path]:
            with suppress(FileNotFoundError):
                sizes.append(file.lstat().st_size)
    return len(sizes), sum(sizes)


def _remove_step_images() -> int:
    """Remove the images that builds left in the engine to run steps in, and return how many went."""
    from builder.adapters.engine import connect
    from builder.stages.build.load import STEP_IMAGE

    try:
        engine = connect()
        all_tags = [tag for image in engine.images(STEP_IMAGE) for tag in image["RepoTags"]]
        tags = [tag for tag in all_tags if tag.startswith(f"{STEP_IMAGE}:")]
        for tag in tags:
            engine.remove_image(tag)
        return sum(engine.inspect(tag) is None for tag in tags)
    except SurroundingsError as error:
        log.debug("the engine's images are left alone: %s", error.cause)
        return 0
