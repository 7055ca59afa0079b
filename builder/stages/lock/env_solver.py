"""Solves one env: conda goes first, and pip adds what conda did not install."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from packaging.version import InvalidVersion, Version

from builder.model.conda_constraints import CondaLimit, broken_constraints
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage, LockedEnv, PipPackage
from builder.model.sources import is_direct
from builder.progress import log
from builder.stages.lock.conda.disagreements import Disagreement, disagreements
from builder.stages.lock.conda.distributions import distributions
from builder.stages.lock.conda.solver import CondaSolver, broken_limits, python_of
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.cuda import major_of, refuse_two_cudas, report_kept, same_major
from builder.stages.lock.env_problem import EnvProblem, owned_by
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.base_env import BaseEnv
from builder.stages.lock.pip.contemporary import Contemporary, needed_by_ray, without
from builder.stages.lock.pip.direct import direct_pin
from builder.stages.lock.pip.problem import BY_CONDA, Installed, PipProblem, Resolution
from builder.stages.lock.pip.solver import PipSolver
from builder.stages.lock.pip.torch import matching_audio
from builder.stages.lock.ray import avoidance
from builder.stages.lock.refusals import (
    conda_roots,
    refuse_excluded,
    refuse_incompatible,
    refuse_taken,
    refuse_unknown_extras,
)

# conda installs these only for pip's sake, so a pip package may ask for other versions of them.
_PIP_TOOLING = ("pip", "setuptools", "wheel", "packaging")
# Each costs a solve, and may go back one release. Further back would surprise more than a warning does.
_TRIES_TO_AGREE = 4


class EnvSolver:
    def __init__(self, job: LockJob, conda: CondaSolver) -> None:
        self.job, self.conda = job, conda
        self._pips: dict[str, PipSolver] = {}
        self.solved: dict[str, EnvProblem] = {}
        """The problem of each env that was solved anew."""

    def python(self, conda: Sequence[CondaPackage]) -> str:
        own = self.job.base and self.job.base.python
        return own.version if own else python_of(conda).version

    @cached_property
    def _base(self) -> BaseEnv | None:
        return BaseEnv(self.job, self.job.base) if self.job.base and self.job.base.python else None

    def from_base(self, problem: EnvProblem) -> dict[str, str]:
        """The versions of the base image's packages that stay."""
        if not self._base:
            return {}
        definition = self.job.definition
        dropped = {
            *problem.rules.exclude,
            *problem.local,
            *definition.builds,
            *["torch"] * bool(definition.spec.torch),
        }
        return self._base.kept(problem.binding(self.job.platform, self.python(())), dropped)

    def pip(self, python: str) -> PipSolver:
        if python not in self._pips:
            self._pips[python] = PipSolver(self.job, python)
        return self._pips[python]

    def contemporary(self, problem: EnvProblem, python: str) -> Contemporary | None:
        # A fix of Ray would otherwise move all of its dependencies to the new Ray's day.
        if self.job.definition.spec.ray.dependencies != "contemporary" or self.job.demands:
            return None
        asked, avoided = self.applicable(problem.pip, python), list(map(avoidance, problem.rows))
        return Contemporary(
            self.job, self.pip(python), asked, problem.missing, avoided, problem.old, problem.main
        )

    def solve_conda(
        self, problem: EnvProblem, found: Sequence[CondaPackage] = (), soft_limits: Sequence[Dependency] = ()
    ) -> tuple[CondaPackage, ...]:
        """Solve the conda packages. `found`, an earlier solution, is reused if it meets the limits."""
        job, old = self.job, problem.old.conda
        if job.base and job.base.python:
            return ()
        kept = self._kept(problem)
        if not found and problem.conda_is_current and len(kept) == len(old):
            found = old
        asked = job.leader.python if job.leader else str(job.definition.spec.python)
        limits = problem.binding(job.platform, python_of(found).version if found else asked)
        limits += [limit for limit in problem.conda_limits if limit.is_certain]
        doubtful = [limit for limit in problem.conda_limits if not limit.is_certain]
        soft_limits = [*problem.wishes, *soft_limits, *doubtful]
        if found and not any(broken_limits(found, [*limits, *soft_limits])):
            return tuple(found)
        shared = [Dependency(f"{pin.name}=={pin.version}", "as in the main env") for pin in problem.main.pip]
        prefer = found or [*kept, *problem.main.conda]
        return self.conda.solve_env(problem.conda, limits, [*shared, *soft_limits], prefer)

    def _kept(self, problem: EnvProblem) -> list[CondaPackage]:
        job = self.job
        return [p for p in problem.old.conda if job.keeps(p) and not any(map(job.upgrades, p.versions()))]

    def solve(self, problem: EnvProblem, found: Sequence[CondaPackage] = ()) -> LockedEnv:
        """Solve the env, if possible so that conda's packages meet their own Python requirements too."""
        tried = [self._solve_constrained(problem, found)]
        with suppress(ConflictError):
            for _ in range(_TRIES_TO_AGREE):
                untried = (
                    [way for way in each.ways_out if way not in problem.wishes]
                    for each in self._new_disagreements(problem, tried[-1])
                )
                if not (more := [ways[0] for ways in untried if ways]):
                    break
                problem = replace(problem, wishes=[*problem.wishes, *more])
                tried.append(self._solve_constrained(problem, tried[-1].conda))
        best = min(tried, key=lambda env: len(self._new_disagreements(problem, env)))
        taken = {package.name: package.version for package in best.conda}
        for each in self._new_disagreements(problem, tried[0]):
            if (version := taken.get(each.package.name, each.package.version)) != each.package.version:
                log.info("took %s %s, because %s", each.package.name, version, each)
        return best

    def _new_disagreements(self, problem: EnvProblem, env: LockedEnv) -> list[Disagreement]:
        """Those between two pins that stay are no reason to move them."""
        kept = self._kept(problem)
        return [d for d in disagreements(self.job, env.conda) if d.package not in kept or d.other not in kept]

    def _solve_constrained(self, problem: EnvProblem, found: Sequence[CondaPackage]) -> LockedEnv:
        """Only a solution shows which constraints name no Python distribution, and so bind conda's names."""
        while True:
            env = self._solve_both(problem, found)
            more = [
                limit
                for package, limit in self.broken_constraints(problem, env)
                if limit not in problem.conda_limits
                and (limit.is_certain or self.conda.can_meet(package, limit))
            ]
            if not more:
                return env
            problem, found = replace(problem, conda_limits=[*problem.conda_limits, *more]), env.conda

    def broken_constraints(
        self, problem: EnvProblem, env: LockedEnv
    ) -> list[tuple[CondaPackage, CondaLimit]]:
        return broken_constraints(env, self.applicable(problem.limits, self.python(env.conda)), problem.conda)

    def _solve_both(self, problem: EnvProblem, found: Sequence[CondaPackage]) -> LockedEnv:
        conda = self.solve_conda(problem, found)
        refuse_taken(problem, conda)
        refuse_excluded(problem)
        from_base = self.from_base(problem)
        refuse_incompatible(problem, from_base, self.job.definition.origin("python"))
        try:
            pip_problem, resolution = self._solve_pip_relaxed(problem, conda)
            # Where pip's packages need another version than conda chose, ask conda for that version.
            soft_limits = []
            for name, version in owned_by(conda).items():
                needed = resolution.versions.get(name, version)
                if _is_version(version) and Version(needed) != Version(version):
                    operator = "<=" if Version(needed) < Version(version) else ">="
                    soft_limits.append(Dependency(f"{name}{operator}{needed}", "for pip's packages"))
            if soft_limits:
                conda = self.solve_conda(problem, conda, soft_limits)
                pip_problem, resolution = self._solve_pip(problem, conda, movable=())
        except ConflictError as conflict:
            owned = {d.name for d in conflict.dependencies if d.reason == BY_CONDA}
            culprits = conda_roots(problem, conda, owned)
            raise conflict.blaming(culprits) from None
        refuse_unknown_extras(problem.pip, resolution)
        names = resolution.versions.keys() - owned_by(conda).keys() - from_base.keys()
        known = [*problem.old.pip, *problem.main.pip]
        pip = self.pip(pip_problem.python).pins(pip_problem, resolution, names, known)
        env = LockedEnv(
            conda=conda,
            pip=pip,
            overruled=pip_problem.rules.locked(),
            from_base=from_base,
            removed=self._base.removed(from_base, {*names, *problem.local}) if self._base else {},
        )
        refuse_two_cudas(env, problem.conda, problem.pip)
        return env

    def direct_pins(self, problem: EnvProblem, python: str) -> dict[str, PipPackage]:
        """Pin the direct references. A baked env inherits main's, unless it asks for another version."""
        dependencies = problem.binding(self.job.platform, python)
        pins = {
            pin.name: pin
            for pin in problem.main.pip
            if is_direct(pin.source)
            and all(d.admits(pin.version) for d in dependencies if d.name == pin.name)
        }
        self.job.fetch(*pins.values())
        first: dict[str, Dependency] = {}
        for dependency in dependencies:
            if direct := dependency.direct:
                pin = direct_pin(
                    self.job, self.pip(python).releases, direct, problem.old.pip, problem.main.pip
                )
                earlier = first.setdefault(pin.name, dependency)
                if earlier != dependency and pins[pin.name].sha256 != pin.sha256:
                    raise ConflictError([earlier, dependency], "They name different files.")
                pins[pin.name] = pin
        return pins

    def applicable(self, dependencies: Iterable[Dependency], python: str) -> list[Dependency]:
        return [dependency for dependency in dependencies if dependency.applies(self.job.platform, python)]

    def trial(self, problem: EnvProblem, env: LockedEnv) -> Resolution:
        """What pip would add to a solved env's conda packages, if it had been this problem."""
        return self._solve_pip(replace(problem, old=env), env.conda, movable=())[1]

    def _solve_pip_relaxed(
        self, problem: EnvProblem, conda: Sequence[CondaPackage]
    ) -> tuple[PipProblem, Resolution]:
        """Solve pip's packages. conda chose first, so any of its versions that conflicts may move."""
        movable = set(_PIP_TOOLING)
        while True:
            try:
                return self._solve_pip(problem, conda, sorted(movable))
            except ConflictError as conflict:
                if not (more := {d.name for d in conflict.dependencies if d.reason == BY_CONDA} - movable):
                    raise
                movable |= more

    def _solve_pip(
        self, problem: EnvProblem, conda: Sequence[CondaPackage], movable: Sequence[str]
    ) -> tuple[PipProblem, Resolution]:
        """Solve pip's packages on top of conda's. Only names in `movable` may differ from conda's."""
        job, python, owned = self.job, self.python(conda), owned_by(conda)
        pip = self.pip(python)
        rules = problem.rules.on(job.platform, python)
        pip.releases.load(["ray", *movable])
        requires = {
            pin: needs
            for found in distributions(job, [package for package in conda if package.provides]).values()
            for pin, needs in found.items()
        }
        installed = [
            Installed(name, version, requires[f"{name}=={version}"])
            for name, version in owned.items()
            # A version that the pip index lacks cannot be a preference, so it stays fixed.
            if _is_version(version) and not (name in movable and pip.releases.files(name, version))
        ]
        asked, of_base = self.applicable(problem.requirements, python), list[Dependency]()
        if self._base:
            owned = self.from_base(problem)
            installed = [each for each in self._base.installed(owned) if _is_version(each.version)]
            asked += self._base.replacements(
                owned, {*rules.exclude, *problem.local, *(d.name for d in asked)}
            )
            of_base = list(self._base.limits(owned, rules.overridden))
        # Prefer a release even if its locked file is gone, since it may have another file.
        kept = {pin.name: pin.version for pin in problem.old.pip if not job.upgrades(pin.name)}
        if problem.switched:
            kept = without(kept, needed_by_ray(problem.old) - {dependency.name for dependency in problem.pip})
        kept = without(kept, problem.moved_by_pre)
        kept |= problem.preferred
        pip_problem = PipProblem(
            pip.releases,
            asked,
            [*self.applicable(problem.all_limits, python), *of_base, *pip.limits_for_gone(problem.old.pip)],
            prefer={name: version for name, version in (kept | owned).items() if _is_version(version)},
            installed=installed,
            claims=problem.torch.claims,
            direct={n: pin for n, pin in self.direct_pins(problem, python).items() if n not in owned},
            rules=rules,
            from_source=job.definition.builds.keys() - set(problem.local),
        )
        # --upgrade-package asks for the newest release, even if other old pins must move for it.
        hold = problem.preferred if job.options.upgrade_packages else kept
        hold = {name: hold[name] for name in sorted(hold.keys() - owned.keys()) if _is_version(hold[name])}
        contemporary = self.contemporary(problem, python)
        solve = partial(contemporary.solve, owned=owned) if contemporary else pip.solve
        resolution = solve(pip_problem, hold)
        if limits := same_major(problem.old.versions(), resolution.versions):
            # This conflicts if the spec needs the new CUDA. Then the move stays, and is reported later.
            with suppress(ConflictError):
                limited = replace(pip_problem, limits=[*pip_problem.limits, *limits])
                other = solve(limited, hold)
                if major_of(other.versions) == major_of(problem.old.versions()):
                    report_kept(other.versions, resolution.versions)
                    pip_problem, resolution = limited, other
        if limits := matching_audio(resolution.versions):
            pip_problem = replace(pip_problem, limits=[*pip_problem.limits, *limits])
            resolution = solve(pip_problem, hold)
        return pip_problem, resolution


def _is_version(text: str) -> bool:
    with suppress(InvalidVersion):
        return bool(Version(text))
    return False
