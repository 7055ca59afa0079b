"""Applies fixes to the locks of an image and of those that are `same-as` it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from builder.model.lock import Lock, PartKind
from builder.model.refreshing import RefreshOptions
from builder.model.target import Target
from builder.once import Once
from builder.progress import track
from builder.stages.diff.alarms import refuse_replaced_files
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob
from builder.stages.refresh.fixing.copies import pool_folder
from builder.stages.refresh.fixing.moves import (
    TooYoungError,
    fixed_lock,
    one_line,
    refuse_named_in_spec,
    upgraded_debian,
)
from builder.stages.refresh.fixing.needs import Need, UnfixableError
from builder.stages.refresh.followers import Follower
from builder.stages.refresh.trials import Trials
from builder.stages.refresh.upgrade import too_young

Locks = Mapping[str, Lock]
"""A lock for each image of the group, by name."""


@dataclass(frozen=True)
class Member:
    target: Target
    job: LockJob
    trials: Trials
    as_of: date | None


class Group:
    def __init__(self, members: Sequence[Member], options: RefreshOptions) -> None:
        self.members, self._options = {each.target.name: each for each in members}, options
        self.leader = members[0].target.name
        self.old: Locks = {name: each.target.lock for name, each in self.members.items()}
        self.reasons: dict[Need, str] = {}
        """Why a need was not met, when it was last tried."""
        self._once = Once()

    def job(self, name: str, locks: Locks) -> LockJob:
        member = self.members[name]
        if name == self.leader:
            return member.job
        return Follower(member.target, member.job, member.trials).job_for(locks[self.leader])

    def is_met(self, need: Need, locks: Locks) -> bool:
        return need.is_met(self.members[need.image].job, locks[need.image])

    def apply(self, locks: Locks, needs: Sequence[Need]) -> Locks:
        """Meet one need after another. One that cannot be met is skipped, and gets a reason."""
        met = []
        for need in needs:
            locks = self._try(locks, need)
            met += [need] * self.is_met(need, locks)
        # A later fix may have moved a package on to a branch where an earlier finding needs another release.
        for need in met:
            locks = self._try(locks, need)
        return locks

    def _try(self, locks: Locks, need: Need) -> Locks:
        if self.is_met(need, locks):
            return locks
        try:
            key = need, *(lock.checksum for lock in locks.values())
            return self._once(key, lambda: self._meet(locks, need))
        except TooYoungError as release:
            self.reasons[need] = self._age_reason(self.members[need.image], str(release))
        except UnfixableError as reason:
            self.reasons[need] = str(reason)
        return locks

    def _meet(self, locks: Locks, need: Need) -> Locks:
        job, old = self.job(need.image, locks), locks[need.image]
        pin = old.pins()[need.key]
        refuse_named_in_spec(job, old, need)
        if need.key.part.kind is PartKind.DEBIAN:
            # The packages of one source share a solve.
            key = need.image, old.checksum, pool_folder(pin) or pin.name
            new = self._once(key, lambda: upgraded_debian(job, old, pin.name))
            if not need.is_met(job, new):
                fixed, newest = need.fixes.firsts[-1], new.pins()[need.key].version
                raise UnfixableError(
                    f"it is fixed in {fixed}, and the newest that apt is offered is {newest}."
                )
        else:
            with track(f"Find a fixed {pin.name} for the {need.key.part}"):
                new = fixed_lock(job, old, need)
        refuse_replaced_files(old, new)
        moved = {need.image: new}
        if need.image == self.leader:
            moved |= {name: self._follow(name, locks, new) for name in locks if name != self.leader}
        return {
            name: lock
            if moved.get(name, lock) is lock
            else moved[name].model_copy(update={"as_of": self.members[name].as_of})
            for name, lock in locks.items()
        }

    def _follow(self, name: str, locks: Locks, leading: Lock) -> Lock:
        member = self.members[name]
        try:
            return Follower(replace(member.target, lock=locks[name]), member.job, member.trials).lock_for(
                leading
            )
        except ConflictError as conflict:
            raise UnfixableError(
                f"the image {name} is same-as {self.leader}, and holds it: {one_line(conflict.cause)}"
            ) from None

    def _age_reason(self, member: Member, release: str) -> str:
        if not member.as_of:
            way_out = "To take it now, pass --min-age 0."
        elif self._options.as_of:
            way_out = "To take it, give --as-of a later day."
        else:
            origin = member.target.definition.origin("as-of")
            way_out = f"To take it, set a later as-of at {origin}, and run imagebuild lock first."
        return f"it needs {release}, but {too_young(member.as_of, self._options)} are left out. {way_out}"
