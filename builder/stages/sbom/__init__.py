"""A lock and its metadata as an SBOM. It holds no time of day and no host, so it is the same on every run."""

import uuid
from collections.abc import Sequence

from builder.model.metadata import Metadata
from builder.model.sbom import SbomFormat
from builder.model.target import Target
from builder.model.wording import counted, listed
from builder.progress import log
from builder.project import Project
from builder.project.metadata_file import read_metadata
from builder.stages.sbom.downloads import download_items
from builder.stages.sbom.inventory import Inventory, Item
from builder.stages.sbom.packages import local_items, package_items
from builder.stages.sbom.system import system_items


def sbom_text(project: Project, targets: Sequence[Target], format: SbomFormat) -> str:
    """The SBOM of the first target, as JSON."""
    target = targets[0]
    if len(targets) > 1:
        log.info("This is the SBOM for %s; --platform picks another", target.platform)
    inventory = _inventory(target, read_metadata(project, target.name, target.platform))
    if format == SbomFormat.SPDX:
        from builder.stages.sbom.spdx import spdx_text

        return spdx_text(inventory)
    from builder.stages.sbom.cyclonedx import cyclonedx_text

    return cyclonedx_text(inventory)


def _inventory(target: Target, metadata: Metadata) -> Inventory:
    lock, checksum = target.lock, target.lock.checksum
    image = Item("image", "container", target.name, f"{lock.ray.version}-{checksum[:12]}")
    image.properties = {("platform", str(lock.platform)), ("lock", f"sha256:{checksum}")}
    image.properties |= {("leave-out", str(each)) for each in lock.left_out}
    if not target.definition.spec.is_hermetic:
        image.properties.add(("hermetic", "false"))
    if lacking := metadata.lacks(lock):
        image.properties.add(("metadata", "incomplete"))
        log.warning(
            "the SBOM of %s lacks the licences, Debian source versions and bundled packages of %s (%s), so a "
            "scanner may miss findings. Run imagebuild lock %s --metadata, which adds them and moves no pin.",
            target,
            counted(len(lacking), "locked file"),
            listed(sorted({file.name for file in lacking}), most=3),
            target.name,
        )
    items = [
        *system_items(target, metadata),
        *local_items(target),
        *download_items(target, metadata),
        *package_items(target, metadata),
    ]
    inner = {ref for item in items for ref in item.contains}
    image.needs = {item.ref for item in items if item.is_shipped is not False and item.ref not in inner}
    # Two documents that differ must not share a serial number.
    identity = f"{target.name} {checksum}" + (metadata.to_json() if metadata.files else "")
    return Inventory(uuid.uuid5(uuid.NAMESPACE_OID, identity), image, items)
