"""Finds the fixes with which every image of a group passes its checks."""

from collections.abc import Sequence
from dataclasses import replace

from builder.model.checks import CheckResult
from builder.model.lock import PartKind, PinKey
from builder.model.lock_diff import changed_pins
from builder.model.refreshing import Outcome
from builder.progress import log
from builder.stages.refresh.fixing.group import Group, Locks
from builder.stages.refresh.fixing.moves import one_line
from builder.stages.refresh.fixing.needs import Need
from builder.stages.refresh.search import OutOfTrialsError

_OUT_OF_TRIALS = "a check fails, and the trials ran out before this fix was tested. Raise --max-trials."

_Check = tuple[str, str]
"""An image's name, and a check's id."""


class FixSearch:
    def __init__(self, group: Group, needs: Sequence[Need]) -> None:
        self._group, self._needs = group, needs
        self._checks: list[_Check] = []
        self._ran_out = False
        self.locks = self._all_fixed = group.apply(group.old, needs)
        self.failure: CheckResult | None = None
        self.gone: list[str] = []

    def run(self) -> Outcome:
        """After a failure, `locks` are the old ones."""
        group = self._group
        tried = [need for need in self._needs if group.is_met(need, self._all_fixed)]
        try:
            outcome = self._search()
        except OutOfTrialsError:
            outcome = Outcome.UNDECIDED
        if outcome.is_failure:
            self.locks = group.old
            check = f"the check {self.failure.id}" if self.failure else "a check"
            why = (
                "without the fix too"
                if outcome is Outcome.ALREADY_BROKEN
                else "and the search did not tell why"
            )
            group.reasons |= dict.fromkeys(tried, f"{check} fails {why}, so the lock stays.")
        return outcome

    def _search(self) -> Outcome:
        group = self._group
        while found := self._suite():
            check, self.failure = found
            log.info("The check %s fails: %s", self.failure.id, self.failure.detail)
            forced = self._forced()
            baseline = group.apply(group.old, forced)
            if still := self._first_failure(baseline, [check]):
                self.failure = still
                return Outcome.ALREADY_BROKEN
            before, is_known = self.locks, check in self._checks
            self._checks = list(dict.fromkeys([check, *self._checks]))
            self.locks = self._take(baseline, [need for need in self._needs if need not in forced])
            if is_known and self.locks == before:
                return Outcome.UNDECIDED
        if self.locks != group.old:
            return Outcome.REFRESHED
        return Outcome.UNDECIDED if self._ran_out else Outcome.CURRENT

    def _take(self, passing: Locks, needs: Sequence[Need]) -> Locks:
        """Add the fixes to locks that pass. If they fail together, add each half in turn."""
        group = self._group
        needs = [need for need in needs if not group.is_met(need, passing)]
        locks = group.apply(passing, needs)
        # Those that cannot be solved have their reasons, and need no trial.
        needs = [need for need in needs if group.is_met(need, locks)]
        try:
            if locks == passing or not (failure := self._first_failure(locks, self._checks)):
                return locks
        except OutOfTrialsError:
            self._ran_out = True
            group.reasons |= dict.fromkeys(needs, _OUT_OF_TRIALS)
            return passing
        if len(needs) > 1:
            half = len(needs) // 2
            return self._take(self._take(passing, needs[:half]), needs[half:])
        for need in needs:
            pin = locks[need.image].pins().get(need.key)
            version = f"version {pin.version}" if pin else "the fix"
            group.reasons[need] = f"{version} breaks the check {failure.id}: {one_line(failure.detail)}"
            log.info("%s: %s", need.key.name, group.reasons[need])
        return passing

    def _forced(self) -> list[Need]:
        """The needs that every trial must meet, because the old files can no longer be had."""
        group, lost = self._group, set[tuple[str, PinKey]]()
        for name, member in group.members.items():
            moved = changed_pins(group.old[name], self._all_fixed[name])
            files = set(group.old[name].files())
            old = {PinKey(pin.part, pin.name): pin.old for pin in moved if pin.old and pin.old in files}
            had = member.job.obtainable(list(old.values()))
            lost |= {(name, key) for key, pin in old.items() if pin not in had}
        self.gone = sorted({key.name for _, key in lost})
        # Any solve of Debian replaces all of its files that are lost.
        debian = {name for name, key in lost if key.part.kind is PartKind.DEBIAN}
        return [
            need
            for need in self._needs
            if (need.image, need.key) in lost
            or (need.image in debian and need.key.part.kind is PartKind.DEBIAN)
        ]

    def _suite(self) -> tuple[_Check, CheckResult] | None:
        for name, member in self._group.members.items():
            if self.locks[name] != member.target.lock and (failure := member.trials.suite(self.locks[name])):
                return (name, failure.id), self._named(name, failure)
        return None

    def _first_failure(self, locks: Locks, checks: Sequence[_Check]) -> CheckResult | None:
        for name, check in checks:
            if failure := self._group.members[name].trials.first_failure(locks[name], [check]):
                return self._named(name, failure)
        return None

    def _named(self, image: str, failure: CheckResult) -> CheckResult:
        return failure if image == self._group.leader else replace(failure, id=f"{failure.id} of {image}")
