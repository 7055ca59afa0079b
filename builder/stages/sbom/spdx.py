"""An inventory as SPDX 2.3."""

import hashlib
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from builder.model.layout import EPOCH
from builder.model.licenses import all_of, spdx_expression
from builder.stages.sbom.inventory import Inventory, Item, Kind

_UNKNOWN, _DOCUMENT = "NOASSERTION", "SPDXRef-DOCUMENT"
_PURPOSES: dict[Kind, str] = {
    "data": "OTHER",
    "machine-learning-model": "OTHER",
    "operating-system": "OPERATING_SYSTEM",
}
_LICENSE_REF = re.compile(r"LicenseRef-[A-Za-z0-9.-]+")


def spdx_text(inventory: Inventory) -> str:
    image = inventory.image
    # Scanners would take a build's tools for a part of the image, whatever relationship they had to it.
    shipped = [item for item in inventory.items if item.is_shipped is not False]
    items = [image, *sorted((each for item in shipped for each in (item, *item.files)), key=_id)]
    names = {_license(text): text for item in items for text in item.licenses}
    # A package may itself use a LicenseRef, whose text is then not known.
    others = {ref: ref for each in names for ref in _LICENSE_REF.findall(each)}
    others |= {ref: name for ref, name in names.items() if ref in others}
    document = {
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": _DOCUMENT,
        "name": f"{image.name}-{image.version}",
        "documentNamespace": inventory.serial.urn,
        # SPDX demands a time. This is the image's own, which is the same for every build.
        "creationInfo": {
            "creators": ["Tool: imagebuild"],
            "created": f"{datetime.fromtimestamp(EPOCH, UTC):%Y-%m-%dT%H:%M:%SZ}",
        },
        "packages": list(map(_package, items)),
        "hasExtractedLicensingInfos": [
            {"licenseId": ref, "name": name, "extractedText": f"The package names this licence: {name}"}
            for ref, name in sorted(others.items())
        ],
        "relationships": [
            {"spdxElementId": first, "relationshipType": kind, "relatedSpdxElement": second}
            for first, kind, second in _relationships(image, items)
        ],
    }
    return json.dumps(document, indent=2) + "\n"


def _package(item: Item) -> dict[str, Any]:
    notes = [f"imagebuild:{name}={value}" for name, value in sorted(item.properties)]
    references = [("SECURITY", "cpe23Type", item.cpe)] if item.cpe else []
    if item.purl:
        references.append(("PACKAGE-MANAGER", "purl", str(item.purl)))
    source = item.source_package
    fields = {
        "SPDXID": _id(item),
        "name": item.name,
        "versionInfo": item.version,
        "packageFileName": item.path,
        "primaryPackagePurpose": _PURPOSES.get(item.kind, item.kind.upper()),
        "supplier": _UNKNOWN,
        "downloadLocation": _UNKNOWN,
        "checksums": item.sha256 and [{"algorithm": "SHA256", "checksumValue": item.sha256}],
        # Trivy reads this wording.
        "sourceInfo": source and f"built package from: {source.name} {source.version or ''}".rstrip(),
        "licenseDeclared": all_of(map(_license, item.licenses)) or _UNKNOWN,
        "licenseConcluded": _UNKNOWN,
        "comment": "\n".join(notes),
        "externalRefs": [
            {"referenceCategory": category, "referenceType": kind, "referenceLocator": locator}
            for category, kind, locator in references
        ],
    }
    return {key: value for key, value in fields.items() if value} | {"filesAnalyzed": False}


def _relationships(image: Item, items: list[Item]) -> Iterator[tuple[str, str, str]]:
    ids = {item.ref: _id(item) for item in items}
    yield _DOCUMENT, "DESCRIBES", ids[image.ref]
    for item in items:
        own, needs = ids[item.ref], set() if item is image else item.needs
        contains = image.needs if item is image else {*item.contains, *(file.ref for file in item.files)}
        yield from ((own, "CONTAINS", ids[ref]) for ref in sorted(contains))
        yield from ((own, "DEPENDS_ON", ids[ref]) for ref in sorted(needs))


def _id(item: Item) -> str:
    # Trivy knows the operating system by this prefix.
    kind = "OperatingSystem" if item.kind == "operating-system" else "Package"
    return f"SPDXRef-{kind}-{_identifier(item.name, item.ref)}"


def _license(text: str) -> str:
    return spdx_expression(text) or f"LicenseRef-{_identifier(text, text)}"


def _identifier(name: str, identity: str) -> str:
    """SPDX allows few characters, so a hash keeps apart the names that only differ in others."""
    digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
    return "-".join([*re.findall(r"[A-Za-z0-9.]+", name), digest])
