"""Clean-up that must happen even if the process ends without waiting for the thread that owes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

# Held while the engine creates something, because until then it answers that there is nothing to remove.
creating = Lock()
_owed: dict[object, Callable[[], object]] = {}


@contextmanager
def afterwards(action: Callable[[], object]) -> Iterator[None]:
    """Run `action` when the block ends, or when `finish` is called. It must be safe to run twice."""
    key, interrupted = object(), False
    _owed[key] = action
    try:
        yield
    except KeyboardInterrupt:
        # Other threads may still be adding to what the action removes, so `finish` runs it again.
        interrupted = True
        raise
    finally:
        action()
        if not interrupted:
            del _owed[key]


def finish() -> None:
    """Run every action that is still owed, the newest first. Nothing more can be created afterwards."""
    creating.acquire()
    for action in reversed(_owed.copy().values()):
        action()
