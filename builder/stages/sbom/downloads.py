"""The SBOM's items for `[[download]]` tables."""

from packageurl import PackageURL

from builder.model.downloads import HUB_CACHE, Download, downloads_of
from builder.model.lock import LockedDownload
from builder.model.metadata import Metadata, card_key
from builder.model.target import Target
from builder.stages.sbom.inventory import Item, Kind


def download_items(target: Target, metadata: Metadata) -> list[Item]:
    """One item for each download, however many places it is put in."""
    found: dict[str, Item] = {}
    for download in downloads_of(target.definition, target.platform):
        if locked := target.lock.download(download.source):
            item = found.setdefault(download.source, _item(download, locked, metadata))
            item.properties.add(("path", download.to or HUB_CACHE))
    return list(found.values())


def _item(download: Download, locked: LockedDownload, metadata: Metadata) -> Item:
    first = locked.files[0]
    kind, purl = _identity(download, locked)
    item = Item(download.source, kind, purl.name, purl.version, purl, group=purl.namespace, is_shipped=True)
    item.properties = {("part", "download"), ("source", download.source)}
    if download.kind in ("url", "git"):
        item.sha256 = first.sha256
    else:
        # No single file is the model or the image, so the hashes belong to the files that were taken.
        item.files = [
            Item(f"{download.source}:{file.file}", "file", download.path or file.file, sha256=file.sha256)
            for file in locked.files
        ]
    if download.kind in ("git", "hf") and first.revision:
        item.properties.add(("commit", first.revision))
    if card := metadata.files.get(card_key(first.name, first.revision)):
        item.licenses = card.licenses
    return item


def _identity(download: Download, locked: LockedDownload) -> tuple[Kind, PackageURL]:
    first = locked.files[0]
    match download.kind:
        case "url":
            qualifiers = {"checksum": f"sha256:{first.sha256}"}
            return "file", PackageURL("generic", None, download.name, None, qualifiers)
        case "git":
            return "library", PackageURL("generic", None, download.name, first.revision)
        case "image":
            name = download.address.rpartition("/")[2].partition("@")[0].partition(":")[0]
            return "container", PackageURL("oci", None, name, f"sha256:{first.revision}")
        case "hf":
            owner, _, name = download.address.rpartition("/")
            is_data = download.address.startswith("datasets/")
            kind: Kind = "data" if is_data else "machine-learning-model"
            return kind, PackageURL("huggingface", owner or None, name, first.revision)
