"""The time limit of the check that is running."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A probe ends itself at the limit, and so cleans up. The alarm is for whatever else may hang.
_GRACE_SECONDS = 3


class Hang(BaseException):
    """Not an `Exception`, so that a retry loop in a check cannot swallow it."""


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
        before = signal.signal(signal.SIGALRM, self._ring)
        signal.setitimer(signal.ITIMER_REAL, seconds + _GRACE_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    def _ring(self, *_: object) -> None:
        raise Hang(f"it did not finish in {self.seconds:.0f} s")
