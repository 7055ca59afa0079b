"""Which packages of an env the `imports` check imports."""

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from builder.model.dependency import Dependency
from builder.model.layout import MAIN
from builder.model.package_files import PackageFiles
from builder.model.target import Target
from builder.stages.verify.contents import EnvContents
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.inspection import InspectedImage


def requested(
    image: InspectedImage, env: InstalledEnv, contents: EnvContents
) -> dict[str, PackageFiles | None]:
    """The packages that the spec names; None for one that is not installed.

    A lock does not record the names, so with no spec these are the packages that no other needs.
    """
    if image.target and env.name in image.target.definition.envs:
        return dict(_named_in(image.target, env.name, contents))
    return {name: contents.distribution(name) for name in _needed_by_none(image, env)}


def _named_in(target: Target, env: str, contents: EnvContents) -> Iterator[tuple[str, PackageFiles | None]]:
    request = target.definition.envs[env]
    pip = [Dependency(line.text, line.origin) for line in request.pip]
    names = ["ray", *(["torch"] if target.definition.spec.torch and env == MAIN else [])]
    names += [
        each.name
        for each in pip
        if each.applies(target.platform, target.lock.python) and each.name not in request.exclude
    ]
    # Only a local package's wheel knows its name for certain.
    names += [each.name for each in contents.packages if each.is_local]
    yield from ((name, contents.distribution(name)) for name in names)
    for name in (Dependency(line.text, line.origin).name for line in request.conda):
        # Some match specs install nothing of their name, such as a virtual package's.
        if name != "python" and (package := contents.conda_package(name)):
            yield name, package


def _needed_by_none(image: InspectedImage, env: InstalledEnv) -> list[str]:
    if image.lock and (locked := image.lock.all_envs.get(env.name)):
        needed = {name for package in locked.pip for name in package.needs}
        of_conda = {name for package in locked.conda for name in package.needs}
        needed |= {
            name for package in locked.conda if package.name in of_conda for name in package.versions()
        }
    else:
        asking = [*((name, "") for name in env.versions), *(("ray", extra) for extra in image.extras(env))]
        needed = {canonicalize_name(each.name) for one in asking for each in env.requirements(*one)}
    return sorted(name for name in env.versions if name not in needed or name == "ray")


def with_modules(
    package: PackageFiles, env: InstalledEnv, contents: EnvContents
) -> Iterator[tuple[PackageFiles, list[str]]]:
    """The package and its modules, or for a metapackage those of the packages that it stands for."""
    pending = [package]
    for each in pending:
        if modules := contents.modules_of(each):
            yield each, modules
        elif each.is_empty:
            parts = [
                contents.conda_package(name) for name in each.needs if name not in ("python", "python_abi")
            ]
            if each.kind == "pip":
                parts = [contents.distribution(one.name) for one in env.requirements(each.name)]
            pending += [part for part in dict.fromkeys(parts) if part and part not in pending]
