"""One container of the image, and how probes run in it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from builder.adapters import archive
from builder.adapters.engine import Container
from builder.adapters.process import Finished
from builder.progress import log
from builder.stages.verify.deadline import Deadline

PROBES = "/imagebuild-probes"
_ANSWER = "imagebuild-answer: "


@dataclass(frozen=True)
class Entry:
    """How to reach an image's Ray: the shell that has it on PATH, and the Python that has it installed."""

    shell: tuple[str, ...] = ("bash", "-c")
    python: str = "python"


@dataclass(eq=False)
class Crash(Exception):
    """Something failed in a pod, and the diagnosis has yet to find out why."""

    what: str
    pod: "Pod"
    output: str
    suspect: str | None = None
    """The file that defines an object on which the probe failed."""
    hung_after: float | None = None


@dataclass(eq=False)
class Pod:
    name: str
    container: Container
    address: str
    entry: Entry
    deadline: Deadline

    def install_probes(self) -> None:
        self.container.upload("/", _probe_archive())

    def run(self, *command: str, **options: Any) -> Finished:
        """Run a program in the environment that Ray starts in. Options: `env`, `user` and `workdir`."""
        return self.container.run(self.in_shell(command), **options)

    def in_shell(self, command: Sequence[str]) -> list[str]:
        return [*self.entry.shell, 'exec "$@"', "-", *command]

    def probe_command(self, name: str, seconds: float, python: str | None, /, **given: Any) -> list[str]:
        return [python or self.entry.python, f"{PROBES}/run.py", name, str(seconds), json.dumps(given)]

    def probe(
        self, name: str, failing: str, /, *, python: str | None = None, user: str = "", **given: Any
    ) -> Any:
        """What `main(**given)` of a probe returns. If it raises or hangs, the check fails with `failing`."""
        log.debug("probe %s in the %s container", name, self.name)
        done = self.run(*self.probe_command(name, self.deadline.left, python, **given), user=user)
        _, answered, rest = done.stdout.rpartition(_ANSWER)
        if not answered:
            output, hung, _ = done.stderr.partition("Timeout (")  # faulthandler's words
            raise Crash(failing, self, output, hung_after=self.deadline.seconds if hung else None)
        answer = json.loads(rest.partition("\n")[0])
        if "traceback" in answer:
            raise Crash(failing, self, answer["traceback"], answer["suspect"])
        return answer["value"]


@cache
def _probe_archive() -> bytes:
    scripts = [each for each in files("builder.stages.verify.probes").iterdir() if each.name.endswith(".py")]
    entries = (
        archive.Entry(f"{PROBES[1:]}/{each.name}", archive.Inline(each.read_bytes())) for each in scripts
    )
    return b"".join(archive.tar_stream(archive.arranged(entries)))
