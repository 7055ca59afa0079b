"""Logging and progress reporting.

Messages go to `log`: info for what the user should read, debug for `-v`. Progress goes to the display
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
class Progress:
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
    def started(self, work: Progress) -> None: ...

    def advanced(self, work: Progress) -> None: ...

    def ended(self, work: Progress, *, failed: bool) -> None: ...


display = Display()


@contextmanager
def track(title: str, total_bytes: int | None = None) -> Iterator[Progress]:
    """Show the progress of one long task. Several threads may each track a task at once."""
    current = Progress(title, total_bytes)
    display.started(current)
    failed = True
    try:
        yield current
        failed = False
    finally:
        display.ended(current, failed=failed)
