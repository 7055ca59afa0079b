"""What an image must have in common with the one that its `same-as` names."""

from collections.abc import Iterator

from builder.model.lock import Lock
from builder.model.sources import is_direct

# No object of these is passed between nodes, and packages often limit them.
_INSTALLERS = ("pip", "setuptools", "wheel", "packaging")


def shared_versions(leader: Lock) -> dict[str, str]:
    """The version that each package must have, if it is there. A CPU build of torch suits a CUDA build."""
    versions = leader.main.versions()
    return {name: version.partition("+")[0] for name, version in versions.items() if name not in _INSTALLERS}


def differences(leader: Lock, lock: Lock) -> Iterator[tuple[str, str, str]]:
    """The name of each thing that is not the same, with the leader's version and this lock's."""
    if leader.python != lock.python:
        yield "Python", leader.python, lock.python
    theirs, ours = shared_versions(leader), shared_versions(lock)
    for name in sorted(theirs.keys() & ours.keys()):
        if theirs[name] != ours[name] and (name == "ray" or name not in lock.main.overruled.overrides):
            yield name, theirs[name], ours[name]
    # Every nightly has the same version.
    rays = [pin for each in (leader, lock) for pin in each.main.pip if pin.name == "ray"]
    if len(rays) == 2 and any(is_direct(pin.source) for pin in rays) and rays[0].sha256 != rays[1].sha256:
        yield "Ray's wheel", rays[0].sha256[:12], rays[1].sha256[:12]
