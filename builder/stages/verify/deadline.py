"""The time limit of each check that is running."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from builder.stages.verify.threads import in_background

T = TypeVar("T")

# A probe exits by itself at the limit. Any other hang is caught this much later.
_GRACE_SECONDS = 3


class Hang(BaseException):
    """A check timed out. This is not an `Exception`, so that a check's retry loop cannot swallow it."""


class _Limit(NamedTuple):
    seconds: float
    end: float


_of_this_thread: ContextVar[_Limit] = ContextVar("limit")


class Deadline:
    """The limit of the `call` that the asking thread is in, or else that of the latest `limit`."""

    def __init__(self) -> None:
        self._latest = _Limit(0, 0)

    @property
    def seconds(self) -> float:
        return _of_this_thread.get(self._latest).seconds

    @property
    def left(self) -> float:
        return max(_of_this_thread.get(self._latest).end - time.monotonic(), 0.1)

    def call(self, seconds: float, work: Callable[[], T]) -> T:
        """Limit work that runs beside other work. No signal reaches its thread, so a hang is left behind."""

        def limited() -> T:
            _of_this_thread.set(_Limit(seconds, time.monotonic() + seconds))
            return work()

        outcome: Future[T] = in_background(limited)
        if not wait([outcome], seconds + _GRACE_SECONDS).done:
            raise _hang(seconds)
        return outcome.result()

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        """Limit a block that runs alone, and interrupt it if it is in the main thread."""
        self._latest = _Limit(seconds, time.monotonic() + seconds)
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
        raise _hang(self.seconds)


def _hang(seconds: float) -> Hang:
    return Hang(f"it did not finish in {seconds:.0f} s")
