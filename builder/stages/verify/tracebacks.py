"""Python tracebacks, read from a log."""

import re
from dataclasses import dataclass

# Colours, and the `(raylet)` or `(task pid=1)` with which Ray marks a line that it passes on.
_DECORATION = re.compile(
    r"^(?:\x1b\[[0-9;]*m)*\((?:raylet|[^()\n]*pid=)[^()\n]*\)(?:\x1b\[0m)? |\x1b\[[0-9;]*m", re.M
)
_FRAME = re.compile(r'\s+File "(.+)", line \d+')
_EXCEPTION = re.compile(r"(?:\w+\.)*(\w+)(?:\(\w+\))?(?:: (.*)|:)?")
_CAUSED = "The above exception was the direct cause"
_UNREACHABLE = re.compile(r"Connect|Timeout|Proxy|Rpc|HTTPError|URLError|gaierror|Cancelled|Retry|SystemExit")


@dataclass(frozen=True)
class Traceback:
    files: tuple[str, ...]
    """The file of each frame, outermost first."""
    exception: str
    message: str

    @property
    def is_consequence(self) -> bool:
        """Whether it says only that some other process did not answer."""
        return bool(_UNREACHABLE.search(self.exception))

    def __str__(self) -> str:
        message = (
            self.message if len(self.message) <= 240 else f"{self.message[:120]} … {self.message[-120:]}"
        )
        return f"{self.exception}: {message}" if message else self.exception


def plain(text: str) -> str:
    return _DECORATION.sub("", text)


def tracebacks(text: str) -> list[Traceback]:
    """The tracebacks in a log, in order. Only the first of a `raise … from` chain is kept."""
    found, files, wrapper = [], [], False
    for line in plain(text).splitlines():
        if frame := _FRAME.match(line):
            files.append(frame[1])
        elif line.startswith(_CAUSED):
            wrapper = True
        elif files and line[:1].strip():
            if (raised := _EXCEPTION.fullmatch(line)) and not wrapper:
                found.append(Traceback(tuple(files), raised[1], (raised[2] or "").strip()))
            files, wrapper = [], False
    return found
