"""Python tracebacks, read from a log."""

import re
from dataclasses import dataclass

from builder.stages.verify.pod import PROBES

# Colours, and the `(raylet)` or `(task pid=1)` with which Ray marks a line that it passes on.
_DECORATION = re.compile(
    r"^(?:\x1b\[[0-9;]*m)*\((?:raylet|[^()\n]*pid=)[^()\n]*\)(?:\x1b\[0m)? |\x1b\[[0-9;]*m", re.M
)
_FRAME = re.compile(r'\s+File "(.+)", line \d+(, in <module>)?')
_EXCEPTION = re.compile(r"(?:\w+\.)*(\w+)(?:\(\w+\))?(?:: (.*)|:)?")
_CAUSED = "The above exception was the direct cause"
_UNREACHABLE = re.compile(r"Connect|Timeout|Proxy|Rpc|HTTPError|URLError|gaierror|Cancelled|Retry|SystemExit")
_REFUSED = re.compile(r"connect|proxy|timed? ?out|unavailable|status|\b[45]\d\d\b", re.I)


@dataclass(frozen=True)
class Traceback:
    files: tuple[str, ...]
    """The file of each frame, outermost first."""
    exception: str
    message: str
    importing: int = -1
    """The index of the innermost frame that is a module being imported, if there is one."""

    @property
    def last_of_ray(self) -> int:
        """The index of the innermost frame in Ray's code, or -1."""
        return max((index for index, file in enumerate(self.files) if "-packages/ray/" in file), default=-1)

    @property
    def is_raised_by_ray(self) -> bool:
        return self.last_of_ray == len(self.files) - 1

    @property
    def is_wrong_answer(self) -> bool:
        """Whether a probe raised it, because it got another answer than the right one."""
        return self.exception == "AssertionError" and self.files[-1].startswith(f"{PROBES}/")

    @property
    def is_failed_deployment(self) -> bool:
        """Whether it is Serve's report that a replica did not start, which may not say why."""
        return self.exception == "RuntimeError" and self.message.startswith("Deploying application")

    @property
    def is_consequence(self) -> bool:
        """Whether it says only that some other process did not answer."""
        return bool(_UNREACHABLE.search(self.exception))

    @property
    def may_be_network(self) -> bool:
        """Whether a request that went to the wrong place could have caused it."""
        return self.is_consequence or bool(_REFUSED.search(str(self)))

    def __str__(self) -> str:
        message = (
            self.message if len(self.message) <= 240 else f"{self.message[:120]} … {self.message[-120:]}"
        )
        return f"{self.exception}: {message}" if message else self.exception


def plain(text: str) -> str:
    return _DECORATION.sub("", text)


def tracebacks(text: str) -> list[Traceback]:
    """The tracebacks in a log, in order. Only the first of a `raise … from` chain is kept."""
    found: list[Traceback] = []
    files: list[str] = []
    wrapper, importing = False, -1
    for line in plain(text).splitlines():
        if frame := _FRAME.match(line):
            importing = len(files) if frame[2] else importing
            files.append(frame[1])
        elif line.startswith(_CAUSED):
            # Ray Data raises the real error from a marker that has no frames.
            wrapper = bool(found)
        elif files and line[:1].strip():
            if (raised := _EXCEPTION.fullmatch(line)) and not wrapper:
                found.append(Traceback(tuple(files), raised[1], (raised[2] or "").strip(), importing))
            files, wrapper, importing = [], False, -1
    return found
