"""The SBOM's components for `[[download]]` tables."""

from cyclonedx.model.component import Component, ComponentScope, ComponentType
from packageurl import PackageURL

from builder.model.downloads import HUB_CACHE, Download, downloads_of
from builder.model.lock import LockedDownload
from builder.model.target import Target
from builder.stages.sbom.fields import hashes, own_property


def download_components(target: Target) -> list[Component]:
    """One component for each download, however many places it is put in."""
    found: dict[str, Component] = {}
    for download in downloads_of(target.definition, target.platform):
        if locked := target.lock.download(download.source):
            component = found.setdefault(download.source, _component(download, locked))
            component.properties.add(own_property("path", download.to or HUB_CACHE))
    return list(found.values())


def _component(download: Download, locked: LockedDownload) -> Component:
    first = locked.files[0]
    kind, purl = _identity(download, locked)
    component = Component(
        type=kind,
        group=purl.namespace,
        name=purl.name,
        version=purl.version,
        purl=purl,
        bom_ref=download.source,
        scope=ComponentScope.REQUIRED,
        properties=[own_property("part", "download"), own_property("source", download.source)],
    )
    if download.kind in ("url", "git"):
        component.hashes = hashes(first.sha256)
    else:
        # No single file is the model or the image, so the hashes belong to the files that were taken.
        component.components = [
            Component(
                type=ComponentType.FILE,
                name=download.path or file.file,
                bom_ref=f"{download.source}:{file.file}",
                hashes=hashes(file.sha256),
            )
            for file in locked.files
        ]
    if download.kind in ("git", "hf") and first.revision:
        component.properties.add(own_property("commit", first.revision))
    return component


def _identity(download: Download, locked: LockedDownload) -> tuple[ComponentType, PackageURL]:
    first = locked.files[0]
    match download.kind:
        case "url":
            qualifiers = {"checksum": f"sha256:{first.sha256}"}
            return ComponentType.FILE, PackageURL("generic", None, download.name, None, qualifiers)
        case "git":
            return ComponentType.LIBRARY, PackageURL("generic", None, download.name, first.revision)
        case "image":
            name = download.address.rpartition("/")[2].partition("@")[0].partition(":")[0]
            return ComponentType.CONTAINER, PackageURL("oci", None, name, f"sha256:{first.revision}")
        case "hf":
            owner, _, name = download.address.rpartition("/")
            is_data = download.address.startswith("datasets/")
            kind = ComponentType.DATA if is_data else ComponentType.MACHINE_LEARNING_MODEL
            return kind, PackageURL("huggingface", owner or None, name, first.revision)
