"""The SBOM's components for Debian, conda and pip packages."""

import re
from collections.abc import Collection, Sequence

from cyclonedx.model.component import Component, ComponentScope, ComponentType
from packageurl import PackageURL
from packaging.utils import canonicalize_name

from builder.model.lock import (
    BasePackage,
    CondaPackage,
    DebianPackage,
    Lock,
    LockedFile,
    PartKind,
    PipPackage,
)
from builder.model.sources import apt_sources, is_direct
from builder.model.target import Target
from builder.stages.sbom.fields import hashes, own_property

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


def package_components(target: Target) -> tuple[dict[str, Component], dict[str, set[str]]]:
    """One component for each file, and the files that each one needs. Both are keyed by hash."""
    components: dict[str, Component] = {}
    lock, vendors = target.lock, {source.name for source in apt_sources(target.definition)}
    for (part, _), pin in lock.pins().items():
        if part.kind in (PartKind.BASE, PartKind.DOWNLOAD):
            continue
        component = components.setdefault(pin.sha256, _component(pin, _purl(pin, lock, vendors)))
        component.properties.add(own_property("part", str(part)))
        is_tool = isinstance(pin, DebianPackage) and pin.group in ("build", "tool")
        if not (part.kind is PartKind.INSTALLER or part.sdist or is_tool):
            component.scope = ComponentScope.REQUIRED

    needs: dict[str, set[str]] = {}
    from_base = {name: BasePackage.of(name, version).sha256 for name, version in lock.main.from_base.items()}
    prefixes: list[Sequence[CondaPackage | PipPackage]] = [lock.conda]
    for packages in prefixes + [[*env.conda, *env.pip] for env in lock.all_envs.values()]:
        conda = {each.name: each.sha256 for each in packages if isinstance(each, CondaPackage)}
        # A pip package needs distributions by name, whether conda, pip or the base image installed them.
        distributions = from_base | {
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


def local_components(target: Target) -> list[Component]:
    """The project's own packages. Their code is not locked, so they have no hash."""
    lock, found = target.lock, dict[str, Component]()
    for env, request in target.definition.envs.items():
        tagged = {folder.name: folder.version for folder in lock.all_envs[env].local}
        for package in (each for each in request.folders if each.applies(lock.platform.markers(lock.python))):
            version = tagged.get(package.name) or (None if package.version == "0" else package.version)
            component = Component(
                type=ComponentType.LIBRARY,
                name=package.name,
                version=version,
                # A package of this name on an index is another one, with other advisories.
                purl=PackageURL("generic", None, package.name, version),
                bom_ref=(ref := f"local:{package.name}:{version or ''}"),
                scope=ComponentScope.REQUIRED,
                properties=[own_property("source", "local")],
            )
            found.setdefault(ref, component).properties.add(own_property("part", f"{env} local"))
    return list(found.values())


def _component(pin: LockedFile, purl: PackageURL) -> Component:
    has_file = not isinstance(pin, BasePackage)
    return Component(
        type=ComponentType.LIBRARY,
        name=pin.name,
        version=pin.version,
        purl=purl,
        bom_ref=f"{purl.type}:{pin.name}:{pin.sha256[:16] if has_file else 'base'}",
        hashes=hashes(pin.sha256) if has_file else [],
        scope=ComponentScope.EXCLUDED,
        properties=[own_property("source", pin.source)],
    )


def _purl(pin: LockedFile, lock: Lock, vendors: Collection[str]) -> PackageURL:
    if isinstance(pin, BasePackage):
        return PackageURL("pypi", None, pin.name, pin.version)
    if isinstance(pin, DebianPackage):
        # A package URL for a .deb must name its vendor, and a single file does not tell who that is.
        if is_direct(pin.source):
            return PackageURL("generic", None, pin.name, pin.version, {"file_name": pin.filename})
        arch = "all" if pin.filename.endswith("_all.deb") else lock.platform.arch
        if pin.source in vendors:
            return PackageURL("deb", pin.source, pin.name, pin.version, {"arch": arch})
        name, version = distribution(lock)
        return PackageURL("deb", name, pin.name, pin.version, {"arch": arch, "distro": f"{name}-{version}"})
    if isinstance(pin, CondaPackage):
        parts = found.groupdict() if (found := _CONDA_FILE.fullmatch(pin.file)) else {}
        return PackageURL("conda", None, pin.name, pin.version, {"channel": pin.source, **parts})
    return PackageURL("pypi", None, pin.name, pin.version, {"file_name": pin.filename})


def distribution(lock: Lock) -> tuple[str, str]:
    name, release = (
        (lock.base.distribution, lock.base.release) if lock.base else ("debian", lock.debian.release)
    )
    return name, _RELEASES.get(release, release)
