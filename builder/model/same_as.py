"""What an image must have in common with the one that its `same-as` names."""

from collections.abc import Iterator

from builder.model.definition import Definition
from builder.model.dependency import Dependency
from builder.model.layout import MAIN
from builder.model.lock import Lock
from builder.model.sources import is_direct

# No object of these is passed between nodes, and packages often limit them.
_INSTALLERS = ("pip", "setuptools", "wheel", "packaging")


def shared_versions(leader: Lock) -> dict[str, str]:
    """The version that each package must have, if it is there. A CPU build of torch suits a CUDA build."""
    versions = leader.main.versions()
    public = {
        name: version.partition("+")[0] for name, version in versions.items() if name not in _INSTALLERS
    }
    # A team's own build of Ray does not suit the release that it was made from.
    return public | {"ray": versions["ray"]} if "ray" in versions else public


def binding_versions(follower: Definition, leader: Lock) -> dict[str, str]:
    """The shared versions, without those that one of the follower's overrides rules out."""
    versions = shared_versions(leader)
    for line in follower.envs[MAIN].overrides:
        override = Dependency(line.text, line.origin)
        version = versions.get(override.name) if override.name != "ray" else None
        is_other = version and (override.direct or not override.admits(version))
        if is_other and override.applies(leader.platform, leader.python):
            del versions[override.name]
    return versions


def differences(follower: Definition, lock: Lock) -> Iterator[tuple[str, str, str]]:
    """The name of each thing that is not the same, with the leader's version and this lock's."""
    if not (leader := follower.leading_lock(lock.platform)):
        return
    if leader.python != lock.python:
        yield "Python", leader.python, lock.python
    theirs, ours = binding_versions(follower, leader), shared_versions(lock)
    for name in sorted(theirs.keys() & ours.keys()):
        if theirs[name] != ours[name]:
            yield name, theirs[name], ours[name]
    # Every nightly has the same version.
    rays = [pin for each in (leader, lock) for pin in each.main.pip if pin.name == "ray"]
    if len(rays) == 2 and any(is_direct(pin.source) for pin in rays) and rays[0].sha256 != rays[1].sha256:
        yield "Ray's wheel", rays[0].sha256[:12], rays[1].sha256[:12]
