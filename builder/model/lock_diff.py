"""The pins on which two locks differ. `lock`, `diff` and `refresh` all report from this."""

from typing import NamedTuple

from builder.model.lock import DownloadedFile, Lock, LockedFile, Part


class ChangedPin(NamedTuple):
    part: Part
    name: str
    old: LockedFile | None
    new: LockedFile | None

    @property
    def versions(self) -> tuple[str | None, str | None]:
        return self.old.version if self.old else None, self.new.version if self.new else None

    @property
    def labels(self) -> tuple[str, str]:
        """For a replaced pin, the least that tells the old one from the new one."""
        assert self.old and self.new  # noqa: PT018
        pairs = zip(_labels(self.old), _labels(self.new), strict=False)
        return next((was, now) for was, now in pairs if was != now)


def _labels(pin: LockedFile) -> list[str]:
    if isinstance(pin, DownloadedFile):
        return [pin.version, (pin.revision or pin.sha256)[:12], pin.sha256[:12], pin.sha256]
    return [
        pin.version,
        pin.filename,
        *(f"{pin.filename} ({text})" for text in (pin.sha256[:12], pin.sha256)),
    ]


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
