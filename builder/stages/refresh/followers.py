"""Trials of an image together with its followers, the images that are `same-as` it."""

from collections.abc import Sequence
from dataclasses import replace

from builder.model.checks import CheckResult, Package, Status
from builder.model.definition import Leader
from builder.model.lock import Lock
from builder.model.lock_diff import changed_pins
from builder.model.same_as import shared_versions
from builder.model.target import Target
from builder.once import Once
from builder.project.staleness import stale_parts
from builder.stages.diff.alarms import refuse_replaced_files
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.following import has_drifted
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import LockJob
from builder.stages.refresh.trials import Trials

# The check id that is reported when a follower cannot be solved.
LOCK = "lock"


class Follower:
    def __init__(self, target: Target, job: LockJob, trials: Trials) -> None:
        self.target, self._job, self.trials = target, job, trials
        self._solved: dict[str, Lock | ConflictError] = {}
        # What these solves remember, such as the kept downloads, must not answer for the later upgrade.
        self._once = Once()

    def job_for(self, leading: Lock) -> LockJob:
        """The job that upgrades this image's own packages, while its leader has that lock."""
        job, leader = self._job, self._job.definition.leader
        assert leader
        definition = replace(job.definition, leader=Leader(leader.definition, {job.platform: leading}))
        return replace(job, definition=definition)

    def lock_for(self, leading: Lock) -> Lock:
        """The lock with only those changes that the leader's lock forces. May raise ConflictError."""
        if (key := leading.checksum) not in self._solved:
            try:
                self._solved[key] = self._solve(leading)
            except ConflictError as conflict:
                self._solved[key] = conflict
        if isinstance(solved := self._solved[key], ConflictError):
            raise solved
        return solved

    def _solve(self, leading: Lock) -> Lock:
        job, old = self.job_for(leading), self.target.lock
        # A follower also shares its leader's Debian and conda files, though its lock is current without them.
        if leading == self._job.leader or not (stale_parts(job.definition, old) or has_drifted(leading, old)):
            return old
        job = replace(job, options=replace(job.options, upgrade=False), once=self._once)
        lock = ImageSolver(job, old).solve()
        refuse_replaced_files(old, lock)
        return lock if changed_pins(old, lock) else old

    def suspect(self, leading: Lock, conflict: ConflictError) -> Package | None:
        """A package in the conflict that the leader's lock would move."""
        moved = dict(shared_versions(leading).items() - shared_versions(self.target.lock).items())
        names = (dependency.name for dependency in conflict.dependencies)
        return next((Package(name, moved[name]) for name in names if name in moved), None)

    def named(self, check: str) -> str:
        """A check's id in the leader's holds and report."""
        return f"{check} of {self.target.name}"


class GroupTrials:
    """A lock of the leader passes only if each follower can be solved against it, and then passes too."""

    def __init__(self, leader: Trials, followers: Sequence[Follower]) -> None:
        self.leader, self.followers = leader, followers
        self._owners: dict[str, tuple[Follower, str]] = {}

    @property
    def builds(self) -> int:
        return self.leader.builds + sum(each.trials.builds for each in self.followers)

    @property
    def flaky(self) -> set[str]:
        return self.leader.flaky | {each.named(id) for each in self.followers for id in each.trials.flaky}

    def suite(self, lock: Lock) -> CheckResult | None:
        if failure := self._conflict(lock) or self.leader.suite(lock):
            return failure
        for follower in self.followers:
            if failure := follower.trials.suite(follower.lock_for(lock)):
                return self._of(follower, failure)
        return None

    def first_failure(self, lock: Lock, checks: Sequence[str]) -> CheckResult | None:
        """Only the images that these checks belong to are built."""
        if failure := self._conflict(lock):
            return failure
        for check in checks:
            follower, own = self._owners.get(check, (None, check))
            if not follower:
                failure = self.leader.first_failure(lock, [own])
            elif own != LOCK and (failure := follower.trials.first_failure(follower.lock_for(lock), [own])):
                failure = self._of(follower, failure)
            if failure:
                return failure
        return None

    def _conflict(self, lock: Lock) -> CheckResult | None:
        for follower in self.followers:
            try:
                follower.lock_for(lock)
            except ConflictError as conflict:
                suspect = follower.suspect(lock, conflict)
                return self._of(follower, CheckResult(LOCK, Status.FAILED, conflict.cause, package=suspect))
        return None

    def _of(self, follower: Follower, failure: CheckResult) -> CheckResult:
        self._owners[id := follower.named(failure.id)] = follower, failure.id
        return replace(failure, id=id)
