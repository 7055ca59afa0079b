"""The releases that would fix a pip or conda package."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from packaging.version import Version
from rattler import MatchSpec, RepoDataRecord

from builder.model.lock import CondaPackage, Lock, LockedFile, Part
from builder.model.refreshing import Kind
from builder.stages.diff.versions import is_older
from builder.stages.lock.blockers import PRERELEASE
from builder.stages.lock.conda.channels import Channels, hash_of, name_in, released
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.releases import Releases
from builder.stages.refresh.fixing.needs import Need

# To tell which version of a distribution such a package has, it must be downloaded.
_RENUMBERED_TO_READ = 10


@dataclass(frozen=True)
class Candidates:
    versions: Mapping[str, Sequence[str]]
    """The lowest first, up to the cut-off. Each has the requirements to try for it, the narrowest first."""
    any: str = ""
    """A requirement that admits each of them, and no other release."""


def candidates(job: LockJob, lock: Lock, need: Need, pin: LockedFile) -> Candidates:
    return _of_conda(job, lock, need, pin) if isinstance(pin, CondaPackage) else _of_pip(job, lock, need, pin)


def takes_prereleases(lock: Lock, part: Part, pin: LockedFile) -> bool:
    allowed = lock.all_envs[str(part.env)].overruled.pre
    return Version(pin.version).is_prerelease or "*" in allowed or pin.name in allowed


def _of_pip(job: LockJob, lock: Lock, need: Need, pin: LockedFile) -> Candidates:
    releases, locked = Releases(job, lock.python), Version(pin.version)
    takes_pre = takes_prereleases(lock, need.key.part, pin)
    later = {v: releases.best(files) for v, files in releases.of(pin.name, pin.source).items() if v > locked}
    usable = {
        version: file
        for version, file in later.items()
        if file
        and not file.yanked
        and (takes_pre or not version.is_prerelease)
        and need.fixes.admit(str(version))
    }
    # A release that must be compiled is a larger move than a later one that has a wheel.
    wheels = [version for version, file in usable.items() if file.filename.endswith(".whl")]
    fixed = wheels if wheels and pin.file.endswith(".whl") else list(usable)
    if not fixed:
        return Candidates({})
    gaps = "".join(f",!={each}" for each in later if each > fixed[0] and each not in fixed)
    exact = {str(version): [f"{pin.name}=={version}"] for version in fixed}
    return Candidates(exact, f"{pin.name}>={fixed[0].public}{gaps}")


def _of_conda(job: LockJob, lock: Lock, need: Need, pin: CondaPackage) -> Candidates:
    channels, builds = Channels(job), defaultdict(list)
    for record in sorted(channels.records([pin.name]), key=lambda record: record.version):
        version = str(record.version)
        is_offered = channels.source_of(record) == pin.source and job.offers(
            hash_of(record), released(record)
        )
        if is_offered and is_older(Kind.CONDA, pin.version, version) and not PRERELEASE.search(version):
            builds[version].append(record)
    if need.version_of(job, pin) == pin.version:
        fixed = [version for version in builds if need.fixes.admit(version)]
    else:
        first = list(builds)[:_RENUMBERED_TO_READ]
        fixed = [version for version in first if need.is_met_by(job, channels.pin_of(builds[version][0]))]
    beside = {each.name: each.sha256 for key, each in lock.pins().items() if key.part == need.key.part}
    locked = {r.name.normalized: r for r in channels.records(beside) if hash_of(r) in beside.values()}
    nearest = {version: min(builds[version], key=partial(_distance, pin, locked)) for version in fixed}
    return Candidates(
        {v: [f"{pin.name} =={v} {record.build}", f"{pin.name} =={v}"] for v, record in nearest.items()},
        f"{pin.name} {'|'.join(f'=={version}' for version in fixed)}",
    )


def _distance(
    pin: CondaPackage, locked: Mapping[str, RepoDataRecord], build: RepoDataRecord
) -> tuple[int, ...]:
    """How much a build would change. A solver takes the latest, which asks for the libraries of its day."""
    specs = {name_in(text): MatchSpec(text) for text in build.depends if not text.startswith("__")}
    moving = {name for name in specs.keys() & locked.keys() if not specs[name].matches(locked[name])}
    return (
        len(build.track_features),
        len(moving & {"python", "python_abi"}),
        len(moving),
        len(specs.keys() ^ set(pin.needs)),
        -build.build_number,
    )
