"""Ctrl-C, SIGTERM and SIGHUP end a command at once, after it has removed what it started."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NoReturn

from builder.adapters import cleanup

_INTERRUPTED = 130
# An engine that does not answer must not keep the command alive. The next run removes what is left.
_PATIENCE_SECONDS = 10


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """On a signal, unwind the main thread as Ctrl-C does, and exit without waiting for other threads."""
    received: list[int] = []
    has_returned = False

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:  # A second Ctrl-C must not cut the clean-up short.
            return
        if has_returned:  # Python is waiting for the workers of a command that failed.
            _exit()
        backstop = threading.Timer(_PATIENCE_SECONDS, _exit)
        backstop.daemon = True
        backstop.start()
        _abandon_threads()
        _end_children()
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        has_returned = True
        if received:
            _exit()


def _abandon_threads() -> None:
    """A thread that sleeps or reads a socket cannot be interrupted, so no pool may wait for its workers."""
    shutdown = ThreadPoolExecutor.shutdown

    def at_once(self: ThreadPoolExecutor, wait: bool = True, *, cancel_futures: bool = False) -> None:
        shutdown(self, wait=False, cancel_futures=True)

    ThreadPoolExecutor.shutdown = at_once  # type: ignore[assignment, method-assign]
    # They fail in many ways once their files and containers are gone.
    threading.excepthook = lambda _: None


def _end_children() -> None:
    """Only Ctrl-C reaches the solvers by itself. They start programs of their own, too."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()


def _exit() -> NoReturn:
    try:
        _end_children()
        finishing = threading.Thread(target=cleanup.finish, daemon=True)
        finishing.start()
        finishing.join(_PATIENCE_SECONDS)
        sys.stdout.flush()
    finally:
        # A normal exit would join every thread.
        os._exit(_INTERRUPTED)
