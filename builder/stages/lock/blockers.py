"""Says who keeps a package that `--upgrade-package` names from its newest release."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import rattler
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import ImagebuildError
from builder.model.conda_constraints import as_pip
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage, Lock, LockedEnv, PipPackage
from builder.model.sources import is_direct
from builder.progress import log
from builder.stages.lock.conda.channels import released
from builder.stages.lock.conda.disagreements import disagreements
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.env_problem import EnvProblem
from builder.stages.lock.env_solver import EnvSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.contemporary import needed_by_ray
from builder.stages.lock.pip.problem import BY_CONDA
from builder.stages.lock.pip.releases import Releases
from builder.stages.lock.ray import SUPPORTED

_ASKED = "the upgrade"
PRERELEASE = re.compile(r"rc|dev|alpha|beta|\d[ab]\d")


def report_blockers(envs: EnvSolver, lock: Lock) -> None:
    """Warn of each named package that is still behind its newest release."""
    for name in dict.fromkeys(map(canonicalize_name, envs.job.options.upgrade_packages)):
        if version := lock.main.from_base.get(name):
            message = "%s %s comes with the base image, and moves only with it. To replace it, add %s to pip."
            log.warning(message, name, version, f'"{name}>{version}"')
        said = set()
        for env_name, env in lock.all_envs.items():
            pin = _pin_of(env, name)
            if not pin or pin.version in said or env_name not in envs.solved:
                continue
            said.add(pin.version)
            blockers = _Blockers(envs, envs.solved[env_name], env, lock.python)
            newest, reasons = blockers.of_pip(pin) if isinstance(pin, PipPackage) else blockers.of_conda(pin)
            if reasons:
                where = "" if env is lock.main else f" in the env {env_name}"
                lines = "\n".join(f"  {line}" for reason in reasons for line in reason.splitlines())
                log.warning(
                    "%s is held back at %s%s, though %s exists:\n%s", name, pin.version, where, newest, lines
                )


def _pin_of(env: LockedEnv, name: str) -> PipPackage | CondaPackage | None:
    """A Python distribution comes before a conda package that only has its name."""
    found: list[PipPackage | CondaPackage] = [
        *(pin for pin in env.pip if pin.name == name),
        *(pin for pin in env.conda if name in pin.versions()),
        *(pin for pin in env.conda if canonicalize_name(pin.name) == name),
    ]
    return found[0] if found and not is_direct(found[0].source) else None


class _Blockers:
    def __init__(self, envs: EnvSolver, problem: EnvProblem, env: LockedEnv, python: str) -> None:
        self._envs, self._job, self._env, self._python = envs, envs.job, env, python
        self._problem = replace(problem, old=env, conda_is_current=True, switched=False)
        self._any_day = Releases(without_cutoff(envs.job), python)

    def of_pip(self, pin: PipPackage) -> tuple[str, list[str]]:
        """The newest release, and the reasons why it was not taken."""
        releases, locked = self._any_day.of(pin.name, pin.source), Version(pin.version)
        # A package that has only pre-releases, as some of OpenTelemetry's do, is upgraded among them.
        later = [
            version
            for version, files in releases.items()
            if Version(version.public) > Version(locked.public)
            and (locked.is_prerelease or not version.is_prerelease)
            and not all(file.yanked for file in files)
        ]
        if not later:
            return pin.version, []
        today = self._envs.pip(self._python).releases
        usable = [version for version in later if self._any_day.best(releases[version])]
        offered = [each for each in usable if today.best(today.files(pin.name, str(each), pin.source))]
        reasons = list(self._pip_reasons(pin, list(map(str, offered)))) if offered else []
        if usable and usable[-1] not in offered:
            reasons.append(self._too_late(str(usable[-1])))
        if (newest := later[-1]) not in usable:
            files, python = (
                releases[newest],
                f"Python {self._python} ({self._job.definition.origin('python')})",
            )
            if needs := [f.requires_python for f in files if not self._any_day.runs_on_python(f)]:
                reasons.append(f"{newest} needs Python {needs[0]}, and the image has {python}.")
            else:
                system = f"{self._job.platform} with glibc {self._job.glibc}"
                reasons.append(f"{newest} has no file for {python} on {system}.")
        return str(newest), reasons

    def of_conda(self, pin: CondaPackage) -> tuple[str, list[str]]:
        channels, locked = self._envs.conda.channels, rattler.Version(pin.version)
        later = [
            record
            for record in channels.records([pin.name])
            if record.version > locked
            and channels.source_of(record) == pin.source
            and not PRERELEASE.search(str(record.version))
        ]
        if not later:
            return self._behind_pip(pin)
        newest = max(record.version for record in later)
        offered = [record.version for record in later if self._job.offers(None, released(record))]
        reasons: list[str] = []
        if offered:
            wanted = Dependency(f"{pin.name} >={max(offered)}", _ASKED)
            problem = replace(self._problem, conda=[*self._problem.conda, wanted], conda_is_current=False)
            reasons += self._trial(pin, str(max(offered)), problem, ())
        if newest not in offered:
            reasons.append(self._too_late(str(newest)))
        return str(newest), reasons

    def _behind_pip(self, pin: CondaPackage) -> tuple[str, list[str]]:
        for name, version in pin.versions().items():
            if later := [other for other, _ in self._any_day.newer(name, str(as_pip(version)))]:
                reason = f"conda installs it, and {pin.source} has no {pin.name} after {pin.version}."
                return str(later[-1]), [f"{reason} The newer release is on the pip index."]
        return pin.version, []

    def _too_late(self, version: str) -> str:
        job = self._job
        if not job.as_of:
            return f"{version} came out after the cut-off, {job.cutoff}."
        origin = "--as-of" if job.options.as_of else job.definition.origin("as-of")
        return f"{version} came out after as-of {job.as_of} ({origin})."

    def _pip_reasons(self, pin: PipPackage, later: Sequence[str]) -> Iterator[str]:
        """The lines that rule out the newest release, then what stops the newest that those lines allow."""
        problem, definition = self._problem, self._job.definition
        written = dict.fromkeys(problem.binding(self._job.platform, self._python))
        limits = [each for each in written if each.name == pin.name]
        for each in limits:
            if not each.admits(later[-1]):
                yield f"{each} rules out {later[-1]}. {each.remedy or ''}".strip()
        if not (allowed := [version for version in later if all(each.admits(version) for each in limits)]):
            return
        version = Version(allowed[-1]).public
        is_dated = (
            (contemporary := self._envs.contemporary(problem, self._python))
            and pin.name in needed_by_ray(self._env) - {each.name for each in problem.pip}
            and pin.name in contemporary.versions(self._env.versions()["ray"])
        )
        if is_dated:
            yield (
                f'dependencies = "contemporary" ({definition.origin("ray", "dependencies")}) prefers the '
                f"release of Ray's day. To take the newest, add {pin.name} to the pip packages."
            )
        wanted = Dependency(f"{pin.name}>={version}", _ASKED)
        problem = replace(problem, limits=[*problem.limits, wanted])
        yield from self._trial(pin, version, problem, self._env.conda, is_explained=bool(is_dated))

    def _trial(
        self,
        pin: PipPackage | CondaPackage,
        version: str,
        problem: EnvProblem,
        conda: Sequence[CondaPackage],
        *,
        is_explained: bool = False,
    ) -> Iterator[str]:
        """Solve the env again with `version` required, and say what stands in the way."""
        try:
            env = self._envs.solve(problem, conda)
        except ConflictError as conflict:
            for each in _holders(pin, problem, conflict):
                yield f"{each} stands in the way of {version}. {each.remedy or ''}".strip()
            yield f"The solver says, when {version} is required:"
            yield from (f"  {line}" for line in conflict.explanation.splitlines())
        except ImagebuildError as error:
            yield f"{version} cannot be locked: {error.cause}"
        else:
            own = [each for each in disagreements(self._job, env.conda) if each.package.name == pin.name]
            yield from (f"{each}, which this env cannot have." for each in own)
            yield from () if is_explained or own else self._moves(pin, version, env)

    def _moves(self, pin: PipPackage | CondaPackage, version: str, env: LockedEnv) -> Iterator[str]:
        """`version` can be had, so the cause is a pin that the solver chose to keep."""
        now = {(type(each), each.name): each.version for each in (*env.conda, *env.pip)}
        pins: list[PipPackage | CondaPackage] = [*self._env.conda, *self._env.pip]
        moved = [(p, new) for p in pins if p != pin and (new := now.get((type(p), p.name))) != p.version]
        users = [(other, new) for other, new in moved if pin.name in other.needs]
        if self._problem.main.versions().get(pin.name) == pin.version:
            yield "A baked env shares the main env's version, unless its own requirements rule that out."
        elif not moved:
            yield f'The solver preferred it. To take {version}, add "{pin.name}>={version}" to constraints.'
        for other, new in users or moved:
            if not new:
                yield f"{other.name} {other.version} would have to be removed."
            elif as_pip(new) > as_pip(other.version):
                yield (
                    f"{other.name} {other.version} is locked, and would have to move to {new}. "
                    f"Add --upgrade-package {other.name}."
                )
            else:
                yield f"{other.name} {other.version} would have to go back to {new}."


def _holders(
    pin: PipPackage | CondaPackage, problem: EnvProblem, conflict: ConflictError
) -> list[Dependency]:
    """The dependencies in a conflict, without those that only bring the package in."""
    own = {canonicalize_name(pin.name), *(pin.versions() if isinstance(pin, CondaPackage) else ())}
    # A pip package is tried only at a version that its own lines admit.
    lines = [d for d in conflict.dependencies if d.name in own]
    harmless = [SUPPORTED, *(d for d in lines if isinstance(pin, PipPackage) or not has_version(d))]
    # conda had taken the new version, so it is pip's side that objects.
    if installed := [d for d in lines if d.reason == BY_CONDA]:
        harmless += [*installed, *problem.conda]
    return [each for each in conflict.dependencies if each not in harmless and each.reason != _ASKED]


def has_version(dependency: Dependency) -> bool:
    return bool(re.search(r"[<>=\s]\d", dependency.text.partition(";")[0]))


def without_cutoff(job: LockJob) -> LockJob:
    return replace(job, as_of=None, options=replace(job.options, cutoff=None))
