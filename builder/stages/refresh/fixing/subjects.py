"""Which images a scanner's report is about."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name

from builder.errors import InputError, Origin
from builder.model.lock import Lock
from builder.model.metadata import Metadata
from builder.model.refreshing import Kind
from builder.model.scans import Ecosystem, Scan, Seen
from builder.model.target import Target
from builder.model.wording import listed
from builder.progress import log
from builder.project import Project
from builder.stages.diff.versions import is_older
from builder.stages.refresh.fixing.bundles import folder_around
from builder.stages.sbom.debian import distribution

_Release = tuple[Ecosystem, str, str]
_KINDS = {Ecosystem.DEBIAN: Kind.DEBIAN, Ecosystem.PYTHON: Kind.PIP}


def subjects(project: Project, scan: Scan, targets: Sequence[Target]) -> set[str]:
    """The names of the images that the report is about. It must be about at least one."""
    objections = [_objection(project, scan, target) for target in targets]
    if not (fitting := [target for target, why in zip(targets, objections, strict=True) if not why]):
        names = listed([*dict.fromkeys(target.name for target in targets)], most=3)
        why = "; ".join(dict.fromkeys(filter(None, objections)))
        remedy = "Name the image and platform that were scanned, or scan this image or its SBOM."
        raise InputError(f"this report is not about {names}: {why}", remedy, Origin(scan.file))
    if scan.lock and not any(target.lock.checksum.startswith(scan.lock) for target in fitting):
        log.warning("%s: this report was made from another lock of %s", Origin(scan.file), fitting[0].name)
    return {target.name for target in fitting}


def _objection(project: Project, scan: Scan, target: Target) -> str | None:
    """Why the report is not about this image, by the strongest evidence that it has."""
    if scan.is_of_image and not scan.lock:
        return "imagebuild did not build the image that was scanned"
    title = target.definition.spec.runtime.labels.get("org.opencontainers.image.title")
    is_named = scan.name in (target.name, title)
    # An image that was renamed has the same lock. So may two images of one project.
    if (
        scan.lock
        and target.lock.checksum.startswith(scan.lock)
        and (is_named or scan.name not in project.names())
    ):
        return None
    if scan.lock and not is_named:
        return f"it is about the image {scan.name}"
    if scan.arch not in ("", target.platform.arch):
        return f"it is about {scan.arch}, and not {target.platform.arch}"
    name, release = distribution(target.lock, Metadata())
    if scan.system:
        is_other = (
            release[0].isdigit() and scan.system[1] and not f"{scan.system[1]}.".startswith(f"{release}.")
        )
        if scan.system[0] != name or is_other:
            return f"it is about {' '.join(scan.system).strip()}, and not {name} {release}"
    return None if scan.lock else _objection_by_versions(project, scan, target)


def _objection_by_versions(project: Project, scan: Scan, target: Target) -> str | None:
    lock, affected = target.lock, _comparable([each.package for each in scan.findings], target.lock)
    seen, locked = _comparable(scan.packages, lock) | affected, _releases(lock)
    if not (others := seen - locked):
        return None
    names = {release[:2] for release in locked}
    if any(release[:2] not in names for release in others):
        for name, other in _other_locks(project, target):
            if seen <= _releases(other):
                return f"it lists the packages of {name}"
    # An earlier run may have fixed a package.
    others -= {
        (ecosystem, name, version)
        for ecosystem, name, version in others & affected
        if any(
            each[:2] == (ecosystem, name) and is_older(_KINDS[ecosystem], version, each[2]) for each in locked
        )
    }
    # An env on a laptop has more than the lock, such as pip-audit itself.
    envs = ({(Ecosystem.PYTHON, *each) for each in env.versions().items()} for env in lock.all_envs.values())
    if 2 * len(others) <= len(seen) or any(2 * len(env & seen) > len(env) for env in envs):
        return None
    examples = listed([f"{name} {version}" for _, name, version in sorted(others)], most=3)
    return f"the lock lacks {len(others)} of the {len(seen)} releases that it lists ({examples})"


def _comparable(packages: Sequence[Seen], lock: Lock) -> set[_Release]:
    """The releases of the kinds that a lock lists. It does not list the Debian packages of a base image."""
    return {
        (each.ecosystem, canonicalize_name(each.name), each.version)
        for each in packages
        if (each.ecosystem is Ecosystem.PYTHON and not folder_around(each))
        or (each.ecosystem is Ecosystem.DEBIAN and not lock.base)
    }


def _releases(lock: Lock) -> set[_Release]:
    python = [pair for env in lock.all_envs.values() for pair in env.versions().items()]
    # Most of the conda program's distributions have their package's name.
    python += [(pin.name, pin.version) for pin in lock.conda if "python" in pin.needs]
    python += [(pin.name, pin.version) for key, pin in lock.pins().items() if key.part.sdist]
    return {
        *((Ecosystem.PYTHON, canonicalize_name(name), version) for name, version in python),
        *((Ecosystem.DEBIAN, canonicalize_name(pin.name), pin.version) for pin in lock.debian.packages),
    }


def _other_locks(project: Project, target: Target) -> Iterator[tuple[str, Lock]]:
    for name in project.names():
        # A lock that cannot be read is left to its own commands.
        with suppress(InputError):
            if name != target.name and (lock := project.read_lock(name, target.platform)):
                yield name, lock
