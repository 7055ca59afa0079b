"""Debian packages, in the forms by which scanners find their advisories."""

import re
from collections.abc import Iterable

from packageurl import PackageURL

from builder.model.lock import DebianPackage, Lock
from builder.model.metadata import Contained, Metadata, Package
from builder.model.sources import apt_sources, is_direct
from builder.model.target import Target
from builder.stages.sbom.inventory import Item, SourcePackage

# Scanners look up advisories by release number, not by codename.
_RELEASES = {
    "bullseye": "11",
    "bookworm": "12",
    "trixie": "13",
    "focal": "20.04",
    "jammy": "22.04",
    "noble": "24.04",
}
# An archive keeps each package in a folder that is named after its source package.
_POOL = re.compile(r"pool/.+/(?P<letter>(lib)?[a-z0-9])/(?P<source>(?P=letter)[^/]+)/[^/]+")


def distribution(lock: Lock, metadata: Metadata) -> tuple[str, str]:
    if not (base := lock.base):
        return "debian", _RELEASES.get(lock.debian.release, lock.debian.release)
    facts = metadata.files.get(base.manifest.sha256)
    return base.distribution, _RELEASES.get(base.release) or (facts and facts.release) or base.release


class DebianItems:
    def __init__(self, target: Target, metadata: Metadata) -> None:
        self._lock, self._facts = target.lock, metadata.files
        self._distribution = distribution(target.lock, metadata)
        self._vendors = {source.name for source in apt_sources(target.definition)}
        base = self._facts.get(target.lock.base.manifest.sha256) if target.lock.base else None
        self._in_base = [each for each in base.contains if each.kind == "deb"] if base else []
        locked = (self._facts.get(pin.sha256) for pin in target.lock.debian.packages)
        self._by_name: dict[str, Package] = {each.name: each for each in [*self._in_base, *locked] if each}

    def describe(self, item: Item, pin: DebianPackage) -> None:
        """Give a locked package's item its package URL, source package and licences."""
        item.licenses = self._licenses(facts := self._facts.get(pin.sha256))
        source = SourcePackage(found["source"], None) if (found := _POOL.fullmatch(pin.file)) else None
        if facts and facts.source:
            source = SourcePackage(facts.source, facts.source_version)
        # Scanners ignore the scope. Given a source, they would report the kernel's flaws for its headers.
        item.source_package = source if item.is_shipped else None
        if source:
            item.properties.add(("source-package", f"{source.name} {source.version or '(version unknown)'}"))
        arch = "all" if pin.filename.endswith("_all.deb") else self._lock.platform.arch
        if is_direct(pin.source):
            # A package URL for a .deb must name its vendor, and a single file does not tell who that is.
            item.purl = PackageURL("generic", None, pin.name, pin.version, {"file_name": pin.filename})
        else:
            item.purl = self._purl(item, arch, pin.source if pin.source in self._vendors else None)

    def of_base(self) -> Iterable[Item]:
        """The base image's packages, but for those that the lock upgrades."""
        upgraded = {pin.name for pin in self._lock.debian.group("essential", "system", "apt")}
        return [self._base_item(each) for each in self._in_base if each.name not in upgraded]

    def _base_item(self, package: Contained) -> Item:
        source = SourcePackage(package.source or package.name, package.source_version)
        item = Item(
            f"deb:{package.name}:base:{package.arch}",
            "library",
            package.name,
            package.version,
            is_shipped=True,
            licenses=self._licenses(package),
            source_package=source,
            properties={
                ("source", "base"),
                ("part", "base"),
                ("source-package", f"{source.name} {source.version}"),
            },
        )
        item.purl = self._purl(item, package.arch or self._lock.platform.arch, None)
        return item

    def _purl(self, item: Item, arch: str, vendor: str | None) -> PackageURL:
        name, release = self._distribution
        qualifiers = {"arch": arch} | ({} if vendor else {"distro": f"{name}-{release}"})
        # Like Syft, name only what differs from the package itself.
        if source := item.source_package:
            if source.version not in (None, item.version):
                qualifiers["upstream"] = f"{source.name}@{source.version}"
            elif source.name != item.name:
                qualifiers["upstream"] = source.name
        return PackageURL("deb", vendor or name, item.name, item.version, qualifiers)

    def _licenses(self, package: Package | None) -> tuple[str, ...]:
        seen = set()
        while package and package.licenses_of and package.name not in seen:
            seen.add(package.name)
            package = self._by_name.get(package.licenses_of)
        return package.licenses if package else ()
