"""The conda side of a lock: rattler finds which pins can stay, then conda-lock solves the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from packaging.utils import canonicalize_name
from rattler import MatchSpec, RepoDataRecord

from builder.errors import InputError
from builder.model.conda_constraints import CondaLimit
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage
from builder.stages.lock.conda.channels import Channels, hash_of, name_in, released
from builder.stages.lock.conda.conda_lock import run_conda_lock
from builder.stages.lock.conda.distributions import with_provides
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob

Rules = dict[Dependency, MatchSpec]
Limits = Mapping[str, Sequence[Dependency]]
"""pip requirements, keyed by the normalised name of the conda package that they constrain."""

# An older sqlite has its own copy of the library. Solvers go back to it to get the newest libsqlite,
# whenever that is published ahead of its sqlite, and then Python's sqlite3 cannot be imported.
_SPLIT_SQLITE = CondaLimit("sqlite>=3.39.3", "an older one overwrites libsqlite")


def python_of(packages: Iterable[CondaPackage]) -> CondaPackage:
    return next(package for package in packages if package.name == "python")


def exact_spec(package: CondaPackage) -> str:
    build = package.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    return f"{package.name} =={package.version} {build}"


def broken_limits(
    packages: Iterable[CondaPackage], limits: Sequence[Dependency]
) -> Iterator[tuple[CondaPackage, Dependency]]:
    for package in packages:
        own, provided = {str(canonicalize_name(package.name)): package.version}, package.versions()
        for limit in limits:
            version = (own if isinstance(limit, CondaLimit) else provided).get(limit.name)
            if version and not limit.admits(version):
                yield package, limit


def _unmet(record: RepoDataRecord, limits: Limits) -> list[Dependency]:
    name, version = canonicalize_name(record.name.normalized), str(record.version)
    unmet = [limit for limit in limits.get(name, ()) if not limit.admits(version)]
    # A pip limit applies only to Python packages. conda's tzdata, for example, is not one.
    return [
        each for each in unmet if isinstance(each, CondaLimit) or "python" in map(name_in, record.depends)
    ]


class CondaSolver:
    def __init__(self, job: LockJob) -> None:
        self._job = job

    @cached_property
    def channels(self) -> Channels:
        return Channels(self._job)

    def solve_env(
        self,
        specs: Sequence[Dependency],
        limits: Sequence[Dependency],
        soft_limits: Sequence[Dependency],
        prefer: Sequence[CondaPackage],
    ) -> tuple[CondaPackage, ...]:
        """Solve `specs` within pip's limits. A soft limit is dropped if it cannot be met."""
        soft_limits = [*soft_limits, _SPLIT_SQLITE]
        # Assume that conda and pip use the same name. If a package's metadata differs, solve again.
        bounds = {limit: limit.name for limit in [*limits, *soft_limits] if limit.requirement.specifier}
        soft_limits = [limit for limit in dict.fromkeys(soft_limits) if limit in bounds]
        while True:
            by_name = defaultdict(list)
            for limit, name in bounds.items():
                by_name[name].append(limit)
            try:
                packages = with_provides(self._job, self._solve(specs, prefer, by_name))
            except ConflictError as conflict:
                if not (dropped := [limit for limit in soft_limits if limit in conflict.dependencies]):
                    raise
                soft_limits.remove(dropped[0])
                del bounds[dropped[0]]
                continue
            if not (broken := list(broken_limits(packages, [*limits, *soft_limits]))):
                return tuple(packages)
            for package, limit in broken:
                if bounds[limit] != (name := canonicalize_name(package.name)):
                    bounds[limit] = name
                elif limit in soft_limits:
                    soft_limits.remove(limit)
                else:
                    cause = f"conda's {package.name} {package.version} installs {', '.join(package.provides)}"
                    raise ConflictError([limit], cause)

    def can_meet(self, package: CondaPackage, limit: CondaLimit) -> bool:
        return any(limit.admits(str(record.version)) for record in self._candidates([package.name]))

    def solve_program(
        self, prefer: Sequence[CondaPackage], main: Sequence[CondaPackage]
    ) -> list[CondaPackage]:
        """Solve `conda` itself. Try main's Python first, since the image stores equal files once."""
        specs = [
            Dependency("conda", "Ray activates baked envs with it"),
            Dependency("pip", "conda adds it to Python"),
            *(self._job.demands.program if self._job.demands else ()),
        ]
        python = Dependency(exact_spec(python_of(main)), "shared")
        try:
            records = self._presolve([*specs, python], [*prefer, *main], {})
        except ConflictError:
            records = self._presolve(specs, [*main, *prefer], {})
        # This is imagebuild's own tool, so rattler's solution is enough. That saves a conda-lock run.
        return self._pins(records)

    def solve_tools(self, specs: Sequence[Dependency], prefer: Sequence[CondaPackage]) -> list[CondaPackage]:
        """Solve packages that stay out of the image."""
        return self._pins(self._presolve(specs, prefer, {}))

    def _solve(
        self, specs: Sequence[Dependency], prefer: Sequence[CondaPackage], limits: Limits
    ) -> list[CondaPackage]:
        chosen, hashes = self._presolve(specs, prefer, limits), {package.sha256 for package in prefer}
        if not (moving := {r.name.normalized: r.channel for r in chosen if hash_of(r) not in hashes}):
            return self._pins(chosen)
        asked, specs_by_name = list(map(self.channels.match_spec, specs)), defaultdict(list)
        for spec in asked:
            specs_by_name[name_in(spec)].append(spec)
        candidates = [
            record
            for record in self._candidates(moving)
            if record.channel == moving[name := record.name.normalized]
            and all(spec.matches(record) for spec in specs_by_name[name])
            and not _unmet(record, limits)
        ]
        kept = [record for record in chosen if hash_of(record) in hashes]
        return self._pins(run_conda_lock(self._job, self.channels, asked, [*kept, *candidates]))

    def _presolve(
        self, specs: Sequence[Dependency], prefer: Sequence[CondaPackage], limits: Limits
    ) -> list[RepoDataRecord]:
        """Solve with rattler. If `prefer` has two pins of one package, the later one wins."""
        asked = {dependency: self.channels.match_spec(dependency) for dependency in specs}
        preferred = {package.name: package.sha256 for package in prefer}
        keepable = [r for r in self._candidates(preferred) if hash_of(r) == preferred[r.name.normalized]]
        # Reading a package's records is slow, so a limit becomes a rule only after a solution breaks it.
        rules: Rules = {}
        while True:
            chosen = self.channels.solve(list(asked.values()), list(rules.values()), keepable)
            if isinstance(chosen, str):
                raise self._explain(asked, rules)
            unmet = {
                limit: r.name.normalized for r in chosen for limit in _unmet(r, limits) if limit not in rules
            }
            if not unmet:
                return chosen
            rules |= {limit: self._rule(name, limit) for limit, name in unmet.items()}

    def _pins(self, records: Iterable[RepoDataRecord]) -> list[CondaPackage]:
        return sorted(map(self.channels.pin_of, records), key=lambda package: package.name)

    def _candidates(self, names: Iterable[str]) -> list[RepoDataRecord]:
        return [r for r in self.channels.records(names) if self._job.offers(hash_of(r), released(r))]

    def _rule(self, name: str, limit: Dependency) -> MatchSpec:
        """A pip limit as a match spec. It lists each allowed version, since conda's ranges differ."""
        versions = {str(record.version) for record in self.channels.records([name])}
        admitted = "|".join(f"=={version}" for version in sorted(versions) if limit.admits(version))
        return MatchSpec(f"{name} {admitted or '<0a0'}")

    def _explain(self, asked: Rules, rules: Rules) -> Exception:
        job = self._job
        where = f"for {job.platform}" + (f" as of {job.as_of}" if job.as_of else "")
        for dependency, spec in asked.items():
            records = self._candidates([name_in(spec)])
            if dependency.origin and not any(map(spec.matches, records)):
                newest = ", ".join(map(str, sorted({record.version for record in records})[-5:]))
                cause = f"{self.channels} has no {dependency.text} {where}"
                if not records:
                    return InputError(cause, "Check the name, or take it with pip.", dependency.origin)
                return InputError(cause, f"Its newest versions are {newest}.", dependency.origin)

        def solve(dependencies: Sequence[Dependency]) -> list[RepoDataRecord] | str:
            specs, limits = ([group[d] for d in dependencies if d in group] for group in (asked, rules))
            return self.channels.solve(specs, limits, [])

        # Minimize the conflict: drop each dependency without which the solve still fails.
        core = [*asked, *rules]
        for dependency in reversed(core.copy()):
            if isinstance(solve(rest := [other for other in core if other != dependency]), str):
                core = rest
        # A rule lists every version that it admits, which tells a reader nothing.
        lines = [line[:160] for line in str(solve(core)).splitlines() if "the constraint " not in line]
        for limit in (dependency for dependency in core if dependency in rules):
            versions = sorted({record.version for record in self._candidates([name_in(rules[limit])])})
            if not any(limit.admits(str(version)) for version in versions):
                newest = ", ".join(map(str, versions[-5:]))
                lines = [f"no {name_in(rules[limit])} meets {limit.text}; its newest versions are {newest}"]
        return ConflictError(core, "\n".join([f"{self.channels} {where}:", *lines[:12]]))
