"""Solves every part of an image whose inputs changed, and keeps the pins of the others."""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from builder.errors import InputError
from builder.model.cuda import FROM_TORCH_INDEX
from builder.model.definition import Located
from builder.model.dependency import Dependency
from builder.model.layout import MAIN
from builder.model.leaving_out import LeftOut
from builder.model.lock import CondaPackage, Lock, LockedBase, LockedDebian, LockedEnv, LockedFile, LockedRay
from builder.model.sources import TORCH_PREFIX
from builder.model.spec import BASE_PYTHON
from builder.progress import log, track
from builder.project.staleness import checksums, input_name, rebuilt_in_folders, stale_parts
from builder.stages.lock import following
from builder.stages.lock.builds import with_builds
from builder.stages.lock.conda.solver import CondaSolver, exact_spec, python_of
from builder.stages.lock.conda.tools import micromamba_for
from builder.stages.lock.downloads import lock_downloads
from builder.stages.lock.env_problem import NOTHING, EnvProblem
from builder.stages.lock.env_solver import EnvSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.base_env import lock_python
from builder.stages.lock.pip.dynamic import Computed, computed_in
from builder.stages.lock.pip.local import lock_folder
from builder.stages.lock.pip.problem import Overruling
from builder.stages.lock.pip.torch import TorchBuild, choose_build, implied_build, torch_dependency
from builder.stages.lock.ray import SUPPORTED, likely_ray, ray_dependency, ray_extras, rows_for
from builder.stages.lock.surprises import report_surprises
from builder.stages.lock.system.base import lock_base
from builder.stages.lock.system.debian import solve_debian
from builder.stages.lock.system.narrow import NarrowUpgrade

_PIP = Dependency("pip", "every env has it")
# torch.compile builds a small C module for each of triton's kernels.
_FOR_TRITON = ("gcc", "libc6-dev")
# If one of these inputs changes, every env is solved again.
_FOR_CONDA = {"python", "as-of", "glibc", "sources.conda", "same-as"}
_FOR_PIP = {"ray", "ray.dependencies", "torch", "sources.pip", "sources.flat"}
_FOR_DEBIAN = {"debian", "sources.apt", "apt tools", "same-as"}


class ImageSolver:
    def __init__(self, job: LockJob, old: Lock | None) -> None:
        self._old, self._definition = old, job.definition
        self._stale = set(
            stale_parts(job.definition, old) if old else checksums(job.definition, job.platform)
        )
        following.require_leader(job)
        if old:
            job = replace(
                job, gone=job.gone | {pin.sha256 for pin in rebuilt_in_folders(job.definition, old)}
            )
        if old and job.leader and following.has_drifted(job.leader, old):
            self._stale.add("same-as")
        self._computed = computed_in(old)
        self._job = job = replace(job, base=self._base(job))
        if old and job.base != old.base:
            self._stale |= {"debian", "python"} if job.base and job.base.python else {"debian"}
        if old and job.glibc != old.glibc:
            self._stale.add("glibc")
        if old and job.as_of and job.as_of != old.as_of:
            self._stale.add("as-of")
        self._conda = CondaSolver(job)
        self.envs = EnvSolver(job, self._conda)

    def solve(self, computed: Computed | None = None) -> Lock:
        """`computed` is by default what the old lock has."""
        job, old = self._job, self._old
        if computed is not None:
            changed = computed.items() ^ self._computed.items()
            self._stale |= {input_name(env, "pip") for (env, _), _ in changed}
            self._computed = computed
        with ThreadPoolExecutor() as pool:
            # The envs only decide whether Debian's part has compilers, so guess that and start apt now.
            old_envs = old.all_envs.values() if old else []
            guess = _tools_for(old_envs, triton=bool(self._definition.spec.torch and not old))
            debian = pool.submit(self._debian, *guess)
            problem = self._main_problem()
            conda = self.envs.solve_conda(problem)
            program = pool.submit(self._program, conda)
            main = self._with_sources(MAIN, self._main(problem, conda))
            if conda and python_of(main.conda) != python_of(conda):
                program = pool.submit(self._program, main.conda)
            names = [name for name in self._definition.envs if name != MAIN]
            baked = {name: self._with_sources(name, self._baked(name, main)) for name in names}
            if (tools := _tools_for([main, *baked.values()])) != guess:
                debian.result()
                debian = pool.submit(self._debian, *tools)
            envs = [main, *baked.values()]
            self._warn_of_unused_builds(envs)
            lock = Lock(
                platform=job.platform,
                inputs=checksums(self._definition, job.platform),
                as_of=job.as_of,
                left_out=self._definition.spec.left_out,
                python=self.envs.python(main.conda),
                ray=LockedRay(version=main.versions()["ray"], extras=ray_extras(self._definition)),
                main=main,
                envs=baked,
                conda=program.result(),
                installer=self._installer() if any(env.conda or env.conda_tools() for env in envs) else None,
                debian=debian.result(),
                base=job.base,
            )
        following.require_same(job, lock)
        # These come last, so that a conflict is reported before gigabytes are downloaded.
        return lock.model_copy(update={"downloads": job.once("downloads", lambda: lock_downloads(job, old))})

    def _base(self, job: LockJob) -> LockedBase | None:
        old = self._old.base if self._old and "base" not in self._stale else None
        if old and (not job.keeps(old.manifest) or job.gone & {f.sha256 for f in (old.config, *old.layers)}):
            old = None
        keeps_python = self._definition.spec.python == BASE_PYTHON
        keep = old if old and bool(old.python) == keeps_python else None
        base = lock_base(job.project, self._definition, job.platform, keep=keep)
        if base and keeps_python and not base.python:
            return base.model_copy(update={"python": lock_python(job, base)})
        return base

    def _main_problem(self) -> EnvProblem:
        """All envs share one Python and one Ray, so a baked env's limits on them apply to main too."""
        definition, own = self._definition, self._problem(MAIN)
        baked = [self._problem(name) for name in definition.envs if name != MAIN]
        pythons = [d for env in baked for d in env.conda if d.name == "python"]
        rays = [d for env in baked for d in _in_force(env) if d.name == "ray"]
        python = following.shared_python(job := self._job)
        if asked := definition.spec.python:
            python.insert(0, Dependency(f"python={asked}", definition.origin("python")))
        shared = following.shared_limits(job)
        torch = [torch_dependency(self._job, definition.spec.torch)] if definition.spec.torch else []
        ray = ray_dependency(job)
        baked_conda = {input_name(name, "conda") for name in definition.envs} if pythons else set()
        return replace(
            own,
            conda=[*python, _PIP, *own.conda, *pythons],
            pip=[ray, *torch, *own.pip, *[_PIP] * (asked == BASE_PYTHON)],
            limits=[SUPPORTED, *own.limits, *rays, *_kept_from_overrides(ray, own)],
            main=job.leader.main if job.leader else NOTHING,
            shared=shared,
            conda_is_current=own.conda_is_current and not self._stale & baked_conda,
        )

    def _problem(self, name: str) -> EnvProblem:
        request = self._definition.envs[name]
        old = self._old.all_envs.get(name, NOTHING) if self._old else NOTHING
        current = not self._stale & {*_FOR_CONDA, input_name(name, "conda")}
        conda, pip, limits = map(_dependencies, (request.conda, request.pip, request.constraints))
        for package in request.folders:
            if origin := package.computed_at:
                pip += [Dependency(text, origin) for text in self._computed.get((name, package.name), ())]
        table = ["packages"] if name == MAIN else ["envs", name]
        origins = {key: self._definition.origin(*table, key) for key in ("exclude", "pre")}
        overrides = _dependencies(request.overrides)
        rules = Overruling(".".join(table), overrides, request.exclude, request.no_deps, request.pre, origins)
        local, switched = {package.name for package in request.folders}, "ray.dependencies" in self._stale
        return EnvProblem(conda, pip, limits, old, current, switched=switched, rules=rules, local=local)

    def _with_sources(self, name: str, env: LockedEnv) -> LockedEnv:
        inputs = {
            *_FOR_CONDA,
            *_FOR_PIP,
            *self._stale_builds,
            input_name(name, "local"),
            input_name(name, "pip"),
        }
        env = self._with_local(name, env)
        return with_builds(self.envs, name, self._problem(name), env, is_current=not self._stale & inputs)

    @property
    def _stale_builds(self) -> set[str]:
        return {part for part in self._stale if part.startswith("sdists.")}

    def _warn_of_unused_builds(self, envs: Iterable[LockedEnv]) -> None:
        built = {source.name for env in envs for source in env.sources()}
        for build in (build for name, build in self._definition.builds.items() if name not in built):
            log.warning("%s: no env takes %s with pip, so this table has no effect", build.origin, build.name)

    def _with_local(self, name: str, env: LockedEnv) -> LockedEnv:
        """Add what builds the env's local packages. Each takes the place of a release of its name."""
        job, problem, python = self._job, self._problem(name), self.envs.python(env.conda)
        old = {folder.name: folder for folder in problem.old.local}
        inputs = {"python", "as-of", "glibc", "sources.pip", input_name(name, "local")}
        limits, local = self.envs.applicable(problem.limits, python), {}
        for package in self._definition.envs[name].folders:
            if not package.applies(job.platform.markers(python)):
                continue
            if package.name == "ray" or any(package.name in pin.versions() for pin in env.conda):
                owner = "[ray]" if package.name == "ray" else "conda"
                cause = f"a local package cannot take the place of {package.name}, which {owner} installs"
                raise InputError(cause, "Remove one of the two.", package.origin)
            is_current = not self._stale & inputs
            folder = lock_folder(
                job, self.envs.pip(python), package, limits, old.get(package.name), is_current=is_current
            )
            requires = self._computed.get((name, package.name), ()) if package.computed_at else ()
            local[package.name] = folder.model_copy(update={"requires": requires})
        pip = tuple(pin for pin in env.pip if pin.name not in local)
        return env.model_copy(update={"pip": pip, "local": tuple(local[key] for key in sorted(local))})

    def _main(self, problem: EnvProblem, conda: tuple[CondaPackage, ...]) -> LockedEnv:
        job, python = self._job, self.envs.python(conda)
        # Skip the spec's Ray version and SUPPORTED, which come first. `likely_ray` checks those itself.
        others = [
            *_in_force(replace(problem, pip=problem.pip[1:], limits=problem.limits[1:])),
            *problem.shared,
        ]
        on_ray = self.envs.applicable((d for d in others if d.name == "ray"), python)
        kept = None if job.upgrades("ray") else problem.old.versions().get("ray")
        unchanged = kept and conda == problem.old.conda and all(d.admits(kept) for d in on_ray)
        if unchanged and self._is_current(MAIN):
            return problem.old
        with track("Solve the main env's pip packages"):
            nightly = self.envs.direct_pins(problem, python).get("ray")
            releases = self.envs.pip(python).releases
            ray = nightly.version if nightly else self.envs.from_base(problem).get("ray")
            ray = ray or likely_ray(job, releases, on_ray, kept)
            problem = replace(problem, torch=self._torch(problem, python))
            seen: set[str] = set()
            while True:
                problem = replace(problem, rows=rows_for(self._definition, ray, python, seen))
                env = self.envs.solve(problem, conda)
                expected, ray = ray, env.versions()["ray"]
                seen |= env.versions().keys()
                if rows_for(self._definition, ray, python, seen) == problem.rows:
                    break
                # The packages amount to another extra, or they forced another Ray. Each has its own rows.
                if ray != expected:
                    forced = Dependency(f"ray=={ray}", "the newest that fits")
                    problem = replace(problem, limits=[*problem.limits, forced])
        report_surprises(self.envs, MAIN, problem, env)
        return env

    def _baked(self, name: str, main: LockedEnv) -> LockedEnv:
        own, definition = self._problem(name), self._definition
        same_main = self._old is not None and main == self._old.main
        if same_main and self._is_current(name):
            return own.old
        python, ray = python_of(main.conda), main.versions()["ray"]
        same_ray = Dependency(
            f"ray[{','.join(ray_extras(definition))}]=={ray}", definition.origin("ray", "version")
        )
        problem = replace(
            own,
            conda=[Dependency(exact_spec(python), definition.origin("python")), _PIP, *own.conda],
            pip=[same_ray, *own.pip],
            limits=[*own.limits, *_kept_from_overrides(same_ray, own)],
            conda_is_current=own.conda_is_current and same_main,
            main=main,
            torch=self._shared_torch(name, own, main),
            rows=rows_for(definition, ray, python.version),
        )
        with track(f"Solve the env {name}"):
            env = self.envs.solve(problem)
            if (rows := rows_for(definition, ray, python.version, env.versions())) != problem.rows:
                problem = replace(problem, rows=rows)
                env = self.envs.solve(problem)
        report_surprises(self.envs, name, problem, env)
        ours, theirs = env.versions(), main.versions()
        asked = {dependency.name for dependency in [*own.conda, *_in_force(own)]}
        for package in sorted(ours.keys() & theirs.keys() - asked):
            if ours[package] != theirs[package]:
                message = "the env %s needs %s %s, where the main env has %s"
                log.warning(message, name, package, ours[package], theirs[package])
        return env

    def _torch(self, main: EnvProblem, python: str) -> TorchBuild:
        dependencies = self.envs.applicable([*_in_force(main), *main.shared], python)
        indexes = self._definition.envs[MAIN].indexes
        if not (torch := self._definition.spec.torch):
            return implied_build(dependencies, indexes, self._job.platform)
        return choose_build(self._job, self.envs.pip(python).releases, torch, dependencies, indexes)

    def _shared_torch(self, name: str, baked: EnvProblem, main: LockedEnv) -> TorchBuild:
        """Take torch from the main env's index, to store it once, unless this env needs another build."""
        dependencies = self.envs.applicable(_in_force(baked), python_of(main.conda).version)
        own = implied_build(dependencies, self._definition.envs[name].indexes, self._job.platform)
        torch = next((p for p in main.pip if p.name == "torch" and p.source.startswith(TORCH_PREFIX)), None)
        if own.claims or not torch:
            return own
        if all(d.admits(torch.version) for d in dependencies if d.name == "torch"):
            return TorchBuild(claims=dict.fromkeys(FROM_TORCH_INDEX[self._job.platform], torch.source))
        return own

    def _is_current(self, name: str) -> bool:
        """Whether this env's old pins can be kept without solving it again."""
        old, own = self._old, {input_name(name, kind) for kind in ("conda", "pip", "overruled", "local")}
        if not old or self._stale & {*_FOR_CONDA, *_FOR_PIP, *self._stale_builds, *own}:
            return False
        env = old.all_envs[name]
        versions = env.versions()
        rows = rows_for(self._definition, old.ray.version, old.python, versions)
        upgraded = any(map(self._job.upgrades, versions))
        return self._keeps(env.files()) and not upgraded and not any(row.is_hit(versions) for row in rows)

    def _keeps(self, pins: Iterable[LockedFile]) -> bool:
        return all(map(self._job.keeps, pins))

    def _program(self, main: Sequence[CondaPackage]) -> tuple[CondaPackage, ...]:
        old, leader = self._old, self._job.leader
        if not main or LeftOut.CONDA in self._definition.spec.left_out:
            return ()
        if leader and leader.conda and leader.glibc == self._job.glibc:
            return leader.conda
        is_current = old and old.conda and main == old.main.conda and not self._stale & _FOR_CONDA
        demanded = self._job.demands and self._job.demands.program
        if old and is_current and self._keeps(old.conda) and not demanded:
            return old.conda
        with track("Solve the conda program"):
            kept = list(filter(self._job.keeps, old.conda if old else ()))
            return tuple(self._conda.solve_program(kept, main))

    def _installer(self) -> CondaPackage:
        job, old = self._job, self._old.installer if self._old else None
        if old and job.keeps(old):
            return old
        return micromamba_for(job, self._conda.channels, job.platform.conda_subdir, old)

    def _debian(self, compilers: bool, triton: bool) -> LockedDebian:
        job, definition, old = self._job, self._definition, self._old
        same_tools = old and (compilers, triton) == _tools_for(old.all_envs.values())
        is_current = same_tools and not self._stale & _FOR_DEBIAN and not (job.demands and job.demands.debian)
        if old and is_current and self._keeps(old.debian.packages):
            return old.debian
        keep = None
        if old:
            packages = tuple(filter(job.keeps, old.debian.packages))
            keep = LockedDebian(release=old.debian.release, packages=packages)
        keep = following.with_leaders_debian(job, keep)
        apt = definition.apt + [Located(name, definition.origin("torch")) for name in _FOR_TRITON if triton]
        narrow = NarrowUpgrade(job) if job.demands else None
        return solve_debian(
            job.project,
            definition,
            job.platform,
            apt,
            compilers=compilers,
            keep=keep,
            base=job.base,
            narrow=narrow,
        )


def _dependencies(located: Iterable[Located]) -> list[Dependency]:
    # Sorted, so that the lock does not depend on their order in the spec.
    dependencies = (Dependency(each.text, each.origin, hashes=each.hashes) for each in located)
    return sorted(dependencies, key=lambda d: (d.name, d.text))


def _in_force(problem: EnvProblem) -> list[Dependency]:
    """The pip lines that no override replaces, the overrides and the limits."""
    rules = problem.rules
    return [*(each for each in problem.pip if not rules.replaces(each)), *rules.overrides, *problem.limits]


def _kept_from_overrides(ray: Dependency, problem: EnvProblem) -> list[Dependency]:
    """An override of Ray overrules packages, and never [ray]. So [ray] becomes a limit too."""
    return [ray] if "ray" in problem.rules.overridden else []


def _tools_for(envs: Collection[LockedEnv], triton: bool = False) -> tuple[bool, bool]:
    """Whether the build needs compilers, and whether the image does."""
    compiles = any(each.compiles for env in envs for each in env.sources())
    return compiles, triton or any(pin.name.endswith("triton") for env in envs for pin in env.pip)
