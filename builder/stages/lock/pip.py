"""The pip side of a lock: from requirements to one file for each package."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

from packaging.version import Version

from builder.adapters import http
from builder.adapters.index import IndexFile
from builder.adapters.sources import PYPI
from builder.errors import RefusedError
from builder.model.lock import PipPackage
from builder.stages.fetch import fetch_files
from builder.stages.lock.demands import ConflictError, Demand
from builder.stages.lock.job import Job
from builder.stages.lock.releases import Releases
from builder.stages.lock.resolvers import Answer, Question, resolve
from builder.stages.lock.sdists import read_build_needs

_YEARS = timedelta(days=2 * 365)


class PipSolver:
    def __init__(self, job: Job, python: str) -> None:
        self._job = job
        self.releases = Releases(job, python)

    def solve(self, question: Question, hold: Mapping[str, str]) -> Answer:
        """Move a pin in `hold` only if it must.

        A resolver moves a preferred pin just to give a new package its newest release. So the pins that
        moved are tried again as limits, less those that a conflict names.
        """
        free = resolve(self._job, question)
        moved = {name for name, version in hold.items() if free.versions.get(name, version) != version}
        held = {name: Demand(f"{name}=={version}", "already locked") for name, version in hold.items()}
        while moved:
            try:
                answer = resolve(self._job, replace(question, limits=[*question.limits, *held.values()]))
            except ConflictError as conflict:
                if not (released := {name for name in moved if held[name] in conflict.demands}):
                    break
                moved -= released
                held = {name: demand for name, demand in held.items() if name not in released}
            except RefusedError:
                break
            else:
                # An ancient release of the new package is too high a price.
                others = dict(answer.versions.items() - free.versions.items() - hold.items())
                return free if any(self.years_behind(*pin) for pin in others.items()) else answer
        return free

    def years_behind(self, name: str, version: str) -> Version | None:
        """The newest release, if this one was superseded years before it."""
        dated = [(other, time) for other, time in self.releases.newer(name, version) if time]
        return dated[-1][0] if dated and dated[-1][1] - dated[0][1] > _YEARS else None

    def limits_for_gone(self, pins: Iterable[PipPackage]) -> list[Demand]:
        """An index may still list a file that it no longer serves."""
        return [
            Demand(f"{pin.name}!={pin.version}", "its file is gone from the index")
            for pin in pins
            if pin.sha256 in self._job.gone
            and Version(pin.version) not in self.releases.with_wheel(pin.name, pin.source)
        ]

    def pins(
        self,
        answer: Answer,
        names: Iterable[str],
        known: Sequence[PipPackage],
        sources: Mapping[str, str],
        limits: Sequence[Demand],
    ) -> tuple[PipPackage, ...]:
        """A release in `known` keeps its file. `sources` names those that are not PyPI's."""
        usable = [pin for pin in known if self._job.keeps(pin) and self.releases.rank(pin.file) is not None]
        by_release = {(pin.name, pin.version, pin.source): pin for pin in usable}

        def pin(name: str) -> PipPackage:
            release = (name, answer.versions[name], sources.get(name, PYPI))
            package = by_release.get(release) or self._look_up(*release)
            if package.is_sdist:
                package = self._with_build_needs(package, limits)
            needs = tuple(sorted(answer.needs.get(name, set()) - {name}))
            return package.model_copy(update={"needs": needs})

        with ThreadPoolExecutor(16) as pool:
            return tuple(pool.map(pin, sorted(names)))

    def _look_up(self, name: str, version: str, source: str) -> PipPackage:
        if not (file := self.releases.best(self.releases.files(name, version, source))):
            cause = f"{source} has no file of {name} {version} for Python {self.releases.python} on {self._job.platform}"
            raise RefusedError(cause, f'Ask for another version, or add "{name}!={version}" to constraints.')
        sha256, size = self._measure(file)
        return PipPackage(
            name=name, version=version, source=source, file=file.filename, size=size, sha256=sha256
        )

    def _measure(self, file: IndexFile) -> tuple[str, int]:
        if file.sha256 and file.size is not None:
            return file.sha256, file.size
        if file.sha256:
            head = http.request(
                "HEAD", file.url, allow_redirects=True, headers={"Accept-Encoding": "identity"}
            )
            if head.ok and int(head.headers.get("Content-Length", 0)):
                return file.sha256, int(head.headers["Content-Length"])
        raise NotImplementedError

    def _with_build_needs(self, sdist: PipPackage, limits: Sequence[Demand]) -> PipPackage:
        job = self._job
        if sdist.build_requires and all(
            job.keeps(tool) and self.releases.rank(tool.file) is not None for tool in sdist.build_requires
        ):
            return sdist
        fetch_files(job.project, [sdist])
        needs = read_build_needs(job.project.cache.files.path(sdist.sha256), sdist.file)
        question = Question(
            self.releases,
            [Demand(text, f"builds {sdist.file}") for text in needs.requirements],
            # An old setup.py may need an old setuptools; other limits are about run time.
            [
                *(limit for limit in limits if limit.name == "setuptools"),
                *self.limits_for_gone(sdist.build_requires),
            ],
            prefer={tool.name: tool.version for tool in sdist.build_requires if job.keeps(tool)},
            wheels_only=True,
        )
        answer = resolve(job, question)
        tools = self.pins(answer, answer.versions, sdist.build_requires, {}, ())
        return sdist.model_copy(update={"build_requires": tools, "compiles": needs.compiles})
