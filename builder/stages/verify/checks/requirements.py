"""Check the installed packages against their requirements and the lock. `pip check` would skip extras."""

from collections.abc import Mapping

from packaging.utils import canonicalize_name

from builder.model import wording
from builder.model.lock import LockedEnv
from builder.stages.verify.definitions import Failure, Note, check, listed
from builder.stages.verify.environment import InstalledEnv, Unmet, same_version
from builder.stages.verify.inspection import InspectedImage


@check("requirements", position=20)
def test_every_requirement_is_met_and_the_lock_is_what_is_installed(
    image: InspectedImage, note: Note
) -> None:
    remarks = []
    for env in image.envs:
        locked = image.lock.all_envs.get(env.name) if image.lock else None
        excuses = {each: _excuse(locked, each) for each in env.unmet(image.extras(env))}
        if unmet := [each for each, excuse in excuses.items() if not excuse]:
            raise Failure(
                f"in {env.name}, {listed([str(each) for each in unmet])}",
                image.remedy(
                    spec=_remedy(locked, unmet[0]),
                    dockerfile=f'install "{unmet[0].wanted}", in the same pip command as the other packages',
                ),
                package=unmet[0].found,
            )
        for excuse in dict.fromkeys(excuses.values()):
            needs = dict.fromkeys(
                f"{each.by} needs {each.wanted}" for each in excuses if excuses[each] == excuse
            )
            remarks.append(f"{excuse} in {env.name}: {wording.listed(list(needs), 3)}")
    installed = {env.name: env for env in image.envs}
    for name, locked in image.lock.all_envs.items() if image.lock else ():
        found = ["there is no Python"]
        if own := installed.get(name):
            pins = locked.versions() | _built_versions(locked, own) | _own_packages(image, name)
            # What a command fetches cannot be locked. It still may not change what is.
            added = {} if image.is_hermetic else {n: v for n, v in own.versions.items() if n not in pins}
            remarks += [f"not locked in {name}: {wording.listed(sorted(added), 8)}"] if added else []
            found = differences(own, pins | added)
        if found:
            raise Failure(
                f"{name} differs from the lock: {listed(found)}",
                "run imagebuild build, and add packages through the spec rather than with pip or conda",
            )
    counts = ", ".join(f"{len(env.versions)} packages in {env.name}" for env in image.envs)
    verdict = "all as locked" if image.is_hermetic else "those in the lock are as locked"
    note("; ".join([counts, verdict if image.lock else "the image has no lock", *remarks]))


def _excuse(locked: LockedEnv | None, unmet: Unmet) -> str | None:
    """Why an unmet requirement is no fault of the image."""
    if not locked:
        return None
    (package, is_extra, _), needed = unmet.by.partition("["), canonicalize_name(unmet.requirement.name)
    if locked.overruled.excuses(package, needed):
        return "overruled"
    # The extras that a spec asks of the base image's Ray are for the lock to meet.
    if package in locked.from_base and not (is_extra and package == "ray"):
        is_as_it_was = needed in locked.from_base or (not unmet.found and needed not in locked.removed)
        return "as in the base image" if is_as_it_was else None
    return None


def _remedy(locked: LockedEnv | None, unmet: Unmet) -> str:
    found = unmet.found.version if unmet.found else ""
    package = unmet.by.partition("[")[0]
    if locked and same_version(locked.versions().get(canonicalize_name(unmet.requirement.name), ""), found):
        for each in (each for each in locked.conda if unmet.by in each.versions()):
            return (
                f'conda\'s recipe for {each.name} does not ask for that; add "{unmet.wanted}" to pip in '
                f"{{spec}}, or ask for another version of {each.name}"
            )
        if any(each.name == package and each.build for each in locked.pip):
            return f'its sdist does not state that; add "{unmet.wanted}" to pip in {{spec}}'
    return "run imagebuild build; if that does not help, a [[run]] in {spec} changes packages"


def _built_versions(locked: LockedEnv, env: InstalledEnv) -> dict[str, str]:
    """A package in [sdists] is locked by its source's hash, and its build may add to its version."""
    return {
        pin.name: env.versions[pin.name]
        for pin in locked.pip
        if pin.build and pin.name in env.versions
        if pin.commit or pin.version == "0" or env.versions[pin.name].startswith(f"{pin.version}+")
    }


def _own_packages(image: InspectedImage, name: str) -> dict[str, str]:
    """The versions of the project's local packages, which the lock does not pin."""
    env = next((env for env in image.envs if env.name == name), None)
    found = {package: env.versions[package] for package in env.from_folders} if env else {}
    if not (target := image.target):
        return found
    folders = target.definition.envs[name].folders
    if not target.lock.builds_local_packages:
        return {folder.name: folder.version for folder in folders}
    # Only the wheel tells a package's version, and its name if setup.py computes that.
    folders = [folder for folder in folders if folder.applies(target.platform.markers(target.lock.python))]
    named = {
        folder.name: found.get(folder.name, "its folder's version") for folder in folders if folder.is_named
    }
    return named if len(named) == len(folders) else found | named


def differences(env: InstalledEnv, locked: Mapping[str, str]) -> list[str]:
    pins: dict[str, str] = {canonicalize_name(name): version for name, version in locked.items()}
    return [
        f"{name} is {env.versions.get(name, 'absent')}, "
        + (f"locked at {pins[name]}" if name in pins else "not locked")
        for name in sorted({*pins, *env.versions})
        if not same_version(pins.get(name, ""), env.versions.get(name, ""))
    ]
