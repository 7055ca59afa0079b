"""The SBOM's items for the operating system, and for a base image and what it contains."""

from packageurl import PackageURL

from builder.model.cpes import cpe_of
from builder.model.lock import BasePython, LockedBase
from builder.model.metadata import Metadata
from builder.model.reference import Reference
from builder.model.target import Target
from builder.stages.sbom.bundled import bundled_item
from builder.stages.sbom.debian import DebianItems, distribution
from builder.stages.sbom.inventory import Item

# Debian mends these without changing their versions, so only its own advisories are true of them.
_DEBIANS_OWN = "/usr/lib/python3"


def system_items(target: Target, metadata: Metadata) -> list[Item]:
    found = [Item("system", "operating-system", *distribution(target.lock, metadata))]
    if (base := target.lock.base) and (written := target.definition.spec.base.image):
        short, digest = Reference.parse(written).name.rpartition("/")[2], f"sha256:{base.manifest.sha256}"
        purl = PackageURL("oci", None, short, digest, {"arch": target.platform.arch})
        inside = [*DebianItems(target, metadata).of_base(), *_other_python_packages(target, base, metadata)]
        refs = {item.ref for item in inside}
        found += [
            Item("base", "container", short, digest, purl, sha256=base.manifest.sha256, contains=refs),
            *inside,
        ]
    return found + ([_python(python)] if (python := target.lock.base_python) else [])


def _other_python_packages(target: Target, base: LockedBase, metadata: Metadata) -> list[Item]:
    """Those that the lock does not list: vendored ones, and those of a Python that the image does not use."""
    facts, env = metadata.files.get(base.manifest.sha256), target.lock.main
    listed, found = {*env.from_base.items(), *env.removed.items()}, []
    for each in facts.contains if facts else ():
        path = each.path or _DEBIANS_OWN
        # A vendored package goes with the package that has it, whose folder nearly always has its name.
        is_removed = path.rpartition("-packages/")[2].partition("/")[0] in env.removed
        if not (path.startswith(_DEBIANS_OWN) or is_removed or (each.name, each.version) in listed):
            found.append(bundled_item(each, "base", path, {("source", "base"), ("part", "base")}))
    return found


def _python(python: BasePython) -> Item:
    return Item(
        "base:python",
        "application",
        "python",
        python.version,
        PackageURL("generic", None, "python", python.version),
        sha256=python.sha256,
        cpe=None if python.executable.startswith("/usr/bin/") else cpe_of("python", python.version),
        properties={("source", "base")},
    )
