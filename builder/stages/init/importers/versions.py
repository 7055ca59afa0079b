"""The one Ray and the one Python that fit what a file asks for."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.formats.requirements import applies_on_linux, name_of
from builder.model.definition import Located
from builder.model.ray_extras import has_extra
from builder.stages.init.importers.draft import Draft

OLDEST_RAY = "2.9"
# The default first, then outwards.
_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.9", "3.14")


@dataclass(frozen=True)
class Versions:
    python: str
    ray: str
    extras: list[str]


def choose_versions(draft: Draft) -> Versions:
    """Ray's requirements move out of the envs' lists, since every env gets the spec's Ray."""
    asked = list(draft.rays)
    for env in draft.envs.values():
        for listed in (env.request.pip, env.request.constraints):
            asked += [wanted for wanted in listed if name_of(wanted) == "ray" and applies_on_linux(wanted)]
            listed[:] = [wanted for wanted in listed if name_of(wanted) != "ray" or wanted not in asked]
    ray = _choose_ray(draft, asked)
    extras = {canonicalize_name(extra) for wanted in asked for extra in Requirement(wanted.text).extras}
    # The dashboard, jobs and KubeRay's probes all need `default`.
    if not has_extra(extras, "default"):
        extras.add(canonicalize_name("default"))
    return Versions(_choose_python(draft, ray), _written(ray), sorted(extras))


def _written(versions: SpecifierSet) -> str:
    for each in versions:
        if each.operator == "==" and "*" not in each.version:
            # In a spec, "2.20" would be any 2.20.x.
            return each.version + ".0" * (2 - each.version.count("."))
    return ",".join(sorted(map(str, versions), reverse=True))


def _choose_ray(draft: Draft, asked: list[Located]) -> SpecifierSet:
    chosen = SpecifierSet()
    for wanted in asked:
        requirement = Requirement(wanted.text)
        if requirement.url:
            draft.leave(wanted, "Ray must be a release from the index")
        elif not _overlaps(requirement.specifier, [OLDEST_RAY]):
            draft.leave(wanted, f"imagebuild needs Ray {OLDEST_RAY} or newer")
        elif not _overlaps(chosen & requirement.specifier, [OLDEST_RAY]):
            draft.leave(wanted, f"every env has the same Ray, and ray{chosen} came first")
        else:
            chosen &= requirement.specifier
    if not chosen:
        draft.note("no usable Ray version is named, so the lock takes the newest that fits")
    return chosen or SpecifierSet(f">={OLDEST_RAY}")


def _choose_python(draft: Draft, ray: SpecifierSet) -> str:
    fitting = [python for python in _PYTHONS if _overlaps(ray, _wheels()[python]["ray"])] or list(_PYTHONS)
    versions, named = SpecifierSet(), False
    for wanted in draft.pythons:
        try:
            both = versions & SpecifierSet(wanted.text)
        except InvalidSpecifier:
            both = SpecifierSet("<0")
        if left := [python for python in fitting if _overlaps(both, [python, f"{python}.99"])]:
            fitting, versions, named = left, both, True
        else:
            among = ", ".join(sorted(fitting, key=Version))
            if _overlaps(both, ["2", "3.8.99"]):
                fitting.sort(key=Version)  # Pins of that age fit an old Python best.
            earlier = f" and python{versions}" if versions else ""
            reason = f"the Pythons that fit ray{ray}{earlier} are {among}"
            draft.leave(Located(f"python{wanted.text}", wanted.origin), reason)
    pins = [
        Requirement(wanted.text)
        for env in draft.envs.values()
        for wanted in [*env.request.pip, *env.request.constraints]
        if name_of(wanted) in _wheels()[_PYTHONS[0]] and ";" not in wanted.text
    ]

    def without_wheel(python: str) -> list[str]:
        table = _wheels()[python]
        return [str(pin) for pin in pins if not _overlaps(pin.specifier, table[canonicalize_name(pin.name)])]

    python = min(fitting, key=lambda each: len(without_wheel(each)))
    if not named or len(fitting) > 1:
        draft.note(f"no single usable Python is named, so the spec has {python}, which fits best")
    if lacking := without_wheel(python):
        draft.note(f"Python {python} has no wheel of {', '.join(lacking)}; loosen that if the lock fails")
    patch = re.search(rf"(?:^|,)==({re.escape(python)}\.\d+)", str(versions))
    return patch[1] if patch else python


def _overlaps(versions: SpecifierSet, span: Sequence[str]) -> bool:
    """Whether some version from `span`'s first to its last, if it has one, is among `versions`."""
    try:
        named = [Version(each.version.removesuffix(".*")) for each in versions]
    except InvalidVersion:
        return False
    bounds = list(map(Version, span))
    candidates = [*bounds, *named, *(Version(f"{version.base_version}.1") for version in named)]
    within = (each for each in candidates if each >= bounds[0] and all(each <= last for last in bounds[1:]))
    return any(versions.contains(each, prereleases=True) for each in within)


@cache
def _wheels() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(files(__package__).joinpath("wheels.toml").read_text())
