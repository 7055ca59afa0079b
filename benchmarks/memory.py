"""The peak memory of a running command, alone and with the programs that it starts."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

_INTERVAL_SECONDS = 0.05
# Finding the descendants takes a few milliseconds, which the command that is being timed pays for.
_INTERVALS_FOR_DESCENDANTS = 5


@dataclass
class Peaks:
    own: int = 0
    """The kernel's high-water mark of the command's own process, in resident bytes."""
    total: int = 0
    """The largest sum that was seen over that process and its descendants."""

    def include(self, other: "Peaks") -> None:
        self.own = max(self.own, other.own)
        self.total = max(self.total, other.total, self.own)


@contextmanager
def watching(pid: int) -> Iterator[Peaks]:
    """`wait4` will not do, because it gives one figure for a process and the largest of its descendants."""
    peaks, done = Peaks(), threading.Event()

    def watch() -> None:
        for number in count(1):
            if done.wait(_INTERVAL_SECONDS):
                return
            total = 0 if number % _INTERVALS_FOR_DESCENDANTS else _with_descendants(pid)
            peaks.include(Peaks(_high_water_mark(pid), total))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _high_water_mark(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def _with_descendants(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total
