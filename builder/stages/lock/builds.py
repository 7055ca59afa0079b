"""Locks what a package in `[sdists]` is built with. That depends on the env, so it comes after the solve."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from packaging.utils import canonicalize_name

from builder.formats.build_system import build_texts
from builder.model.cuda import cuda_of_wheels
from builder.model.definition import LocalPackage, SourceBuild
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage, LockedBuild, LockedEnv, LockedFolder, PipPackage
from builder.model.spec import Sdist
from builder.progress import log, track
from builder.stages.lock.env_problem import EnvProblem
from builder.stages.lock.env_solver import EnvSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.problem import Installed, PipProblem
from builder.stages.lock.pip.resolvers import resolve
from builder.stages.lock.pip.sdists import BuildNeeds, read_build_needs

Source = TypeVar("Source", PipPackage, LockedFolder)

# Extensions are compiled against these, whatever their build files say.
_ALWAYS_SEEN = ("torch", "numpy")
# These leave nothing in a wheel, so the build may have another version of them than the env.
_BUILD_TOOLS = ("pip", "setuptools", "wheel", "packaging")


def with_builds(
    envs: EnvSolver, name: str, problem: EnvProblem, env: LockedEnv, *, is_current: bool
) -> LockedEnv:
    """`is_current` says whether the old builds were solved from today's tables."""
    job, old = envs.job, {each.name: each for each in problem.old.sources()}
    folders = {package.name: package for package in job.definition.envs[name].folders}
    is_current &= env.versions() == problem.old.versions()

    def locked(source: Source) -> Source:
        table = job.definition.builds.get(source.name)
        is_pip = isinstance(source, PipPackage)
        # The base image's Python may have no pip to build with.
        if not table and is_pip and job.base and job.base.python:
            table = SourceBuild(source.name, job.definition.origin("python"), Sdist(), (), (), ())
        if not table:
            return source
        before = old.get(source.name)
        if is_current and before and _still_holds(job, before, source):
            kept: dict[str, object] = {"build": before.build, "build_requires": before.build_requires}
            return source.model_copy(update=kept | ({"compiles": before.compiles} if is_pip else {}))
        with track(f"Solve what builds {source.name}"):
            needs = _needs(envs, source, folders.get(source.name))
            return _Build(envs, table, problem, env, before).solve(source, needs)

    pip = tuple(locked(pin) if pin.is_sdist else pin for pin in env.pip)
    return env.model_copy(update={"pip": pip, "local": tuple(map(locked, env.local))})


def _still_holds(job: LockJob, old: PipPackage | LockedFolder, new: PipPackage | LockedFolder) -> bool:
    if not old.build or _sha256(old) != _sha256(new) or job.upgrades(new.name):
        return False
    return all(map(job.keeps, old.build_requires)) and all(map(job.keeps, old.build.conda))


def _sha256(source: PipPackage | LockedFolder) -> str | None:
    return source.sha256 if isinstance(source, PipPackage) else None


def _needs(envs: EnvSolver, source: PipPackage | LockedFolder, folder: LocalPackage | None) -> BuildNeeds:
    if isinstance(source, PipPackage):
        envs.job.fetch(source)
        return read_build_needs(envs.job.project.cache.files.path(source.sha256), source.file)
    assert folder
    text = "\n".join(build_texts(folder.path).values())
    return BuildNeeds([each.text for each in folder.build.requires], source.compiles, "", [], text)


@dataclass(frozen=True)
class _Build:
    envs: EnvSolver
    table: SourceBuild
    problem: EnvProblem
    env: LockedEnv
    old: PipPackage | LockedFolder | None

    def solve(self, source: Source, needs: BuildNeeds) -> Source:
        own: list[Dependency] = [Dependency(each.text, each.origin) for each in self.table.requires]
        # The table's word on a package replaces the package's own.
        theirs: list[Dependency] = [Dependency(text, f"builds {source.name}") for text in needs.requirements]
        asked = [*own, *(each for each in theirs if each.name not in {each.name for each in own})]
        asked = self.envs.applicable(asked, self.envs.python(self.env.conda))
        tools, shared = self._tools(asked)
        sees = () if self.table.settings.isolated else self._seen(source, shared, needs.text)
        conda = self._conda()
        build = LockedBuild(
            backend=needs.backend, backend_path=tuple(needs.backend_path), conda=conda, sees=sees
        )
        return source.model_copy(update={"build_requires": tools, "compiles": needs.compiles, "build": build})

    def _tools(self, asked: Sequence[Dependency]) -> tuple[tuple[PipPackage, ...], set[str]]:
        """The build's own packages, and the names of those that it takes from the env."""
        job, pip = self.envs.job, self.envs.pip(self.envs.python(self.env.conda))
        present = {} if self.table.settings.isolated else self.env.versions()
        for each in asked:
            if each.name not in present or each.admits(present[each.name]):
                continue
            if each.origin or each.name in _BUILD_TOOLS:
                del present[each.name]
            else:
                message = "%s: %s asks to be built with %s, and gets the env's %s"
                log.warning(message, self.table.origin, self.table.name, each.text, present[each.name])
        shared = {each.name for each in asked} & present.keys()
        if not (lacking := [each for each in asked if each.name not in present]):
            return (), shared
        old = self.old.build_requires if self.old else ()
        # An old setup.py may need an old setuptools. The other limits apply only at run time.
        limits = [each for each in self.problem.limits if each.name == "setuptools"]
        problem = PipProblem(
            pip.releases,
            lacking,
            [*limits, *pip.limits_for_gone(old)],
            prefer={
                each.name: each.version
                for each in old
                if job.keeps(each) and not job.upgrades(self.table.name)
            },
            installed=[
                Installed(p.name, p.version, (), "the env has it") for p in self.env.pip if p.name in present
            ],
            wheels_only=True,
        )
        resolution = resolve(job, problem)
        names = resolution.versions.keys() - problem.fixed
        return pip.pins(problem, resolution, names, old), shared | (
            resolution.versions.keys() & problem.fixed
        )

    def _seen(self, source: PipPackage | LockedFolder, shared: Collection[str], text: str) -> tuple[str, ...]:
        """The env's packages that the build can use. A change to any other does not build the wheel again."""
        needs = {pin.name: pin.needs for pin in self.env.pip}
        words = {str(canonicalize_name(word)) for word in re.findall(r"\w(?:[\w-]*\w)?", text)}
        # A module is often named for its package without these, as yaml is for PyYAML.
        named = [
            p.name
            for p in self.env.pip
            if not p.is_sdist and words & {p.name, re.sub(r"^py(thon-)?|-python$", "", p.name)}
        ]
        roots = [*_ALWAYS_SEEN, *shared, *named, *needs.get(source.name, ()), *self.env.removed]
        closures = map(self.env.needed_by, roots)
        return tuple(sorted({name for each in closures if source.name not in each for name in each}))

    def _conda(self) -> tuple[CondaPackage, ...]:
        if not (specs := [Dependency(each.text, each.origin) for each in self.table.conda]):
            return ()
        # torch refuses an nvcc of another major version, and warns of another minor one.
        cuda = cuda_of_wheels(self.env.versions())
        if (
            cuda
            and not any(map(_limits_cuda, specs))
            and any(each.name.startswith(("cuda", "libcu")) for each in specs)
        ):
            remedy = 'To take another, add it to the same list, as in "cuda-version=12.6".'
            specs.append(Dependency(f"cuda-version={cuda}", f"the env has CUDA {cuda}", remedy))
        job, old = self.envs.job, self.old.build.conda if self.old and self.old.build else ()
        kept = [] if job.upgrades(self.table.name) else list(filter(job.keeps, old))
        return tuple(self.envs.conda.solve_tools(specs, kept))


def _limits_cuda(spec: Dependency) -> bool:
    return spec.name.startswith("cuda") and bool(re.search(r"[<>=\s]\d", spec.text))
