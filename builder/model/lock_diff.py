"""The pins on which two locks differ. `lock`, `diff` and `refresh` all report from this."""

from typing import NamedTuple

from builder.model.lock import Lock, LockedFile, Part


class ChangedPin(NamedTuple):
    part: Part
    name: str
    old: LockedFile | None
    new: LockedFile | None

    @property
    def versions(self) -> tuple[str | None, str | None]:
        return self.old.version if self.old else None, self.new.version if self.new else None


def changed_pins(old: Lock | None, new: Lock) -> list[ChangedPin]:
    """The pins that were added, removed or replaced, in the order of the lock's parts and then by name."""
    before, after = old.pins() if old else {}, new.pins()
    order = list(dict.fromkeys(key.part for key in [*after, *before]))
    keys = sorted(before.keys() | after.keys(), key=lambda key: (order.index(key.part), key.name))
    return [
        ChangedPin(*key, was, now)
        for key, was, now in ((key, before.get(key), after.get(key)) for key in keys)
        if not (was and now) or (was.version, was.sha256) != (now.version, now.sha256)
    ]
