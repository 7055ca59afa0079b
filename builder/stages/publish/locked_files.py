"""`push --sources`: store each locked file as a blob, whose digest is its hash."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from builder.adapters.cache import Cache
from builder.adapters.sources.fetcher import Fetcher
from builder.adapters.sources.stored import parse_repository
from builder.errors import SurroundingsError
from builder.model import oci
from builder.model.building import SourcesReport
from builder.model.reference import Reference
from builder.model.target import Target
from builder.project import Project
from builder.stages.publish.destination import Blob, Destination
from builder.stages.publish.sources_artifact import stored_files, tagged_documents

_RECORDS = "stored-files"


def store_locked_files(
    project: Project, targets: Sequence[Target], repository: str, also_in: Sequence[str] = ()
) -> list[SourcesReport]:
    """Send the files that the repository lacks. The registry may mount them from those in `also_in`."""
    destination = Destination(parse_repository(repository).name, no_tag=True)
    others = [parse_repository(name) for name in also_in]
    with project.cache.in_use():
        return [_store(project, target, destination, others) for target in targets]


def _store(
    project: Project, target: Target, destination: Destination, others: Sequence[Reference]
) -> SourcesReport:
    cache, here = project.cache, destination.reference
    files = {f"sha256:{file.sha256}": file for file in stored_files(target.lock)}
    blobs = [
        Blob(digest, file.size, cache.files.path(digest), _last_stored(cache, digest).get(here.registry))
        for digest, file in files.items()
    ]
    missing = destination.lacks(blobs)
    for other in others:
        if other.registry == here.registry and other.repository != here.repository:
            missing = destination.lacks([replace(blob, also_in=other) for blob in missing])
    Fetcher.of(project.settings, target.definition, target.lock).fetch([files[b.digest] for b in missing])
    config = Blob(oci.digest_of(oci.EMPTY_CONFIG), len(oci.EMPTY_CONFIG), oci.EMPTY_CONFIG)
    # A locked file may have the same two bytes as the config.
    unlisted = [] if config.digest in files else destination.lacks([config])
    if missing or unlisted:
        destination.upload([*missing, *unlisted], partial(_blame_the_cache, cache), title="Store files in")
    documents = tagged_documents(target)
    for tag, document, media_type in documents:
        destination.put(tag, document, media_type)
    for digest in files:
        _remember(cache, digest, here)
    tag, index, _ = documents[-1]
    reference = f"{here.name}:{tag}@{oci.digest_of(index)}"
    sent = sum(blob.size for blob in missing)
    return SourcesReport(target.platform, reference, len(target.lock.files()), len(missing), sent)


def _last_stored(cache: Cache, digest: str) -> dict[str, Reference]:
    """For each registry, the repository in which this machine last stored the file."""
    names: list[str] = cache.read_record(_RECORDS, digest.removeprefix("sha256:")) or []
    return {reference.registry: reference for reference in map(Reference, names)}


def _remember(cache: Cache, digest: str, here: Reference) -> None:
    if (known := _last_stored(cache, digest)).get(here.registry) != here:
        names = [reference.name for reference in (known | {here.registry: here}).values()]
        cache.write_record(_RECORDS, digest.removeprefix("sha256:"), names)


def _blame_the_cache(cache: Cache, blob: Blob) -> None:
    if isinstance(blob.content, Path) and not cache.files.verify(blob.digest):
        cause = "a locked file was damaged in the cache, and has been removed"
        raise SurroundingsError(cause, "Push again, which fetches it anew.") from None
