"""`[[download]]` in a lock: each table's files, by hash."""

from collections import defaultdict

from builder.model.downloads import Download, downloads_of
from builder.model.lock import Lock, LockedDownload
from builder.stages.lock.job import LockJob


def lock_downloads(job: LockJob, old: Lock | None) -> tuple[LockedDownload, ...]:
    by_source: dict[str, list[Download]] = defaultdict(list)
    for download in downloads_of(job.definition, job.platform):
        by_source[download.source].append(download)
    locked = [
        _lock(job, tables, old.download(source) if old else None) for source, tables in by_source.items()
    ]
    return tuple(sorted(locked, key=lambda each: each.files[0].name))


def _lock(job: LockJob, tables: list[Download], old: LockedDownload | None) -> LockedDownload:
    name = tables[0].name
    if old:
        # A name gains a suffix when another table of that name is added.
        files = tuple(file.model_copy(update={"name": name}) for file in old.files)
        old = old.model_copy(update={"files": files})
        if all(map(job.keeps, files)):
            return old
    from builder.stages.lock.downloads.resolver import Resolver

    return job.once(("download", tables[0].source), lambda: Resolver(job, tables, old).resolve())
