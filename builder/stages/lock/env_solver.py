"""One environment: conda goes first, and pip adds what conda did not install."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.errors import InputError, nearest
from builder.model.dependency import Dependency
from builder.model.incompatibilities import Incompatibility
from builder.model.lock import CondaPackage, LockedEnv, PipPackage
from builder.model.sources import is_direct
from builder.progress import log
from builder.stages.lock.conda.distributions import distributions
from builder.stages.lock.conda.solver import CondaSolver, broken_limits, python_of
from builder.stages.lock.conflicts import ConflictError, bringing
from builder.stages.lock.cuda import major_of, refuse_two_cudas, report_kept, report_move, same_major
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.direct import direct_pin
from builder.stages.lock.pip.resolvers import BY_CONDA, Installed, PipProblem, Resolution
from builder.stages.lock.pip.solver import PipSolver
from builder.stages.lock.pip.torch import TorchBuild, matching_audio
from builder.stages.lock.ray import COMMON_EXTRAS, avoidance, report_steering

NOTHING = LockedEnv(conda=(), pip=())
# conda installs these only for pip's sake, so a pip package may ask for other versions of them.
_PIP_TOOLING = ("pip", "setuptools", "wheel", "packaging")


@dataclass(frozen=True)
class EnvProblem:
    conda: Sequence[Dependency]
    pip: Sequence[Dependency]
    limits: Sequence[Dependency]
    old: LockedEnv
    conda_is_current: bool
    """Whether the old conda pins answer `conda` still."""
    main: LockedEnv = NOTHING
    """What a baked env shares its versions with."""
    rows: Sequence[Incompatibility] = ()
    torch: TorchBuild = field(default_factory=TorchBuild)

    @property
    def requirements(self) -> list[Dependency]:
        return [*self.pip, *(avoidance(row) for row in self.rows if row.missing)]

    @property
    def all_limits(self) -> list[Dependency]:
        return [*self.limits, *self.torch.limits, *map(avoidance, self.rows)]


class EnvSolver:
    def __init__(self, job: LockJob, conda: CondaSolver) -> None:
        self._job, self._conda = job, conda
        self._pips: dict[str, PipSolver] = {}

    def pip(self, python: str) -> PipSolver:
        if python not in self._pips:
            self._pips[python] = PipSolver(self._job, python)
        return self._pips[python]

    def solve_conda(
        self, problem: EnvProblem, found: Sequence[CondaPackage] = (), wishes: Sequence[Dependency] = ()
    ) -> tuple[CondaPackage, ...]:
        """`found` is an earlier answer in this run, which stands if it meets the limits."""
        job, old = self._job, problem.old.conda
        kept = [p for p in old if job.keeps(p) and not any(map(job.upgrades, p.versions()))]
        if not found and problem.conda_is_current and len(kept) == len(old):
            found = old
        python = python_of(found).version if found else job.definition.spec.python
        limits = [d for d in [*problem.requirements, *problem.all_limits] if self.applies(d, python)]
        if found and not any(broken_limits(found, [*limits, *wishes])):
            return tuple(found)
        shared = [Dependency(f"{pin.name}=={pin.version}", "as in the main env") for pin in problem.main.pip]
        prefer = found or [*kept, *problem.main.conda]
        return self._conda.solve_env(problem.conda, limits, [*shared, *wishes], prefer)

    def solve(self, problem: EnvProblem, found: Sequence[CondaPackage] = ()) -> LockedEnv:
        conda = self.solve_conda(problem, found)
        _refuse_taken(problem, conda)
        try:
            question, answer = self._solve_pip_freely(problem, conda)
            if wishes := [
                Dependency(
                    f"{name}{'<=' if Version(wanted) < Version(version) else '>='}{wanted}",
                    "for pip's packages",
                )
                for name, version in _owned(conda).items()
                if _is_version(version)
                and Version(wanted := answer.versions.get(name, version)) != Version(version)
            ]:
                conda = self.solve_conda(problem, conda, wishes)
                question, answer = self._solve_pip(problem, conda, movable=())
        except ConflictError as conflict:
            owned = {dependency.name for dependency in conflict.dependencies if dependency.reason == BY_CONDA}
            raise ConflictError(
                [*_askers(problem, conda, owned), *conflict.dependencies], conflict.explanation
            ) from None
        _refuse_unknown_extras(problem.pip, answer)
        names = answer.versions.keys() - _owned(conda).keys()
        pip = self.pip(question.python).pins(question, answer, names, [*problem.old.pip, *problem.main.pip])
        env = LockedEnv(conda=conda, pip=pip)
        refuse_two_cudas(env, problem.conda, problem.pip)
        return env

    def report_surprises(self, name: str, problem: EnvProblem, env: LockedEnv) -> None:
        """Say what is surprising about the new pins."""
        pip = self.pip(python_of(env.conda).version)
        new = dict(env.versions().items() - problem.old.versions().items() - problem.main.versions().items())
        report_steering(problem.rows, new, pip.releases)
        report_move(name, problem.old, env)
        limited = {d.name for d in [*problem.pip, *problem.all_limits] if d.requirement.specifier}
        free = [p for p in env.pip if p.name in new and p.name not in limited and not is_direct(p.source)]
        # An old Ray asks for packages of its own time, which is no surprise.
        era = next((file.uploaded for file in pip.releases.files("ray", env.versions()["ray"])), None)
        for pin in free:
            newest = pip.years_behind(pin.name, pin.version, pin.source, era)
            # torch names the exact NVIDIA wheels that it was built with, however old they are.
            if newest and not pin.name.startswith(("nvidia-", "cuda-")):
                users = ", ".join(other.name for other in env.pip if pin.name in other.needs) or "the spec"
                log.warning(
                    "the solver went back years to %s %s (the newest is %s; needed by %s); "
                    "if a pin forced that, loosen it, or set a lower bound in constraints",
                    *(pin.name, pin.version, newest, users),
                )

    def direct_pins(self, problem: EnvProblem, python: str) -> dict[str, PipPackage]:
        """A baked env gets those of the main env too, unless it asks for another version."""
        dependencies = [d for d in [*problem.pip, *problem.limits] if self.applies(d, python)]
        pins = {
            pin.name: pin
            for pin in problem.main.pip
            if is_direct(pin.source)
            and all(d.admits(pin.version) for d in dependencies if d.name == pin.name)
        }
        self._job.fetch(*pins.values())
        first: dict[str, Dependency] = {}
        for dependency in dependencies:
            if dependency.direct:
                known = [*problem.main.pip, *problem.old.pip]
                pin = direct_pin(self._job, self.pip(python).releases, dependency.direct, known)
                if (
                    first.setdefault(pin.name, dependency) != dependency
                    and pins[pin.name].sha256 != pin.sha256
                ):
                    raise ConflictError([first[pin.name], dependency], "They name different files.")
                pins[pin.name] = pin
        return pins

    def applies(self, dependency: Dependency, python: str) -> bool:
        return dependency.applies(self._job.platform, python)

    def _solve_pip_freely(
        self, problem: EnvProblem, conda: Sequence[CondaPackage]
    ) -> tuple[PipProblem, Resolution]:
        """conda chose without knowing pip's packages, so each of its choices that they rule out is let go."""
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
        """For a name in `movable`, the resolver may answer with another version than conda's."""
        job, python, owned = self._job, python_of(conda).version, _owned(conda)
        pip = self.pip(python)
        pip.releases.load(["ray", *movable])
        requires = {
            pin: needs
            for found in distributions(job, [package for package in conda if package.provides]).values()
            for pin, needs in found.items()
        }
        installed = [
            Installed(name, version, requires[f"{name}=={version}"])
            for name, version in owned.items()
            # Only a version that the index has can be a mere preference.
            if _is_version(version) and not (name in movable and pip.releases.files(name, version))
        ]
        # A release whose file is gone stays too, if it has another.
        kept = {pin.name: pin.version for pin in problem.old.pip if not job.upgrades(pin.name)}
        kept |= problem.main.versions()
        question = PipProblem(
            pip.releases,
            [dependency for dependency in problem.requirements if self.applies(dependency, python)],
            [
                *(d for d in problem.all_limits if self.applies(d, python)),
                *pip.limits_for_gone(problem.old.pip),
            ],
            prefer={name: version for name, version in (kept | owned).items() if _is_version(version)},
            installed=installed,
            claims=problem.torch.claims,
            direct={n: pin for n, pin in self.direct_pins(problem, python).items() if n not in owned},
        )
        # Whoever asks for an upgrade wants the newest release, whatever else it moves.
        hold = problem.main.versions() if job.options.upgrade_packages else kept
        hold = {name: hold[name] for name in sorted(hold.keys() - owned.keys()) if _is_version(hold[name])}
        answer = pip.solve(question, hold)
        if limits := same_major(problem.old.versions(), answer.versions):
            # If the spec asks for the other CUDA, this is a conflict, and the move is announced instead.
            with suppress(ConflictError):
                steady = replace(question, limits=[*question.limits, *limits])
                other = pip.solve(steady, hold)
                if major_of(other.versions) == major_of(problem.old.versions()):
                    report_kept(other.versions, answer.versions)
                    question, answer = steady, other
        if limits := matching_audio(answer.versions):
            question = replace(question, limits=[*question.limits, *limits])
            answer = pip.solve(question, hold)
        return question, answer


def _refuse_taken(problem: EnvProblem, conda: Sequence[CondaPackage]) -> None:
    """A file or a build that the spec names must not give way to conda's package of that name."""
    named = [dependency for dependency in problem.pip if dependency.direct] + list(problem.torch.limits)
    if taken := [dependency for dependency in named if dependency.name in _owned(conda)]:
        raise ConflictError(
            [*_askers(problem, conda, {taken[0].name}), *taken], f"conda installs {taken[0].name} too."
        )


def _askers(problem: EnvProblem, conda: Sequence[CondaPackage], names: Set[str]) -> list[Dependency]:
    """The conda requirements that bring in one of these Python distributions."""
    holders = [p.name for p in conda if not names.isdisjoint(p.versions())]
    return bringing(problem.conda, {package.name: package.needs for package in conda}, holders)


def _owned(conda: Sequence[CondaPackage]) -> dict[str, str]:
    return LockedEnv(conda=tuple(conda), pip=()).versions()


def _is_version(text: str) -> bool:
    with suppress(InvalidVersion):
        return bool(Version(text))
    return False


def _refuse_unknown_extras(requirements: Sequence[Dependency], answer: Resolution) -> None:
    for name, extra in answer.unknown_extras:
        for dependency in requirements:
            if dependency.name == name and canonicalize_name(extra) in map(
                canonicalize_name, dependency.requirement.extras
            ):
                hint = (
                    nearest(extra, set(COMMON_EXTRAS) - {extra})
                    if name == "ray"
                    else "Correct it, or remove it."
                )
                raise InputError(
                    f"{name} {answer.versions[name]} has no extra {extra}", hint, dependency.origin
                )
