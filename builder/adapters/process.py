"""Every subprocess starts here, so logging, time limits and errors are uniform."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.errors import SurroundingsError
from builder.progress import log


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    def tail(self, lines: int = 12) -> str:
        """The end of the output, fit for an error message."""
        return redact("\n".join(f"{self.stdout}\n{self.stderr}".strip().splitlines()[-lines:]))


def redact(text: str) -> str:
    """Hide the credentials of every URL in the text."""
    return re.sub(r"(?<=://)[^/\s]+@", "***@", text)


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float = 900,
) -> Finished:
    """Run a command and wait. A non-zero exit code does not raise. `env` replaces the environment."""
    words = [str(word) for word in command]
    log.debug("$ %s", redact(shlex.join(words)))
    try:
        done = subprocess.run(
            words,
            env=env,
            cwd=cwd,
            input=stdin,
            timeout=timeout,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        cause = f"{Path(words[0]).name} did not finish in {timeout:.0f} s"
        raise SurroundingsError(cause, "Check the network, then try again with -v.") from None
    except OSError as error:
        cause = f"cannot run {words[0]}: {error.strerror}"
        raise SurroundingsError(cause, "Run imagebuild doctor to see what is missing.") from None
    return Finished(done.returncode, done.stdout, done.stderr)
