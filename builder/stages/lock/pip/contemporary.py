"""`[ray] dependencies = "contemporary"`: Ray's own dependencies prefer the releases of that Ray's day."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.version import Version

from builder.errors import RefusedError
from builder.model.conda_constraints import as_pip
from builder.model.dependency import Dependency
from builder.model.lock import LockedEnv
from builder.model.locking import LockOptions
from builder.progress import log
from builder.stages.lock.job import LockJob, end_of
from builder.stages.lock.pip.problem import PipProblem, Resolution
from builder.stages.lock.pip.releases import Releases
from builder.stages.lock.pip.resolvers import resolve_with_uv
from builder.stages.lock.pip.solver import PipSolver

_KEY = 'dependencies = "contemporary"'


def needed_by_ray(env: LockedEnv) -> set[str]:
    """The packages that pip installs for Ray, directly or indirectly."""
    return env.needed_by("ray") - {"ray"}


def without(versions: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    return {name: version for name, version in versions.items() if name not in names}


@dataclass(frozen=True)
class Contemporary:
    job: LockJob
    pip: PipSolver
    asked: Sequence[Dependency]
    """Ray and the user's own packages. What the spec names is the user's, even if Ray needs it too."""
    missing: Sequence[Dependency]
    """What Ray needs without requiring it."""
    avoided: Sequence[Dependency]
    """The limits that known incompatibilities set."""
    old: LockedEnv
    main: LockedEnv

    def solve(self, problem: PipProblem, hold: Mapping[str, str], owned: Collection[str]) -> Resolution:
        """Choose the user's packages first, with Ray's dependencies free, and then take those back.

        With preferences alone, a resolver would also take the user's packages back to suit them.
        """
        others = {dependency.name for dependency in self.asked}.union(owned, problem.direct)
        rays = (needed_by_ray(self.old) | needed_by_ray(self.main)) - others
        free = self.pip.solve(replace(problem, prefer=without(problem.prefer, rays)), without(hold, rays))
        ray, old = free.versions["ray"], self.old.versions()
        dated = without(self.versions(ray), others)
        kept = without(problem.prefer, ["ray", *owned, *problem.direct])
        if ray != old.get("ray"):
            kept = without(kept, (rays | dated.keys()) - self.main.versions().keys())
        elif not self.job.options.upgrade:
            # --upgrade-package never takes a package back.
            named = filter(self.job.upgrades, dated.keys() & rays & old.keys())
            kept = {name: old[name] for name in named if _is_newer(old[name], dated[name])} | kept
        wanted = dict(sorted((dated | kept).items()))
        if all(wanted.get(name, version) == version for name, version in free.versions.items()):
            return free
        # `free` meets all of these, so they cannot cause a conflict.
        bounds = [
            Dependency(f"{name}>={Version(min(wanted[name], version, key=Version)).public}", _KEY)
            if wanted.get(name, version) != version
            else Dependency(f"{name}=={version}", _KEY)
            for name, version in without(free.versions, problem.fixed).items()
        ]
        limited = replace(problem, limits=[*problem.limits, *bounds], prefer=free.versions | wanted)
        return self.pip.solve(limited, wanted)

    def day(self, ray: str) -> date | None:
        wheel = self.pip.releases.best(self.pip.releases.files("ray", ray))
        return wheel.uploaded.date() if wheel and wheel.uploaded else None

    def versions(self, ray: str) -> dict[str, str]:
        """What Ray alone would have been locked with on its day."""
        extras = {extra for each in self.asked if each.name == "ray" for extra in each.requirement.extras}
        alone = Dependency(f"ray[{','.join(sorted(extras))}]=={ray}", _KEY)
        key = (_KEY, self.pip.releases.python, alone, *self.missing, *self.avoided)
        return self.job.once(key, lambda: self._solve_day(ray, alone))

    def _solve_day(self, ray: str, alone: Dependency) -> dict[str, str]:
        if not (day := self.day(ray)):
            log.warning(
                "%s has no effect, because %s gives no upload time for Ray %s. "
                "Use an index that gives upload times, or limit Ray's dependencies in constraints.",
                *(_KEY, self.job.source_of("ray"), ray),
            )
            return {}
        then = replace(self.job, as_of=None, options=LockOptions(cutoff=end_of(day)), undated=set())
        releases = Releases(then, self.pip.releases.python)
        try:
            try:
                found = resolve_with_uv(then, PipProblem(releases, [alone, *self.missing], self.avoided))
            except RefusedError:
                # A known incompatibility may call for a later release. It still binds the real solve.
                found = resolve_with_uv(then, PipProblem(releases, [alone]))
        except RefusedError as error:
            message = "%s has no effect, because Ray %s cannot be locked with the releases of %s: %s"
            log.warning(message, _KEY, ray, day, error.cause)
            return {}
        for source in sorted(then.undated):
            log.warning("%s gives no upload times, so %s does not apply to its files", source, _KEY)
        return {name: self._with_wheel(name, version) for name, version in found.versions.items()}

    def _with_wheel(self, name: str, version: str) -> str:
        """The first release from `version` on that need not be compiled, if there is one."""
        later = (each for each in self.pip.releases.with_wheel(name) if each >= Version(version))
        return next(
            (str(each) for each in later if each == Version(version) or not each.is_prerelease), version
        )

    def report(self, env: LockedEnv) -> None:
        """Log the day, and the dependencies that are newer than it."""
        locked, by_pip = env.versions(), {pin.name for pin in env.pip}
        if not (dated := self.versions(locked["ray"])):
            return
        log.info(
            "Ray %s's own dependencies prefer the releases of %s", locked["ray"], self.day(locked["ray"])
        )
        newer = [name for name in dated if name in locked and _is_newer(locked[name], dated[name])]
        for names, why in (
            ([n for n in newer if n in by_pip], "the spec, a package or a known incompatibility asks for it"),
            ([n for n in newer if n not in by_pip], "conda installs it, which only constraints change"),
        ):
            if names:
                listed = ", ".join(f"{name} {locked[name]} (then {dated[name]})" for name in names)
                log.info("newer than that, since %s: %s", why, listed)


def _is_newer(version: str, other: str) -> bool:
    return as_pip(version) > Version(other)
