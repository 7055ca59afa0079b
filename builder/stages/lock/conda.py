"""The conda side of a lock: a trial finds which pins can stay, then conda-lock solves the rest."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from rattler import MatchSpec, RepoDataRecord

from builder.errors import InputError
from builder.model.lock import CondaPackage
from builder.stages.lock.conda_archive import with_provides
from builder.stages.lock.conda_channel import CHANNEL, Channel, hash_of, match_spec, name_in, pin_of
from builder.stages.lock.conda_lock import run_conda_lock
from builder.stages.lock.demands import ConflictError, Demand
from builder.stages.lock.job import Job

Rules = dict[Demand, MatchSpec]


def python_of(packages: Iterable[CondaPackage]) -> CondaPackage:
    return next(package for package in packages if package.name == "python")


def exact_spec(package: CondaPackage) -> str:
    build = package.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    return f"{package.name} =={package.version} {build}"


def broken_limits(
    packages: Iterable[CondaPackage], limits: Sequence[Demand]
) -> Iterator[tuple[CondaPackage, Demand]]:
    for package in packages:
        for name, _, version in (pin.partition("==") for pin in package.provides):
            yield from (
                (package, limit) for limit in limits if limit.name == name and not limit.admits(version)
            )


class CondaSolver:
    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def channel(self) -> Channel:
        return Channel(self._job)

    def solve_env(
        self,
        specs: Sequence[Demand],
        limits: Sequence[Demand],
        wishes: Sequence[Demand],
        prefer: Sequence[CondaPackage],
    ) -> tuple[CondaPackage, ...]:
        """`limits` and `wishes` are pip requirements on whatever conda installs; a wish gives way."""
        # Most packages have one name in both worlds. The others show theirs once they are opened.
        rules = {limit: self._rule(limit.name, limit) for limit in [*limits, *wishes] if self._binds(limit)}
        wishes = list(wishes)
        while True:
            try:
                packages = with_provides(self._job, self.solve(specs, prefer, rules))
            except ConflictError as conflict:
                if not (given_up := [wish for wish in wishes if wish in conflict.demands]):
                    raise
                wishes.remove(given_up[0])
                del rules[given_up[0]]
                continue
            if not (broken := list(broken_limits(packages, [*limits, *wishes]))):
                return tuple(packages)
            for package, limit in broken:
                if limit not in rules or name_in(rules[limit]) != package.name:
                    rules[limit] = self._rule(package.name, limit)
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
            Demand("conda", "Ray activates baked envs with it"),
            Demand("pip", "conda adds it to Python"),
        ]
        try:
            return self.solve([*specs, Demand(exact_spec(python_of(main)), "shared")], [*prefer, *main], {})
        except ConflictError:
            return self.solve(specs, [*main, *prefer], {})

    def solve(
        self, specs: Sequence[Demand], prefer: Sequence[CondaPackage], rules: Rules
    ) -> list[CondaPackage]:
        """Of two preferred pins for one package, the later counts."""
        job, asked = self._job, {demand: match_spec(demand) for demand in specs}
        preferred = {package.name: package.sha256 for package in prefer}
        keepable = [r for r in self._candidates(preferred) if hash_of(r) == preferred[r.name.normalized]]
        chosen = self.channel.trial(list(asked.values()), list(rules.values()), keepable)
        if isinstance(chosen, str):
            raise self._explain(asked, rules)
        kept = {r.name.normalized: r for r in chosen if hash_of(r) in set(map(hash_of, keepable))}
        if len(kept) < len(chosen):
            tests = [(name_in(spec), spec) for spec in [*asked.values(), *rules.values()]]
            candidates = [
                record
                for record in self._candidates({r.name.normalized for r in chosen} - kept.keys())
                if all(spec.matches(record) for name, spec in tests if name == record.name.normalized)
            ]
            chosen = run_conda_lock(job, self.channel, list(asked.values()), [*kept.values(), *candidates])
        return sorted(map(pin_of, chosen), key=lambda package: package.name)

    def _candidates(self, names: Iterable[str]) -> list[RepoDataRecord]:
        job, records = self._job, self.channel.records(names)
        return [r for r in records if job.in_time(r.timestamp) and hash_of(r) not in job.gone]

    def _binds(self, limit: Demand) -> bool:
        """Whether conda has a Python package of that name; its tzdata, for one, is something else."""
        records = self.channel.records([limit.name]) if limit.requirement.specifier else []
        return any(name_in(need) == "python" for record in records[-1:] for need in record.depends)

    def _rule(self, name: str, limit: Demand) -> MatchSpec:
        """The two worlds spell ranges differently, so the admitted versions are listed."""
        versions = {str(record.version) for record in self.channel.records([name])}
        admitted = "|".join(f"=={version}" for version in sorted(versions) if limit.admits(version))
        return MatchSpec(f"{name} {admitted or '<0a0'}")

    def _explain(self, asked: Rules, rules: Rules) -> Exception:
        job = self._job
        where = f"for {job.platform}" + (f" as of {job.as_of}" if job.as_of else "")
        for demand, spec in asked.items():
            records = self._candidates([name_in(spec)])
            if demand.origin and not any(map(spec.matches, records)):
                newest = ", ".join(map(str, sorted({record.version for record in records})[-5:]))
                remedy = (
                    f"Its newest versions are {newest}."
                    if records
                    else "Check the name, or take it with pip."
                )
                return InputError(f"{CHANNEL} has no {demand.text} {where}", remedy, demand.origin)

        def trial(demands: Sequence[Demand]) -> list[RepoDataRecord] | str:
            specs, limits = ([group[d] for d in demands if d in group] for group in (asked, rules))
            return self.channel.trial(specs, limits, [])

        # Leave out each demand that the conflict survives without.
        core = [*asked, *rules]
        for demand in reversed(core.copy()):
            if isinstance(trial(rest := [other for other in core if other != demand]), str):
                core = rest
        lines = [line[:160] for line in str(trial(core)).splitlines()]
        return ConflictError(core, "\n".join([f"{CHANNEL} {where}:", *lines[:12]]))
