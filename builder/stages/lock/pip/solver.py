"""The pip side of a lock: from requirements to one file for each package."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

from packaging.version import Version

from builder.adapters import http
from builder.adapters.download import download_unknown
from builder.adapters.index import IndexFile
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.dependency import Dependency, allowed_hashes
from builder.model.lock import PipPackage
from builder.model.sources import is_direct
from builder.progress import log, track
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.extras import resolve_keeping_extras
from builder.stages.lock.pip.problem import PipProblem, Resolution
from builder.stages.lock.pip.releases import Releases
from builder.stages.lock.pip.resolvers import resolve
from builder.stages.lock.pip.sdists import read_build_needs, read_metadata

_TWO_YEARS = timedelta(days=2 * 365)
# Each release whose requirements conflict costs the download of the one before it.
_SDISTS_TO_READ = 8


class PipSolver:
    def __init__(self, job: LockJob, python: str) -> None:
        self._job = job
        self.releases = Releases(job, python)
        self._described: dict[tuple[str, str], Sequence[str]] = {}

    def solve(self, problem: PipProblem, hold: Mapping[str, str]) -> Resolution:
        """Resolve, moving a pin in `hold` only if it must move.

        A resolver may move a preferred pin just to give a new package its newest release. If any pin moved,
        resolve again with the pins as limits, and release each moved pin that a conflict names.
        """
        free = self._resolve(problem)
        hold = {name: version for name, version in hold.items() if name not in problem.direct}
        moved = {name for name, version in hold.items() if free.versions.get(name, version) != version}
        held = {name: Dependency(f"{name}=={version}", "already locked") for name, version in hold.items()}
        while moved:
            try:
                resolution = self._resolve(replace(problem, limits=[*problem.limits, *held.values()]))
            except ConflictError as conflict:
                if not (released := {d.name for d in conflict.dependencies if held.get(d.name) == d} & moved):
                    break
                moved -= released
                held = {name: dependency for name, dependency in held.items() if name not in released}
            except RefusedError:
                break
            else:
                # Keeping the pins is not worth it if another package must then go back years.
                others = dict(resolution.versions.items() - free.versions.items() - hold.items())
                return free if any(self.years_behind(*pin) for pin in others.items()) else resolution
        return free

    def _resolve(self, problem: PipProblem) -> Resolution:
        """An sdist in `from_source` has no requirements until it is chosen. Then they are read."""
        names, read = set(problem.from_source).difference(problem.rules.no_deps), Counter[str]()
        names -= {each.name for each in problem.installed}
        while True:
            described = {release: needs for release, needs in self._described.items() if release[0] in names}
            limits = [
                Dependency(
                    f"{name}>={min(Version(v) for n, v in described if n == name).public}",
                    "the oldest that was tried",
                )
                for name in sorted(names)
                if read[name] >= _SDISTS_TO_READ
            ]
            found = resolve_keeping_extras(
                self._job, replace(problem, described=described, limits=[*problem.limits, *limits])
            )
            chosen = {(name, found.versions[name]) for name in names & found.versions.keys()}
            if not (unread := sorted(chosen - described.keys())):
                return found
            for name, version in unread:
                self._described[name, version] = self._requirements_of(problem, name, version)
                read[name] += 1

    def _requirements_of(self, problem: PipProblem, name: str, version: str) -> Sequence[str]:
        job = self._job
        source = problem.claims.get(name) or job.source_of(name)
        pin = problem.direct.get(name) or self._look_up(name, version, source, (), {}, as_sdist=True)
        if not pin.is_sdist:
            origin = job.definition.builds[name].origin
            raise InputError(
                f"{pin.file} is a wheel, so nothing is built", "Name its sdist, or remove this table.", origin
            )
        job.fetch(pin)
        if (requires := read_metadata(job.project.cache.files.path(pin.sha256), pin.file).requires) is None:
            message = (
                "%s: %s computes its requirements, so none are locked for it. Add those that it needs to pip."
            )
            log.warning(message, job.definition.builds[name].origin, name)
        return requires or ()

    def years_behind(
        self, name: str, version: str, source: str | None = None, until: datetime | None = None
    ) -> Version | None:
        """The newest release, if `version` was superseded over two years before both it and `until`."""
        dated = [(other, time) for other, time in self.releases.newer(name, version, source) if time]
        if not dated:
            return None
        (_, superseded), (newest, latest) = dated[0], dated[-1]
        return newest if min(latest, until or latest) - superseded > _TWO_YEARS else None

    def limits_for_gone(self, pins: Iterable[PipPackage]) -> list[Dependency]:
        """Exclude the releases whose file is gone, since an index may still list them."""
        return [
            Dependency(f"{pin.name}!={pin.version}", "its file is gone from the index")
            for pin in pins
            if pin.sha256 in self._job.gone
            and not is_direct(pin.source)
            and Version(pin.version) not in self.releases.with_wheel(pin.name, pin.source)
            # A folder lists only what it has, such as an sdist that was made again.
            and not any(file.path for file in self.releases.files(pin.name, pin.version, pin.source))
        ]

    def pins(
        self, problem: PipProblem, resolution: Resolution, names: Iterable[str], known: Sequence[PipPackage]
    ) -> tuple[PipPackage, ...]:
        """Choose a file for each resolved name. A release in `known` keeps its file."""
        job, usable = self._job, [pin for pin in known if self.releases.rank(pin.file) is not None]
        kept = {(pin.name, pin.version, pin.source): pin for pin in usable if job.keeps(pin)}
        # An index never changes a file, but a team's page of wheels may. So an upgrade looks at it again.
        flat = {source.name for source in job.sources.indexes.values() if source.flat}
        by_file = {
            (pin.source, pin.file): pin
            for pin in usable
            if (job.keeps(pin) if pin.source in flat else pin.sha256 not in job.gone)
        }
        dependencies = [*problem.limits, *problem.requirements]
        hashes, hashed = allowed_hashes(dependencies), {d.name: d for d in dependencies if d.hashes}

        def pin(name: str) -> PipPackage:
            allowed = hashes.get(name, set())
            if not (package := problem.direct.get(name)):
                release = (name, resolution.versions[name], problem.claims.get(name) or job.source_of(name))
                package, as_sdist = kept.get(release), name in problem.from_source
                # A file that was chosen with a table of [sdists], or without one, may not be the choice now.
                if (
                    not package
                    or (allowed and package.sha256 not in allowed)
                    or (as_sdist != bool(package.build))
                ):
                    package = self._look_up(*release, allowed, by_file, as_sdist=as_sdist)
            if name in hashes and package.sha256 not in allowed:
                cause = (
                    f"{package.file} has the SHA-256 {package.sha256}, which is not among this line's hashes"
                )
                remedy = "If you trust the file, add its hash; the line may list another platform's only."
                raise RefusedError(cause, remedy, hashed[name].origin)
            # On the base image's Python, every sdist is built as one with a table is.
            if package.is_sdist and name not in problem.from_source and not (job.base and job.base.python):
                package = self._with_build_needs(package, problem.limits)
            needs = tuple(sorted(resolution.needs.get(name, set()) - {name}))
            return package.model_copy(update={"needs": needs})

        with ThreadPoolExecutor(16) as pool:
            return tuple(pool.map(pin, sorted(names)))

    def _look_up(
        self,
        name: str,
        version: str,
        source: str,
        allowed: Collection[str],
        known: Mapping[tuple[str, str], PipPackage],
        *,
        as_sdist: bool,
    ) -> PipPackage:
        releases, files = self.releases, self.releases.files(name, version, source)
        files = [file for file in files if not (as_sdist and file.filename.endswith(".whl"))]
        if not (file := releases.best(f for f in files if f.sha256 in allowed) or releases.best(files)):
            image = f"Python {releases.python} on {self._job.platform}"
            cause = f"{source} has no file of {name} {version} for {image}"
            raise RefusedError(cause, f'Ask for another version, or add "{name}!={version}" to constraints.')
        # Measuring a file without a hash means downloading it, and torch's are gigabytes.
        if (old := known.get((source, file.filename))) and file.sha256 in (None, old.sha256):
            sha256, size = old.sha256, old.size
        else:
            sha256, size = self._measure(file, source)
        return PipPackage(
            name=name, version=version, source=source, file=file.filename, size=size, sha256=sha256
        )

    def _measure(self, file: IndexFile, source: str) -> tuple[str, int]:
        if file.sha256 and file.size is not None:
            return file.sha256, file.size
        if file.sha256:
            head = http.request(
                "HEAD", file.url, allow_redirects=True, headers={"Accept-Encoding": "identity"}
            )
            if head.ok and int(head.headers.get("Content-Length", 0)):
                return file.sha256, int(head.headers["Content-Length"])
        with track(f"Download {file.filename} to take its hash", file.size) as progress:
            if not (found := download_unknown(self._job.project.cache, file.url, source, progress)):
                cause = f"{source} lists {file.filename}, but does not serve it"
                raise SurroundingsError(cause, "Try again later, or ask for another version.")
        sha256, size = found
        if file.sha256 not in (None, sha256):
            cause = f"{source} lists {file.filename} with the SHA-256 {file.sha256}, but served {sha256}"
            raise RefusedError(cause, "Check the mirror and the proxy before you trust either.")
        return sha256, size

    def _with_build_needs(self, sdist: PipPackage, limits: Sequence[Dependency]) -> PipPackage:
        job = self._job
        if sdist.build:
            sdist = sdist.model_copy(update={"build": None, "build_requires": ()})
        if sdist.build_requires and all(
            job.keeps(tool) and self.releases.rank(tool.file) is not None for tool in sdist.build_requires
        ):
            return sdist
        job.fetch(sdist)
        needs = read_build_needs(job.project.cache.files.path(sdist.sha256), sdist.file)
        problem = PipProblem(
            self.releases,
            [Dependency(text, f"builds {sdist.file}") for text in needs.requirements],
            # An old setup.py may need an old setuptools. The other limits apply only at run time.
            [
                *(limit for limit in limits if limit.name == "setuptools"),
                *self.limits_for_gone(sdist.build_requires),
            ],
            prefer={tool.name: tool.version for tool in sdist.build_requires if job.keeps(tool)},
            wheels_only=True,
        )
        resolution = resolve(job, problem)
        tools = self.pins(problem, resolution, resolution.versions, sdist.build_requires)
        return sdist.model_copy(update={"build_requires": tools, "compiles": needs.compiles})
