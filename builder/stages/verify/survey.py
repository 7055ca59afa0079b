"""What an image holds, found by looking: its Python, Ray, extras, conda envs and lock."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest
from packaging.version import Version

from builder.errors import InputError, shown
from builder.model import layout
from builder.model.lock import Lock
from builder.model.target import Target
from builder.stages.project import parse_lock
from builder.stages.verify.environment import Environment
from builder.stages.verify.pod import Crash, Entry, Pod

# KubeRay's shell comes first. An image that needs another fails `shell`, and can still be checked.
_SHELLS = (("bash", "-c"), ("bash", "-lc"), ("bash", "-lic"))
_CHECKED_EXTRAS = ("default", "client", "serve", "data")


@dataclass(frozen=True)
class Image:
    target: Target | None
    lock: Lock | None
    main: Environment
    baked: Mapping[str, Environment | None]
    """Conda envs by name; None for one that has no working Python."""
    conda_root: str | None

    @property
    def ray(self) -> str:
        return self.main.versions["ray"]

    @property
    def envs(self) -> list[Environment]:
        return [self.main, *filter(None, self.baked.values())]

    def extras(self, env: Environment | None = None) -> list[str]:
        """Nothing records which extras pip was given, so without a lock the installed packages tell."""
        if self.lock:
            return list(self.lock.ray.extras)
        return [extra for extra in _CHECKED_EXTRAS if not _absent(env or self.main, extra)]

    def has_extra(self, extra: str) -> bool:
        """Whether it was asked for, or came with another: `serve` holds all of `default`."""
        return extra in self.extras() or not any(self.main.unmet_by("ray", extra))

    def skip_without(self, extra: str) -> None:
        if not self.has_extra(extra):
            lacking = ", ".join(
                unmet.wanted if unmet.found else unmet.requirement.name
                for unmet in self.main.unmet_by("ray", extra)
            )
            pytest.skip(f"ray[{extra}] is absent: the image lacks {lacking}")

    def remedy(self, *, spec: str, dockerfile: str) -> str:
        """Advice for whichever made the image. `{spec}` in the first stands for the spec's path."""
        if not self.lock:
            return dockerfile
        return spec.replace("{spec}", shown(self.target.definition.path) if self.target else "the spec")


def _absent(env: Environment, extra: str) -> bool:
    return any(not unmet.found for unmet in env.unmet_by("ray", extra))


def survey(pod: Pod, reference: str, target: Target | None) -> Image:
    """Also sets the pod's `entry`."""
    main = _find_ray(pod, reference)
    if Version(main.versions["ray"]).release < (2, 9):
        cause = f"{reference} has Ray {main.versions['ray']}, and the checks need 2.9 or newer"
        raise InputError(cause, "Upgrade Ray in the image.")
    pod.entry = Entry(pod.entry.shell, main.python)
    found = pod.probe("conda_envs", "the image cannot be searched for conda", lock_path=layout.LOCK_PATH)
    lock = target.lock if target else found["lock"] and parse_lock(found["lock"], Path(layout.LOCK_PATH))
    prefixes = {name: layout.prefix_of(name) for name in (lock.envs if lock else ())} | found["envs"]
    baked = {name: _inventory(pod, name, f"{prefix}/bin/python") for name, prefix in sorted(prefixes.items())}
    return Image(target, lock or None, main, baked, found["root"])


def _find_ray(pod: Pod, reference: str) -> Environment:
    pythons = []
    for shell, python in product(_SHELLS, ("python", "python3")):
        pod.entry = Entry(shell)
        if env := _inventory(pod, layout.MAIN, python):
            if "ray" in env.versions:
                return env
            pythons.append(env.python)
    if pythons:
        cause = f"{reference} has no Ray: it is not installed for {pythons[0]}"
        raise InputError(cause, "Install Ray, or put the Python that has it first on PATH.")
    raise InputError(
        f"{reference} has no Python 3.8 or newer on PATH", "Install Python and Ray in the image."
    )


def _inventory(pod: Pod, name: str, python: str) -> Environment | None:
    try:
        return Environment.from_inventory(name, pod.probe("inventory", "Python does not run", python=python))
    except Crash as crash:
        if crash.hung_after:
            raise
        return None
