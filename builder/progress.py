"""How long work reports on itself.

Messages go to `log`: info for what the user should read, debug for `-v`. Steps go to the display
that the CLI installs, so the Python API is silent by default.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock

log = logging.getLogger("imagebuild")


@dataclass(eq=False)
class Step:
    title: str
    total_bytes: int | None = None
    done_bytes: int = 0
    started: float = field(default_factory=time.monotonic)
    _lock: Lock = field(default_factory=Lock)

    def advance(self, size: int) -> None:
        with self._lock:
            self.done_bytes += size
        display.advanced(self)


class Display:
    def started(self, step: Step) -> None: ...

    def advanced(self, step: Step) -> None: ...

    def ended(self, step: Step, *, failed: bool) -> None: ...


display = Display()


@contextmanager
def step(title: str, total_bytes: int | None = None) -> Iterator[Step]:
    """One piece of long work. Steps may run in several threads at once."""
    current = Step(title, total_bytes)
    display.started(current)
    failed = True
    try:
        yield current
        failed = False
    finally:
        display.ended(current, failed=failed)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def human_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
