"""The SBOM's items for Debian, conda and pip packages."""

import re
from collections.abc import Iterator, Sequence

from packageurl import PackageURL
from packaging.utils import canonicalize_name

from builder.formats.build_system import build_texts
from builder.formats.python_licenses import project_licenses
from builder.model.cpes import cpe_of
from builder.model.lock import (
    BasePackage,
    CondaPackage,
    DebianPackage,
    Lock,
    LockedFile,
    Part,
    PartKind,
    PipPackage,
)
from builder.model.metadata import Metadata
from builder.model.target import Target
from builder.stages.sbom.bundled import items_inside
from builder.stages.sbom.debian import DebianItems
from builder.stages.sbom.inventory import Item

_CONDA_FILE = re.compile(r"(?P<subdir>[^/]+)/.+-(?P<build>[^-]+?)\.(?P<type>conda|tar\.bz2)")


def package_items(target: Target, metadata: Metadata) -> list[Item]:
    """One item for each file, however many envs have it, and one for each package inside a shipped file."""
    lock, debian = target.lock, DebianItems(target, metadata)
    uses: dict[str, list[tuple[Part, LockedFile]]] = {}
    for (part, _), pin in lock.pins().items():
        if part.kind not in (PartKind.BASE, PartKind.DOWNLOAD):
            uses.setdefault(pin.sha256, []).append((part, pin))
    items, inner = dict[str, Item](), list[Item]()
    for sha256, used in uses.items():
        shipped = [(part, pin) for part, pin in used if _is_shipped(part, pin)]
        # The main env is where a reader looks first.
        part, pin = min(shipped or used, key=lambda use: not use[0].env)
        item = items[sha256] = Item("", "library", pin.name, pin.version, is_shipped=bool(shipped))
        item.properties = {("source", pin.source), *(("part", str(each)) for each, _ in used)}
        if isinstance(pin, DebianPackage):
            debian.describe(item, pin)
        else:
            _describe(item, pin, lock, metadata)
        item.sha256 = None if isinstance(pin, BasePackage) else sha256
        item.ref = f"{item.purl and item.purl.type}:{pin.name}:{(item.sha256 or 'base')[:16]}"
        inside = items_inside(item, pin, metadata.files.get(sha256), lock, part) if shipped else []
        item.contains = {each.ref for each in inside}
        inner += inside
    for sha256, needed in _needs(lock):
        items[sha256].needs.add(items[needed].ref)
    return [*items.values(), *inner]


def local_items(target: Target) -> list[Item]:
    """The project's own packages. Their code is not locked, so they have no hash."""
    lock, found = target.lock, dict[str, Item]()
    for env, request in target.definition.envs.items():
        tagged = {folder.name: folder.version for folder in lock.all_envs[env].local}
        for package in (each for each in request.folders if each.applies(lock.platform.markers(lock.python))):
            version = tagged.get(package.name) or (None if package.version == "0" else package.version)
            item = Item(
                f"local:{package.name}:{version or ''}",
                "library",
                package.name,
                version,
                # A package of this name on an index is another one, with other advisories.
                PackageURL("generic", None, package.name, version),
                is_shipped=True,
                licenses=project_licenses(build_texts(package.path)),
                properties={("source", "local")},
            )
            found.setdefault(item.ref, item).properties.add(("part", f"{env} local"))
    return list(found.values())


def _is_shipped(part: Part, pin: LockedFile) -> bool:
    is_tool = isinstance(pin, DebianPackage) and pin.group in ("build", "tool")
    return not (part.kind is PartKind.INSTALLER or part.sdist or is_tool)


def _describe(item: Item, pin: LockedFile, lock: Lock, metadata: Metadata) -> None:
    item.licenses = facts.licenses if (facts := metadata.files.get(pin.sha256)) else ()
    if isinstance(pin, BasePackage):
        item.purl = PackageURL("pypi", None, pin.name, pin.version)
        base = metadata.files.get(lock.base.manifest.sha256) if lock.base else None
        stated = {(p.kind, p.name, p.version): p.licenses for p in (base.contains if base else ())}
        item.licenses = stated.get(("pypi", pin.name, pin.version), ())
    elif isinstance(pin, CondaPackage):
        parts = found.groupdict() if (found := _CONDA_FILE.fullmatch(pin.file)) else {}
        item.purl = PackageURL("conda", None, pin.name, pin.version, {"channel": pin.source, **parts})
        item.cpe = cpe_of(pin.name, pin.version) if item.is_shipped else None
    else:
        item.purl = PackageURL("pypi", None, pin.name, pin.version, {"file_name": pin.filename})


def _needs(lock: Lock) -> Iterator[tuple[str, str]]:
    """Pairs of hashes: a file, and one that it needs."""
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
            yield from ((each.sha256, known[name]) for name in each.needs if name in known)
