"""Progress on stderr: live bars on a terminal, plain lines anywhere else."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING

from builder import progress
from builder.progress import Display, Step, human_size, log

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 10


def _amount(step: Step) -> str:
    if not step.total_bytes:
        return ""
    text = f"{human_size(step.done_bytes)} of {human_size(step.total_bytes)}"
    if 0 < step.done_bytes < step.total_bytes:
        left = (time.monotonic() - step.started) * (step.total_bytes / step.done_bytes - 1)
        text += f", {left:.0f} s left"
    return text


class Lines(Display):
    def __init__(self) -> None:
        self._last_line: dict[Step, float] = {}

    def write(self, line: str) -> None:
        sys.stderr.write(f"{line}\n")

    def started(self, step: Step) -> None:
        self.write(f"{step.title} ...")

    def advanced(self, step: Step) -> None:
        if time.monotonic() - self._last_line.get(step, step.started) > _SECONDS_BETWEEN_LINES:
            self._last_line[step] = time.monotonic()
            self.write(f"{step.title}: {_amount(step)}")

    def ended(self, step: Step, *, failed: bool) -> None:
        if not failed:
            size = f"{human_size(step.total_bytes)} in " if step.total_bytes else ""
            self.write(f"{step.title}: {size}{time.monotonic() - step.started:.1f} s")


class Bars(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._lock = Lock()
        self._tasks: dict[Step, TaskID] = {}
        self._bars: Progress | None = None

    def started(self, step: Step) -> None:
        # Imported late: a command with nothing to do never pays for it.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        with self._lock:
            if not self._bars:
                title, amount = (
                    TextColumn(f"{{task.{f}}}", markup=False) for f in ("description", "fields[amount]")
                )
                columns = SpinnerColumn(), title, BarColumn(20), TimeElapsedColumn(), amount
                self._bars = Progress(*columns, console=Console(stderr=True), transient=True)
                self._bars.start()
            self._tasks[step] = self._bars.add_task(step.title, total=step.total_bytes, amount="")

    def advanced(self, step: Step) -> None:
        with self._lock:
            if self._bars and step in self._tasks:
                self._bars.update(self._tasks[step], completed=step.done_bytes, amount=_amount(step))

    def ended(self, step: Step, *, failed: bool) -> None:
        with self._lock:
            assert self._bars
            self._bars.remove_task(self._tasks.pop(step))
            if not self._tasks:
                self._bars.stop()
                self._bars = None
        super().ended(step, failed=failed)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because live bars put their own stream in its place.
        sys.stderr.write(f"{label}{record.getMessage()}\n")


@contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    handler, before = _Messages(), progress.display
    progress.display = Bars() if live else Lines()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        progress.display = before
