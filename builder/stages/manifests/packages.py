"""What a lock says about a pip requirement or a conda env's name."""

import re
from dataclasses import dataclass
from functools import lru_cache

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from builder.errors import Origin, nearest, shown
from builder.model.layout import MAIN
from builder.model.manifests import Finding
from builder.model.ray_extras import Extras
from builder.model.runtime import environment
from builder.model.target import Target
from builder.stages.manifests.findings import CONDA_ENV


@dataclass(frozen=True)
class Verdict:
    locked: str | None
    """The package that the image has under that name, as `name version`."""
    met: bool
    contradicts: bool = False
    exact: bool = False


class Contents:
    """What one platform's image holds."""

    def __init__(self, target: Target) -> None:
        self.lock = target.lock
        self.name = target.name
        self.spec = shown(target.definition.path)
        self.variables = environment(target.definition.spec.runtime)
        self.workdir = target.definition.spec.runtime.workdir
        self._versions = {
            name: {canonicalize_name(package): version for package, version in env.versions().items()}
            for name, env in target.lock.all_envs.items()
        }
        self._markers = self.lock.platform.markers(self.lock.python)

    def has_extra(self, extra: str) -> bool:
        return extra in Extras(self.lock.ray.version, self.lock.ray.extras, self._versions[MAIN])

    def env_named(self, name: str) -> str | None:
        """The env that conda would activate for a name or a prefix."""
        prefixes = {self.lock.prefix(env): env for env in self.lock.all_envs}
        return name if name in self.lock.envs else prefixes.get(name.rstrip("/"))

    def unknown_env(self, name: str, origin: Origin) -> Finding:
        remedy = f"Bake it in: add [envs.NAME] to {self.spec}."
        if self.lock.base_python:
            remedy = f'Remove it. With python = "base" in {self.spec}, imagebuild makes no conda envs.'
        elif self.lock.envs:
            suggestion = nearest(name.rstrip("/").rpartition("/")[2], self.lock.envs)
            remedy = f"{suggestion} Or add it to {self.spec}."
        return CONDA_ENV.at(origin, f"the conda env {name!r} is not baked into {self.name}", remedy)

    def judge(self, text: str, env: str = MAIN) -> Verdict:
        """Compare a requirement with the lock. A file or a URL counts as missing from the image."""
        requirement = _requirement(text)
        if not requirement:
            return Verdict(None, met=False)
        if not self._applies(requirement):
            return Verdict(None, met=True)
        name = canonicalize_name(requirement.name)
        if not (version := self._versions[env].get(name)):
            return Verdict(None, met=False)
        locked = f"{name} {version}"
        try:
            allowed = not requirement.url and requirement.specifier.contains(version, prereleases=True)
        except InvalidVersion:
            allowed = not requirement.specifier
        if not allowed:
            return Verdict(locked, met=False, contradicts=True)
        exact = any(each.operator == "==" and "*" not in each.version for each in requirement.specifier)
        return Verdict(locked, name != "ray" or all(map(self.has_extra, requirement.extras)), exact=exact)

    def _applies(self, requirement: Requirement) -> bool:
        try:
            return not requirement.marker or requirement.marker.evaluate(self._markers)
        except (UndefinedComparison, UndefinedEnvironmentName):
            return True


@lru_cache(maxsize=4096)
def _requirement(text: str) -> Requirement | None:
    try:
        return Requirement(re.sub(r"\s(#|--).*", "", text))
    except InvalidRequirement:
        return None
