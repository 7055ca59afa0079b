"""The repositories in which `push --sources` has stored locked files."""

from functools import partial

from builder.adapters.settings import Settings
from builder.adapters.sources.search import Search
from builder.errors import InputError, SurroundingsError
from builder.model import oci
from builder.model.reference import Reference
from builder.model.wording import counted
from builder.progress import log

_HASH_REMEDY = "Check the registry's storage and any proxy in front of it, or leave out --sources-from."


def parse_repository(text: str) -> Reference:
    reference = Reference.parse(text)
    if reference.tag or reference.digest:
        cause = f"{text} has a tag or a digest, but locked files are kept by their own hashes"
        raise InputError(cause, f"Name only the repository: {reference.name}")
    return reference


def repositories(settings: Settings) -> list[Reference]:
    return list(dict.fromkeys(map(parse_repository, (settings.sources_from or "").split())))


def require_filled(reference: Reference) -> None:
    """A registry answers alike for a wrong name and a missing blob, so ask for one that every push stores."""
    from builder.adapters.sources.base_image import repository

    if not repository(reference).blob(oci.digest_of(oci.EMPTY_CONFIG)).exists():
        cause = "there is no such repository, or it holds no locked files"
        raise SurroundingsError(cause, "Check its name, or fill it with imagebuild push --sources.")


def take(search: Search, reference: Reference) -> None:
    """Download the missing files that the repository has. Their sources remain, so a failure only warns."""
    if not (files := search.missing):
        return
    from builder.adapters.download import Download, download_all
    from builder.adapters.sources.base_image import repository

    cache, name = search.cache, reference.name
    try:
        require_filled(reference)
        blob = repository(reference).blob
        downloads = [
            Download(file.filename, name, file.sha256, file.size, partial(blob, f"sha256:{file.sha256}"))
            for file in files
        ]
        with search.elsewhere(files):
            title = f"Take {counted(len(files), 'file')} from {name}"
            received, lacking = download_all(cache, cache.files, title, downloads, _HASH_REMEDY)
    except SurroundingsError as error:
        log.warning("cannot take locked files from %s: %s. %s", name, error.cause, error.remedy)
        search.notes.append((files, f"{name} is of no help: {error.cause}"))
        return
    search.received += received
    search.notes.append((files, f"{name} does not have them either"))
    if lacking:
        log.info("%s lacks %s", name, counted(len(lacking), "locked file"))
