"""What an image takes from the one that its `same-as` names."""

from contextlib import suppress

from packaging.version import InvalidVersion, Version

from builder.errors import RefusedError
from builder.model.dependency import Dependency
from builder.model.lock import Lock, LockedDebian, LockedFile
from builder.model.same_as import binding_versions, differences
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob


def require_leader(job: LockJob) -> None:
    if (name := job.definition.spec.same_as) and not job.leader:
        cause = f"{name} has no lock for {job.platform}"
        raise RefusedError(cause, f"Run imagebuild lock {name}", job.definition.origin("same-as"))


def shared_python(job: LockJob) -> list[Dependency]:
    return (
        [Dependency(f"python =={job.leader.python}", job.definition.origin("same-as"))] if job.leader else []
    )


def shared_limits(job: LockJob) -> list[Dependency]:
    limits, leader, origin = [], job.definition.spec.same_as, job.definition.origin("same-as")
    for name, version in binding_versions(job.definition, job.leader).items() if job.leader else ():
        remedy = (
            f"same-as keeps {name} at the version of {leader}: limit it in the constraints of {leader}, "
            "or let it differ with overrides here."
        )
        # The base image's packages may have versions that pip cannot name.
        with suppress(InvalidVersion):
            limits.append(
                Dependency(f"{name}=={Version(version)}", origin, None if name == "ray" else remedy)
            )
    return limits


def require_same(job: LockJob, lock: Lock) -> None:
    """Refuse what no solver chose: the base image's Python, or a wheel of Ray."""
    for what, theirs, ours in differences(job.definition, lock):
        same_as = Dependency(
            f"{what} {theirs}, as in {job.definition.spec.same_as}", job.definition.origin("same-as")
        )
        raise ConflictError([same_as], f"This image would have {ours}.")


def has_drifted(leader: Lock, lock: Lock) -> bool:
    """Whether the two have different files of one package, and so could share more layers."""

    def files(each: Lock) -> dict[tuple[str, str], LockedFile]:
        lists = {
            "debian": each.debian.group("essential", "system"),
            "main": each.main.conda,
            "conda": each.conda,
        }
        return {(part, pin.name): pin for part, pins in lists.items() for pin in pins}

    theirs, ours = files(leader), files(lock)
    return any(theirs[key].sha256 != ours[key].sha256 for key in theirs.keys() & ours.keys())


def with_leaders_debian(job: LockJob, own: LockedDebian | None) -> LockedDebian | None:
    """The Debian pins to keep. The leader's win, so that the two images share their system layer."""
    if not job.leader or job.leader.debian.release != (
        job.base.release if job.base else job.definition.spec.base.debian
    ):
        return own
    packages = {each.name: each for each in (own.packages if own else ())}
    packages |= {each.name: each for each in job.leader.debian.group("essential", "system")}
    return LockedDebian(release=job.leader.debian.release, packages=tuple(packages.values()))
