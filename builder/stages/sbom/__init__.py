"""A lock as a CycloneDX document. It holds no time and no host, so it is the same on every run."""

import uuid
from collections.abc import Sequence

from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentScope, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from builder.model.reference import Reference
from builder.model.sbom import SbomFormat
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.sbom.downloads import download_components
from builder.stages.sbom.fields import hashes, own_property
from builder.stages.sbom.packages import distribution, local_components, package_components


def sbom_text(project: Project, targets: Sequence[Target], format: SbomFormat) -> str:
    """The SBOM of the first target, as JSON."""
    target, lock = targets[0], targets[0].lock
    if len(targets) > 1:
        log.info("This is the SBOM for %s; --platform picks another", target.platform)
    checksum = lock.checksum
    image = Component(
        type=ComponentType.CONTAINER,
        name=target.name,
        version=f"{lock.ray.version}-{checksum[:12]}",
        bom_ref="image",
        properties=[own_property("platform", lock.platform), own_property("lock", f"sha256:{checksum}")],
    )
    if not target.definition.spec.is_hermetic:
        image.properties.add(own_property("hermetic", "false"))
    image.properties.update(own_property("leave-out", each) for each in lock.left_out)
    bom = Bom(serial_number=uuid.uuid5(uuid.NAMESPACE_OID, f"{target.name} {checksum}"))
    bom.metadata.component, bom.metadata.timestamp = image, None  # type: ignore[assignment]
    bom.metadata.tools.components.add(Component(type=ComponentType.APPLICATION, name="imagebuild"))

    components, needs = package_components(target)
    shipped = [each for each in components.values() if each.scope is ComponentScope.REQUIRED]
    others = [*_system(target), *local_components(target), *download_components(target)]
    bom.components = [*others, *components.values()]
    bom.register_dependency(image, [*others, *shipped])
    for sha256, component in components.items():
        bom.register_dependency(component, [components[other] for other in needs.get(sha256, ())])
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _system(target: Target) -> list[Component]:
    name, version = distribution(target.lock)
    found = [Component(type=ComponentType.OPERATING_SYSTEM, name=name, version=version, bom_ref="system")]
    if (base := target.lock.base) and (written := target.definition.spec.base.image):
        short, digest = Reference.parse(written).name.rpartition("/")[2], f"sha256:{base.manifest.sha256}"
        found.append(
            Component(
                type=ComponentType.CONTAINER,
                name=short,
                version=digest,
                purl=PackageURL("oci", None, short, digest, {"arch": target.platform.arch}),
                bom_ref="base",
                hashes=hashes(base.manifest.sha256),
            )
        )
    if python := target.lock.base_python:
        found.append(
            Component(
                type=ComponentType.APPLICATION,
                name="python",
                version=python.version,
                purl=PackageURL("generic", None, "python", python.version),
                bom_ref="base:python",
                hashes=hashes(python.sha256),
                properties=[own_property("source", "base")],
            )
        )
    return found
