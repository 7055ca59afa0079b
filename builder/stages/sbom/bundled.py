"""The SBOM's items for packages that are inside another. They have no file of their own, and so no hash."""

from packageurl import PackageURL

from builder.model.layout import CONDA_PREFIX
from builder.model.lock import CondaPackage, Lock, LockedFile, Part
from builder.model.metadata import Contained, Facts
from builder.stages.plan.scripts.trim_wheel import dropped_by
from builder.stages.sbom.inventory import Item


def items_inside(owner: Item, pin: LockedFile, facts: Facts | None, lock: Lock, part: Part) -> list[Item]:
    """`part` is the first that installs the pin."""
    # Scanners have advisories for Python's packages, and none for conda's.
    provided = (pin.versions() if isinstance(pin, CondaPackage) else {}) or (facts.provides if facts else {})
    found = [
        Item(
            f"pypi:{name}:{owner.ref}",
            "library",
            name,
            version,
            PackageURL("pypi", None, name, version),
            is_shipped=True,
            licenses=owner.licenses,
            properties={*owner.properties, ("installed-by", pin.name)},
        )
        for name, version in provided.items()
    ]
    folder = f"{lock.prefix(part.env) if part.env else CONDA_PREFIX}/{lock.site_packages}"
    properties = {*owner.properties, ("bundled-in", pin.name)}
    return found + [
        bundled_item(each, owner.ref, f"{folder}/{each.path}", properties)
        for each in (facts.contains if facts else ())
        if isinstance(pin, CondaPackage) or dropped_by(each.path or "") not in lock.left_out
    ]


def bundled_item(package: Contained, owner: str, path: str, properties: set[tuple[str, str]]) -> Item:
    group, _, name = package.name.rpartition(":")
    return Item(
        f"{package.kind}:{package.name}:{package.version}:{owner}:{package.path}",
        "library",
        name,
        package.version,
        PackageURL(package.kind, group or None, name, package.version),
        group=group or None,
        is_shipped=True,
        licenses=package.licenses,
        path=path,
        properties=set(properties),
    )
