"""Check the installed packages against their requirements and the lock. `pip check` would skip extras."""

from collections.abc import Mapping

from packaging.utils import canonicalize_name

from builder.stages.verify.definitions import Failure, Note, check, listed
from builder.stages.verify.environment import InstalledEnv, Unmet, same_version
from builder.stages.verify.inspection import InspectedImage


@check("requirements", position=20)
def test_every_requirement_is_met_and_the_lock_is_what_is_installed(
    image: InspectedImage, note: Note
) -> None:
    for env in image.envs:
        if unmet := env.unmet(image.extras(env)):
            raise Failure(
                f"in {env.name}, {listed([str(each) for each in unmet])}",
                image.remedy(
                    spec=_remedy(image, env, unmet[0]),
                    dockerfile=f'install "{unmet[0].wanted}", in the same pip command as the other packages',
                ),
                package=unmet[0].found,
            )
    installed = {env.name: env for env in image.envs}
    for name, locked in image.lock.all_envs.items() if image.lock else ():
        pins = locked.versions() | _own_packages(image, name)
        found = differences(installed[name], pins) if name in installed else ["there is no Python"]
        if found:
            raise Failure(
                f"{name} differs from the lock: {listed(found)}",
                "run imagebuild build, and add packages through the spec rather than with pip or conda",
            )
    counts = ", ".join(f"{len(env.versions)} packages in {env.name}" for env in image.envs)
    note(f"{counts}; {'all as locked' if image.lock else 'the image has no lock'}")


def _remedy(image: InspectedImage, env: InstalledEnv, unmet: Unmet) -> str:
    locked = image.lock.all_envs.get(env.name) if image.lock else None
    found = unmet.found.version if unmet.found else ""
    if locked and same_version(locked.versions().get(canonicalize_name(unmet.requirement.name), ""), found):
        for package in (package for package in locked.conda if unmet.by in package.versions()):
            return (
                f'conda\'s recipe for {package.name} does not ask for that; add "{unmet.wanted}" to pip in '
                f"{{spec}}, or ask for another version of {package.name}"
            )
    return "run imagebuild build; if that does not help, a [[run]] in {spec} changes packages"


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
