"""Timing a command, and weighing what it pushed."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.memory import Peaks, watching
from builder.adapters.registry import Repository
from builder.model.oci import digest_of
from builder.model.reference import Reference

REPOSITORY = Path(__file__).parent.parent


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Timed:
    seconds: float
    peaks: Peaks
    stdout: str
    stderr: str
    cut_short: bool


def timed(
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    limit: float | None = None,
    watch_memory: bool = False,
) -> Timed:
    # Or this command would pay for the writes of the one before.
    os.sync()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )

        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)

        alarm = threading.Timer(limit or threading.TIMEOUT_MAX, stop)
        alarm.start()
        try:
            with watching(process.pid) if watch_memory else nullcontext(Peaks()) as peaks:
                status = process.wait()
                seconds = time.monotonic() - started
        finally:
            alarm.cancel()
            stop()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        cut_short = bool(status and limit and seconds >= limit)
        done = Timed(seconds, peaks, stdout.read(), stderr.read(), cut_short)
    if status and not cut_short:
        output = done.stdout[-3000:] + done.stderr[-3000:]
        raise BenchmarkError(f"{shlex.join(map(str, command))} failed:\n{output}")
    return done


@dataclass(frozen=True)
class Pushed:
    """The digest and size of each blob, as the registry reports them."""

    digest: str
    config: tuple[str, int]
    layers: list[tuple[str, int]]

    @classmethod
    def read(cls, repository: str) -> "Pushed":
        document = Repository(Reference.parse(repository)).read_manifest("latest") or b""
        manifest = json.loads(document)
        config, *layers = [
            (blob["digest"], blob["size"]) for blob in (manifest["config"], *manifest["layers"])
        ]
        return cls(digest_of(document), config, layers)

    @property
    def size(self) -> int:
        return sum(size for _, size in self.layers)

    def new_since(self, old: "Pushed") -> int:
        return sum(size for _, size in {self.config, *self.layers} - {old.config, *old.layers})

    def pulled_over(self, old: "Pushed") -> int:
        """Docker pulls every layer from the first changed one up."""
        same = [mine == theirs for mine, theirs in zip(self.layers, old.layers, strict=False)]
        return sum(size for _, size in self.layers[[*same, False].index(False) :])
