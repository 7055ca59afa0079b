"""Traces the failures of a sweep to the releases that caused them, and drafts rows for the table."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from builder.errors import Origin
from builder.model.checks import CheckResult
from builder.model.definition import Located
from builder.model.lock import Lock
from builder.model.locking import LockOptions
from builder.model.refreshing import Hold, Outcome
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.holds import Unit
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.releases import Releases
from builder.stages.refresh.search import OutOfTrialsError
from builder.stages.refresh.trials import Trials
from builder.stages.refresh.upgrade import Search

# The checks that test the extra of the same name.
_EXTRA_CHECKS = ("client", "serve", "data", "tune", "train", "rllib")


@dataclass(frozen=True)
class Edge:
    """The last release of a package that passed, and the first that failed."""

    works: str
    fails: str
    untried: Sequence[str] = ()
    """Releases between the two, which could not be locked or for which no trial was left."""


def findings(project: Project, target: Target, checks: Sequence[str], max_trials: int) -> Iterator[str]:
    """Pieces of TOML: a comment for each failed check, and then a draft row for each culprit."""
    new, ray = target.lock, target.lock.ray.version
    with project.cache.scratch() as scratch, closing(Trials(project, target, max_trials, scratch)) as trials:
        job = LockJob(
            project, target.definition, target.platform, LockOptions(), new.as_of, frozenset(), scratch
        )
        releases = Releases(job, new.python)
        wheel = releases.best(releases.files("ray", ray))
        if not wheel or not wheel.uploaded:
            yield _comment(f"The index gives no upload time for Ray {ray}, so there is no search.")
            return
        day = wheel.uploaded.date()
        log.info("Locking Ray %s as of its own day, %s", ray, day)
        old = ImageSolver(replace(job, as_of=day), None).solve()
        search = Search(job, old, new, trials, ())
        for check in checks:
            outcome, failure = search.run(check), search.failure
            if outcome is Outcome.ALREADY_BROKEN and failure:
                yield _comment(f"{check} fails with the packages of {day} too: {failure.detail}")
                if module := re.search(r"No module named '(\w+)", f"{failure.detail} {failure.cause}"):
                    yield missing_row(new, module[1], failure)
            elif outcome is Outcome.UNDECIDED:
                yield _comment(f"{check}: {trials.builds} builds did not find the cause.")
            elif check in trials.flaky:
                yield _comment(f"{check} is flaky: it both failed and passed on one image.")
            elif search.held:
                held = ", ".join(f"{hold.package} {hold.kept}" for hold in search.holds())
                yield _comment(f"{check} passes with {held}.")
            else:
                yield _comment(f"{check} passed when it was run again, by itself.")
        for hold in search.holds():
            if hold.package not in old.main.versions():
                moved = f"{hold.package} ({hold.kind}) from {hold.kept} to {hold.version}"
                yield _comment(f"A row cannot undo the move of {moved}, which fails {hold.check}.")
                continue
            edge = _narrowed(job, search, trials, releases, hold)
            yield bad_row(new, hold, edge)


def _narrowed(job: LockJob, search: Search, trials: Trials, releases: Releases, hold: Hold) -> Edge:
    """Bisect one culprit's releases, while the other culprits stay held."""
    failing = search.lock_of(search.held - {Unit.of(hold)})
    passing, bad = search.lock_of(search.held).main.versions(), failing.main.versions()[hold.package]
    held = {unit.name: passing[unit.name] for unit in search.held if unit.name in passing}
    good = held.get(hold.package, hold.kept)

    def passes(version: str) -> bool | None:
        with suppress(ConflictError, OutOfTrialsError):
            lock = _pinned(job, failing, held | {hold.package: version})
            failure = trials.first_failure(lock, [hold.check])
            log.info("With %s %s, %s %s", hold.package, version, hold.check, "fails" if failure else "passes")
            return not failure
        return None

    between = [str(each) for each, _ in releases.newer(hold.package, good) if each < Version(bad)]
    return first_bad([good, *between, bad], passes)


def first_bad(versions: Sequence[str], passes: Callable[[str], bool | None]) -> Edge:
    """The first version passes and the last fails. `passes` gives None for one that cannot be tried."""
    left = list(versions)
    while len(left) > 2:
        middle = len(left) // 2
        if (verdict := passes(left[middle])) is None:
            del left[middle]
        else:
            left = left[middle:] if verdict else left[: middle + 1]
    works, fails = left
    return Edge(works, fails, versions[versions.index(works) + 1 : versions.index(fails)])


def _pinned(job: LockJob, lock: Lock, versions: dict[str, str]) -> Lock:
    """Solve the lock again with these versions. Other pins move only if they must."""
    pins = [Located(f"{name}=={version}", Origin(job.definition.path)) for name, version in versions.items()]
    envs = {
        name: replace(env, constraints=[*env.constraints, *pins]) for name, env in job.definition.envs.items()
    }
    solved = ImageSolver(replace(job, definition=replace(job.definition, envs=envs)), lock).solve()
    return solved.model_copy(update={"inputs": lock.inputs})


def bad_row(lock: Lock, hold: Hold, edge: Edge) -> str:
    note = f"{hold.check} passes with {hold.package} {edge.works}, and fails with {edge.fails}"
    note += f" and with {hold.version}." if hold.version != edge.fails else "."
    note += f" Not tried: {', '.join(edge.untried)}." if edge.untried else ""
    keys = {"bad": f">={edge.fails}", "good": f"<{edge.fails}"}
    tried = {"fails": edge.fails, "works": edge.works}
    return f"{_comment(note)}\n{_row(lock, hold.package, hold.check, hold.error, keys, tried)}"


def missing_row(lock: Lock, module: str, failure: CheckResult) -> str:
    note = _comment(f"This is a guess from the error. Try it with --pip and the package that has {module}.")
    return f"{note}\n{_row(lock, module, failure.id, failure.detail, {'missing': True}, {'works': ''})}"


def _row(
    lock: Lock, package: str, check: str, error: str, keys: Mapping[str, object], tried: dict[str, str]
) -> str:
    ray, python = lock.ray.version, lock.python.rpartition(".")[0]
    extra = {"extra": check} if check in _EXTRA_CHECKS else {}
    row = {"ray": f"=={ray}", **extra, "package": package, **keys, "symptom": error, "source": "reproduced"}
    reproduction = {"ray": ray, "python": python, "check": check, **tried, "expect": ""}
    lines = [f"[{package}-{check}]", *(f"{key} = {_toml(value)}" for key, value in row.items())]
    inline = ", ".join(f"{key} = {_toml(value)}" for key, value in reproduction.items())
    return "\n".join([*lines, f"reproduction = {{ {inline} }}", ""])


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in text.splitlines())
