"""Finds the newest lock of one image that passes the whole suite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cache, partial
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.model.checks import CheckResult
from builder.model.lock import Lock
from builder.model.locking import LockOptions
from builder.model.refreshing import Hold, Kind, Outcome, RefreshOptions, RefreshReport
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.project.holds_file import read_holds
from builder.stages.build.base_python import read_base
from builder.stages.diff.alarms import refuse_replaced_files
from builder.stages.diff.changes import changes_between
from builder.stages.lock.holds import Unit, hold_back, holdable, holds_path, moves
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.update import write_lock
from builder.stages.refresh.followers import GroupTrials
from builder.stages.refresh.search import OutOfTrialsError, smallest_hold
from builder.stages.refresh.trials import Trials

_LONGEST_ERROR = 600


@dataclass(frozen=True)
class Upgrade:
    """What the search found. Its report lacks the changes, which a follower's leader may add to."""

    job: LockJob
    solver: ImageSolver
    old: Lock
    holds_before: list[Hold]
    report: RefreshReport
    lock: Lock | None = None
    """The lock that passed. None if there was nothing new, or if none passed."""

    def write(self) -> None:
        if self.lock:
            write_lock(self.job, self.solver, self.lock, self.old, self.report.held_back)


def upgrade_job(project: Project, target: Target, options: RefreshOptions, scratch: Path) -> LockJob:
    upgrade, as_of = LockOptions(upgrade=True), options.as_of or target.definition.spec.as_of
    if not as_of:
        cutoff = datetime.now(UTC) - options.min_age
        upgrade = replace(upgrade, cutoff=cutoff, already_locked=target.lock.files())
    return LockJob(
        project, target.definition, target.platform, upgrade, as_of, frozenset(), scratch, read_base=read_base
    )


def too_young(as_of: date | None, options: RefreshOptions) -> str:
    """Which releases the cut-off leaves out."""
    days = options.min_age.total_seconds() / 86400
    return f"releases after {as_of}" if as_of else f"releases less than {days:g} day{'s' * (days != 1)} old"


def find_upgrade(job: LockJob, old: Lock, trials: GroupTrials, options: RefreshOptions) -> Upgrade:
    cutoff = too_young(job.as_of, options)
    before, solver = read_holds(holds_path(job)), ImageSolver(job, old)
    newest = solver.solve()
    refuse_replaced_files(old, newest)
    report = RefreshReport(
        job.definition.name, job.platform, Outcome.CURRENT, cutoff, sorted(job.undated), before
    )
    search, lock = Search(job, old, newest, trials, before), None
    if not search.has_nothing_new():
        report = replace(report, outcome=search.run(), gone=search.gone)
        if report.outcome.is_failure:
            report = replace(report, checks=[search.failure] if search.failure else [])
        else:
            lock, report = search.lock_of(search.held), replace(report, held_back=search.holds())
    return Upgrade(job, solver, old, before, replace(report, flaky=sorted(trials.flaky)), lock)


class Search:
    """Finds which of the upgrades from `old` to `newest` must be held back."""

    def __init__(
        self, job: LockJob, old: Lock, newest: Lock, trials: Trials | GroupTrials, before: Sequence[Hold]
    ) -> None:
        self._job, self._old, self._newest, self._trials = job, old, newest, trials
        self._moves = moves(old, newest)
        kept = {file.sha256 for file in newest.files()}
        self._dropped = [file for file in old.files() if file.sha256 not in kept]
        self._before = {Unit.of(hold): hold for hold in before}
        self._failed: dict[frozenset[Unit], CheckResult] = {}
        self._checks: list[str] = []
        self.lock_of = cache(self._solve)
        self.held: frozenset[Unit] = frozenset()
        self.failure: CheckResult | None = None
        self.gone: list[str] = []

    def has_nothing_new(self) -> bool:
        """Whether the only available upgrades are releases that failed before."""
        known = {
            unit for unit, hold in self._before.items() if self._moves.get(unit, ())[1:] == (hold.version,)
        }
        return self.lock_of(frozenset(holdable(self._job, self._old, self._newest, known))) is self._old

    def run(self, check: str | None = None) -> Outcome:
        """Hold upgrades back until this check passes, or else the whole suite. Earlier holds still count."""
        judge = partial(self._trials.first_failure, checks=[check]) if check else self._trials.suite
        try:
            while failure := judge(self.lock_of(self.held)):
                self.failure = self._failed[self.held] = failure
                if outcome := self._hold_for(failure):
                    return outcome
        except OutOfTrialsError:
            return Outcome.UNDECIDED
        return Outcome.REFRESHED

    def _hold_for(self, failure: CheckResult) -> Outcome | None:
        """Search for the upgrades to hold for this failure. Returns an outcome only if no hold helps."""
        log.info("The check %s fails: %s", failure.id, failure.detail)
        movable = holdable(self._job, self._old, self._newest, self._moves)
        self.gone = [unit.name for unit in self._moves if unit not in movable]
        log.info("Trying it without the upgrades")
        lacking = self.gone or self._job.gone_from(self._old, self._dropped)
        baseline = self.lock_of(frozenset(movable)) if lacking else self._old
        if still := self._trials.first_failure(baseline, [failure.id]):
            self.failure = still
            return Outcome.ALREADY_BROKEN
        self._checks = list(dict.fromkeys([failure.id, *self._checks]))
        blamed = canonicalize_name(failure.package.name) if failure.package else None
        suspects = {*self.held, *self._before, *(unit for unit in movable if unit.name == blamed)}
        # Try pip upgrades first, since their trials reuse the lower layers.
        movable.sort(key=lambda unit: list(Kind).index(unit.kind))
        held_before, flaky = self.held, None
        # A check that turns out to be flaky puts its earlier failures in doubt.
        while flaky != self._trials.flaky:
            flaky, self.held = set(self._trials.flaky), frozenset()
            if not self._passes(self.held) and movable:
                self.held = smallest_hold(movable, self._passes, suspects, self._lost)
        return None if self._passes(self.held) and (self.held != held_before or flaky) else Outcome.UNDECIDED

    def _solve(self, held: frozenset[Unit]) -> Lock:
        lock = hold_back(self._job, self._old, self._newest, held)
        # If no pin changed, use the old lock itself, even though the cut-off may be later.
        return lock if changes_between(self._job.definition, self._old, lock) else self._old

    def _passes(self, held: frozenset[Unit]) -> bool:
        builds = self._trials.builds
        if failure := self._trials.first_failure(self.lock_of(held), self._checks):
            self._failed[held] = failure
        if self._trials.builds > builds:
            names = sorted(unit.name for unit in held)
            listed = ", ".join(names) if len(names) <= 3 else f"{len(names)} of {len(self._moves)} upgrades"
            verdict = f"{failure.id} fails" if failure else "it passes"
            log.info("Build %d: with %s held back, %s", self._trials.builds, listed, verdict)
        return not failure

    def _lost(self, held: frozenset[Unit]) -> frozenset[Unit]:
        return frozenset(moves(self.lock_of(held), self._newest))

    def holds(self) -> list[Hold]:
        found = []
        for unit in sorted(self.held):
            # Blame it for the failed trial that took this upgrade and held most of the other culprits.
            trial = max((held for held in self._failed if unit not in held), key=lambda h: len(h & self.held))
            failure, (kept, version) = self._failed[trial], self._moves[unit]
            error = shortened(failure.detail)
            hold, known = Hold(unit.name, unit.kind, version, kept, failure.id, error), self._before.get(unit)
            # An error's words may vary from run to run, which is no reason to change a file.
            found.append(known if known and replace(known, error=error) == hold else hold)
        return found


def shortened(text: str) -> str:
    """Cut the middle out of a long error. A build's output names the step first and the error last."""
    if len(text) <= _LONGEST_ERROR:
        return text
    return f"{text[: _LONGEST_ERROR // 4]} … {text[-_LONGEST_ERROR * 3 // 4 :]}"
