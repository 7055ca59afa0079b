"""The conda side of a lock: a trial finds which pins can stay, then conda-lock solves the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from rattler import MatchSpec, RepoDataRecord

from builder.errors import InputError
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage
from builder.stages.lock.conda.channels import Channels, hash_of, name_in, released
from builder.stages.lock.conda.conda_lock import run_conda_lock
from builder.stages.lock.conda.distributions import with_provides
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob

Rules = dict[Dependency, MatchSpec]
Limits = Mapping[str, Sequence[Dependency]]
"""pip requirements, by the name of the conda package that each binds."""


def python_of(packages: Iterable[CondaPackage]) -> CondaPackage:
    return next(package for package in packages if package.name == "python")


def exact_spec(package: CondaPackage) -> str:
    build = package.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    return f"{package.name} =={package.version} {build}"


def broken_limits(
    packages: Iterable[CondaPackage], limits: Sequence[Dependency]
) -> Iterator[tuple[CondaPackage, Dependency]]:
    for package in packages:
        for name, version in package.versions().items():
            yield from (
                (package, limit) for limit in limits if limit.name == name and not limit.admits(version)
            )


def _unmet(record: RepoDataRecord, limits: Limits) -> list[Dependency]:
    unmet = [
        limit for limit in limits.get(record.name.normalized, ()) if not limit.admits(str(record.version))
    ]
    # conda's tzdata, for one, is no Python package.
    return unmet if unmet and "python" in map(name_in, record.depends) else []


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
        wishes: Sequence[Dependency],
        prefer: Sequence[CondaPackage],
    ) -> tuple[CondaPackage, ...]:
        """`limits` and `wishes` are pip requirements on whatever conda installs; a wish gives way."""
        # Most packages have one name in both worlds. The others show theirs once they are opened.
        bounds = {limit: limit.name for limit in [*limits, *wishes] if limit.requirement.specifier}
        wishes = [wish for wish in dict.fromkeys(wishes) if wish in bounds]
        while True:
            by_name = defaultdict(list)
            for limit, name in bounds.items():
                by_name[name].append(limit)
            try:
                packages = with_provides(self._job, self._solve(specs, prefer, by_name))
            except ConflictError as conflict:
                if not (given_up := [wish for wish in wishes if wish in conflict.dependencies]):
                    raise
                wishes.remove(given_up[0])
                del bounds[given_up[0]]
                continue
            if not (broken := list(broken_limits(packages, [*limits, *wishes]))):
                return tuple(packages)
            for package, limit in broken:
                if bounds[limit] != package.name:
                    bounds[limit] = package.name
                elif limit in wishes:
                    wishes.remove(limit)
                else:
                    holds = f"conda's {package.name} {package.version} installs {', '.join(package.provides)}"
                    raise ConflictError([limit], holds)

    def solve_program(
        self, prefer: Sequence[CondaPackage], main: Sequence[CondaPackage]
    ) -> list[CondaPackage]:
        """`conda` itself; on the main env's Python if it can be, since the image stores equal files once."""
        specs = [
            Dependency("conda", "Ray activates baked envs with it"),
            Dependency("pip", "conda adds it to Python"),
        ]
        try:
            records = self._trial(
                [*specs, Dependency(exact_spec(python_of(main)), "shared")], [*prefer, *main], {}
            )
        except ConflictError:
            records = self._trial(specs, [*main, *prefer], {})
        # It is imagebuild's own tool, and the trial's answer spares a second start of conda-lock.
        return self._pins(records)

    def _solve(
        self, specs: Sequence[Dependency], prefer: Sequence[CondaPackage], limits: Limits
    ) -> list[CondaPackage]:
        chosen, hashes = self._trial(specs, prefer, limits), {package.sha256 for package in prefer}
        if not (moving := {r.name.normalized: r.channel for r in chosen if hash_of(r) not in hashes}):
            return self._pins(chosen)
        asked, tests = list(map(self.channels.match_spec, specs)), defaultdict(list)
        for spec in asked:
            tests[name_in(spec)].append(spec)
        candidates = [
            record
            for record in self._candidates(moving)
            if record.channel == moving[name := record.name.normalized]
            and all(spec.matches(record) for spec in tests[name])
            and not _unmet(record, limits)
        ]
        kept = [record for record in chosen if hash_of(record) in hashes]
        return self._pins(run_conda_lock(self._job, self.channels, asked, [*kept, *candidates]))

    def _trial(
        self, specs: Sequence[Dependency], prefer: Sequence[CondaPackage], limits: Limits
    ) -> list[RepoDataRecord]:
        """Of two preferred pins for one package, the later counts."""
        asked = {dependency: self.channels.match_spec(dependency) for dependency in specs}
        preferred = {package.name: package.sha256 for package in prefer}
        keepable = [r for r in self._candidates(preferred) if hash_of(r) == preferred[r.name.normalized]]
        # Reading a package's records is slow, so a limit becomes a rule only once an answer breaks it.
        rules: Rules = {}
        while True:
            chosen = self.channels.trial(list(asked.values()), list(rules.values()), keepable)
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
        """The two worlds spell ranges differently, so the admitted versions are listed."""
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
                remedy = (
                    f"Its newest versions are {newest}."
                    if records
                    else "Check the name, or take it with pip."
                )
                return InputError(
                    f"{self.channels} has no {dependency.text} {where}", remedy, dependency.origin
                )

        def trial(dependencies: Sequence[Dependency]) -> list[RepoDataRecord] | str:
            specs, limits = ([group[d] for d in dependencies if d in group] for group in (asked, rules))
            return self.channels.trial(specs, limits, [])

        # Leave out each dependency that the conflict survives without.
        core = [*asked, *rules]
        for dependency in reversed(core.copy()):
            if isinstance(trial(rest := [other for other in core if other != dependency]), str):
                core = rest
        # A rule lists every version that it admits, which tells a reader nothing.
        lines = [line[:160] for line in str(trial(core)).splitlines() if "the constraint " not in line]
        for limit in (dependency for dependency in core if dependency in rules):
            versions = sorted({record.version for record in self._candidates([name_in(rules[limit])])})
            if not any(limit.admits(str(version)) for version in versions):
                newest = ", ".join(map(str, versions[-5:]))
                lines = [f"no {name_in(rules[limit])} meets {limit.text}; its newest versions are {newest}"]
        return ConflictError(core, "\n".join([f"{self.channels} {where}:", *lines[:12]]))
