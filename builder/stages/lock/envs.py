"""One environment: conda goes first, and pip adds what conda did not install."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.errors import InputError, nearest
from builder.model.incompatibilities import Incompatibility
from builder.model.lock import CondaPackage, LockedEnv
from builder.progress import log
from builder.stages.lock.conda import CondaSolver, broken_limits, python_of
from builder.stages.lock.conda_archive import distributions
from builder.stages.lock.demands import Demand
from builder.stages.lock.job import Job
from builder.stages.lock.pip import PipSolver
from builder.stages.lock.ray import COMMON_EXTRAS, avoidance, tell_steering
from builder.stages.lock.resolvers import Answer, Installed, Question
from builder.stages.lock.torch import TorchBuild

NOTHING = LockedEnv(conda=(), pip=())
# conda installs these only for pip's sake, so a pip package may ask for other versions of them.
_PIP_TOOLING = ("pip", "setuptools", "wheel", "packaging")


@dataclass(frozen=True)
class EnvProblem:
    conda: Sequence[Demand]
    pip: Sequence[Demand]
    limits: Sequence[Demand]
    old: LockedEnv
    conda_is_current: bool
    """Whether the old conda pins answer `conda` still."""
    main: LockedEnv = NOTHING
    """What a baked env shares its versions with."""
    rows: Sequence[Incompatibility] = ()
    torch: TorchBuild = field(default_factory=TorchBuild)

    @property
    def requirements(self) -> list[Demand]:
        return [*self.pip, *(avoidance(row) for row in self.rows if row.missing)]

    @property
    def all_limits(self) -> list[Demand]:
        return [*self.limits, *self.torch.limits, *map(avoidance, self.rows)]


class EnvSolver:
    def __init__(self, job: Job, conda: CondaSolver) -> None:
        self._job, self._conda = job, conda
        self._pips: dict[str, PipSolver] = {}

    def pip(self, python: str) -> PipSolver:
        return self._pips.setdefault(python, PipSolver(self._job, python))

    def solve_conda(
        self, problem: EnvProblem, found: Sequence[CondaPackage] = (), wishes: Sequence[Demand] = ()
    ) -> tuple[CondaPackage, ...]:
        """`found` is an earlier answer in this run, which stands if it meets the limits."""
        job, old = self._job, problem.old.conda
        kept = [
            p
            for p in old
            if job.keeps(p) and not any(job.upgrades(pin.partition("==")[0]) for pin in p.provides)
        ]
        if not found and problem.conda_is_current and len(kept) == len(old):
            found = old
        python = python_of(found).version if found else job.definition.spec.python
        limits = [d for d in [*problem.requirements, *problem.all_limits] if self.applies(d, python)]
        if found and not any(broken_limits(found, [*limits, *wishes])):
            return tuple(found)
        shared = [Demand(f"{pin.name}=={pin.version}", "as in the main env") for pin in problem.main.pip]
        prefer = found or [*kept, *problem.main.conda]
        return self._conda.solve_env(problem.conda, limits, [*shared, *wishes], prefer)

    def solve(self, problem: EnvProblem, found: Sequence[CondaPackage] = ()) -> LockedEnv:
        conda = self.solve_conda(problem, found)
        answer = self._solve_pip(problem, conda, movable=_PIP_TOOLING)
        if wishes := [
            Demand(
                f"{name}{'<=' if Version(wanted) < Version(version) else '>='}{wanted}", "for pip's packages"
            )
            for name, version in _owned(conda).items()
            if name in _PIP_TOOLING
            and Version(wanted := answer.versions.get(name, version)) != Version(version)
        ]:
            conda = self.solve_conda(problem, conda, wishes)
            answer = self._solve_pip(problem, conda, movable=())
        _refuse_unknown_extras(problem.pip, answer)
        pip = self.pip(python_of(conda).version).pins(
            answer,
            answer.versions.keys() - _owned(conda).keys(),
            [*problem.old.pip, *problem.main.pip],
            problem.torch.claims,
            problem.all_limits,
        )
        return LockedEnv(conda=conda, pip=pip)

    def tell(self, problem: EnvProblem, env: LockedEnv) -> None:
        """Say what is surprising about the new pins."""
        pip = self.pip(python_of(env.conda).version)
        new = dict(env.versions().items() - problem.old.versions().items() - problem.main.versions().items())
        tell_steering(problem.rows, new, pip.releases)
        chosen = {
            demand.name for demand in [*problem.pip, *problem.all_limits] if demand.requirement.specifier
        }
        for pin in env.pip:
            if pin.name in new.keys() - chosen and (newest := pip.years_behind(pin.name, pin.version)):
                users = ", ".join(other.name for other in env.pip if pin.name in other.needs) or "the spec"
                log.warning(
                    "the solver went back years to %s %s (the newest is %s; needed by %s); "
                    "if a pin forced that, loosen it, or set a lower bound in constraints",
                    *(pin.name, pin.version, newest, users),
                )

    def applies(self, demand: Demand, python: str) -> bool:
        """Whether its marker, if any, holds in the image."""
        machine, short = self._job.platform.machine, ".".join(python.split(".")[:2])
        image = {
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": machine,
        }
        marker = demand.requirement.marker
        return not marker or marker.evaluate(image | {"python_version": short, "python_full_version": python})

    def _solve_pip(
        self, problem: EnvProblem, conda: Sequence[CondaPackage], movable: Sequence[str]
    ) -> Answer:
        job, python, owned = self._job, python_of(conda).version, _owned(conda)
        pip = self.pip(python)
        requires = {
            pin: needs
            for found in distributions(job, [package for package in conda if package.provides]).values()
            for pin, needs in found.items()
        }
        installed = [
            Installed(name, version, requires[f"{name}=={version}"], fixed=name not in movable)
            for name, version in owned.items()
            if _is_version(version)
        ]
        # A release whose file is gone stays too, if it has another.
        kept = {pin.name: pin.version for pin in problem.old.pip if not job.upgrades(pin.name)}
        kept |= problem.main.versions()
        question = Question(
            pip.releases,
            problem.requirements,
            [*problem.all_limits, *pip.limits_for_gone(problem.old.pip)],
            prefer={name: version for name, version in (kept | owned).items() if _is_version(version)},
            installed=installed,
            claims=problem.torch.claims,
        )
        # Whoever asks for an upgrade wants the newest release, whatever else it moves.
        hold = problem.main.versions() if job.options.upgrade_packages else kept
        return pip.solve(
            question, {name: hold[name] for name in hold.keys() - owned.keys() if _is_version(hold[name])}
        )


def _owned(conda: Sequence[CondaPackage]) -> dict[str, str]:
    return LockedEnv(conda=tuple(conda), pip=()).versions()


def _is_version(text: str) -> bool:
    with suppress(InvalidVersion):
        return bool(Version(text))
    return False


def _refuse_unknown_extras(requirements: Sequence[Demand], answer: Answer) -> None:
    for name, extra in answer.unknown_extras:
        for demand in requirements:
            if demand.name == name and extra in map(canonicalize_name, demand.requirement.extras):
                hint = (
                    nearest(extra, set(COMMON_EXTRAS) - {extra})
                    if name == "ray"
                    else "Correct it, or remove it."
                )
                raise InputError(f"{name} {answer.versions[name]} has no extra {extra}", hint, demand.origin)
