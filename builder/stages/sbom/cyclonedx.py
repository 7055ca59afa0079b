"""An inventory as CycloneDX 1.6."""

import re
from collections.abc import Iterator

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentScope, ComponentType
from cyclonedx.model.dependency import Dependency
from cyclonedx.model.license import DisjunctiveLicense, License, LicenseExpression
from cyclonedx.output.json import JsonV1Dot6
from cyclonedx.spdx import is_supported_id

from builder.model.licenses import all_of, spdx_expression
from builder.stages.sbom.inventory import Inventory, Item

_SCOPES = {True: ComponentScope.REQUIRED, False: ComponentScope.EXCLUDED, None: None}
_DEBIAN_VERSION = re.compile(r"(?:(?P<SrcEpoch>\d+):)?(?P<SrcVersion>.+?)(?:-(?P<SrcRelease>[^-]+))?")


def cyclonedx_text(inventory: Inventory) -> str:
    items = [inventory.image, *inventory.items]
    components = {item.ref: _component(item) for item in items}
    bom = Bom(serial_number=inventory.serial, components=[components[item.ref] for item in inventory.items])
    bom.metadata.component, bom.metadata.timestamp = components[inventory.image.ref], None  # type: ignore[assignment]
    bom.metadata.tools.components.add(Component(type=ComponentType.APPLICATION, name="imagebuild"))
    for item in items:
        below = (Dependency(components[ref].bom_ref) for ref in item.needs | item.contains)
        bom.dependencies.add(Dependency(components[item.ref].bom_ref, below))
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _component(item: Item) -> Component:
    properties = [*((f"imagebuild:{name}", value) for name, value in item.properties), *_for_scanners(item)]
    return Component(
        type=ComponentType(item.kind),
        bom_ref=item.ref,
        group=item.group,
        name=item.name,
        version=item.version,
        purl=item.purl,
        cpe=item.cpe,
        scope=_SCOPES[item.is_shipped],
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=item.sha256)] if item.sha256 else [],
        licenses=_licenses(item.licenses),
        properties=[Property(name=name, value=value) for name, value in properties],
        components=map(_component, item.files),
    )


def _for_scanners(item: Item) -> Iterator[tuple[str, str]]:
    """CycloneDX has no field for these facts, so each scanner reads properties of its own."""
    if item.path:
        yield "aquasecurity:trivy:FilePath", item.path.lstrip("/")
        yield "syft:location:0:path", item.path
    if source := item.source_package:
        yield "aquasecurity:trivy:SrcName", source.name
        yield "syft:package:metadataType", "dpkg-db-entry"
        yield "syft:metadata:source", source.name
        if parts := _DEBIAN_VERSION.fullmatch(source.version or ""):
            yield "syft:metadata:sourceVersion", parts[0]
            yield from (
                (f"aquasecurity:trivy:{key}", part) for key, part in parts.groupdict().items() if part
            )


def _licenses(texts: tuple[str, ...]) -> list[License]:
    """CycloneDX takes either one expression, or a list of identifiers and names."""
    if all(map(spdx_expression, texts)) and not all(map(is_supported_id, texts)):
        return [LicenseExpression(all_of(texts))]
    return [DisjunctiveLicense(id=t) if is_supported_id(t) else DisjunctiveLicense(name=t) for t in texts]
