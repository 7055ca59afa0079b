"""A lock as a CycloneDX document. It holds no time and no host, so it is the same on every run."""

import re
import uuid
from collections.abc import Sequence

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentScope, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL
from packaging.utils import canonicalize_name

from builder.model.lock import CondaPackage, DebianPackage, Lock, LockedFile, PartKind, PipPackage
from builder.model.reference import Reference
from builder.model.target import Target
from builder.progress import log

# Scanners look up advisories by release number, not by codename.
_RELEASES = {
    "bullseye": "11",
    "bookworm": "12",
    "trixie": "13",
    "focal": "20.04",
    "jammy": "22.04",
    "noble": "24.04",
}
_CONDA_FILE = re.compile(r"(?P<subdir>[^/]+)/.+-(?P<build>[^-]+?)\.(?P<type>conda|tar\.bz2)")


def sbom_text(targets: Sequence[Target]) -> str:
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
        properties=[_property("platform", lock.platform), _property("lock", f"sha256:{checksum}")],
    )
    bom = Bom(serial_number=uuid.uuid5(uuid.NAMESPACE_OID, f"{target.name} {checksum}"))
    bom.metadata.component, bom.metadata.timestamp = image, None  # type: ignore[assignment]
    bom.metadata.tools.components.add(Component(type=ComponentType.APPLICATION, name="imagebuild"))

    components, needs = _packages(lock)
    shipped = [each for each in components.values() if each.scope is ComponentScope.REQUIRED]
    system = _system(target)
    bom.components = [*system, *components.values()]
    bom.register_dependency(image, [*system, *shipped])
    for sha256, component in components.items():
        bom.register_dependency(component, [components[other] for other in needs.get(sha256, ())])
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _packages(lock: Lock) -> tuple[dict[str, Component], dict[str, set[str]]]:
    """One component for each file, and the files that each one needs. Both are keyed by hash."""
    components: dict[str, Component] = {}
    pins = {key: pin for key, pin in lock.pins().items() if key.part.kind is not PartKind.BASE}
    for (part, _), pin in pins.items():
        component = components.setdefault(pin.sha256, _component(pin, lock))
        component.properties.add(_property("part", str(part)))
        if not (part.kind is PartKind.INSTALLER or part.sdist or getattr(pin, "group", None) == "build"):
            component.scope = ComponentScope.REQUIRED

    needs: dict[str, set[str]] = {}
    prefixes: list[Sequence[CondaPackage | PipPackage]] = [lock.conda]
    for packages in prefixes + [[*env.conda, *env.pip] for env in lock.all_envs.values()]:
        conda = {each.name: each.sha256 for each in packages if isinstance(each, CondaPackage)}
        # A pip package needs distributions by name, whether conda or pip installed them.
        distributions = {
            canonicalize_name(name): each.sha256
            for each in packages
            for name in (each.versions() if isinstance(each, CondaPackage) else [each.name])
        }
        for each in packages:
            known = conda if isinstance(each, CondaPackage) else distributions
            needs.setdefault(each.sha256, set()).update(
                sha256 for name, sha256 in known.items() if name in each.needs
            )
    return components, needs


def _component(pin: LockedFile, lock: Lock) -> Component:
    purl = _purl(pin, lock)
    return Component(
        type=ComponentType.LIBRARY,
        name=pin.name,
        version=pin.version,
        purl=purl,
        bom_ref=f"{purl.type}:{pin.name}:{pin.sha256[:16]}",
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=pin.sha256)],
        scope=ComponentScope.EXCLUDED,
        properties=[_property("source", pin.source)],
    )


def _purl(pin: LockedFile, lock: Lock) -> PackageURL:
    if isinstance(pin, DebianPackage):
        name, version = _distribution(lock)
        arch = "all" if pin.filename.endswith("_all.deb") else lock.platform.arch
        return PackageURL("deb", name, pin.name, pin.version, {"arch": arch, "distro": f"{name}-{version}"})
    if isinstance(pin, CondaPackage):
        parts = found.groupdict() if (found := _CONDA_FILE.fullmatch(pin.file)) else {}
        return PackageURL("conda", None, pin.name, pin.version, {"channel": pin.source, **parts})
    return PackageURL("pypi", None, pin.name, pin.version, {"file_name": pin.filename})


def _distribution(lock: Lock) -> tuple[str, str]:
    name, release = (
        (lock.base.distribution, lock.base.release) if lock.base else ("debian", lock.debian.release)
    )
    return name, _RELEASES.get(release, release)


def _system(target: Target) -> list[Component]:
    name, version = _distribution(target.lock)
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
                hashes=[HashType(alg=HashAlgorithm.SHA_256, content=base.manifest.sha256)],
            )
        )
    return found


def _property(name: str, value: str) -> Property:
    return Property(name=f"imagebuild:{name}", value=str(value))
