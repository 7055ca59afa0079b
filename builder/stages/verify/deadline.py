"""The time limit of the check that is running."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A probe exits by itself at the limit. The alarm fires this much later, to catch any other hang.
_GRACE_SECONDS = 3


class Hang(BaseException):
    """A check timed out. This is not an `Exception`, so that a check's retry loop cannot swallow it."""


class Deadline:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._end = 0.0

    @property
    def left(self) -> float:
        return max(self._end - time.monotonic(), 0.1)

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        self.seconds, self._end = seconds, time.monotonic() + seconds
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGALRM, self._on_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds + _GRACE_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    def _on_alarm(self, *_: object) -> None:
        raise Hang(f"it did not finish in {self.seconds:.0f} s")
