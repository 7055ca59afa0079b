"""Every expected failure has a cause, a remedy, an exit code and, where one exists, a place."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar


def shown(path: Path) -> str:
    """A path as the user would type it."""
    absolute = Path(os.path.abspath(path))
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


@dataclass(frozen=True)
class Origin:
    """Where the user wrote something."""

    file: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{shown(self.file)}:{self.line}" if self.line else shown(self.file)


class ImagebuildError(Exception):
    exit_code: ClassVar[int]

    def __init__(self, cause: str, remedy: str, origin: Origin | None = None) -> None:
        super().__init__(f"{origin}: {cause}" if origin else cause)
        self.cause = cause
        self.remedy = remedy
        self.origin = origin


class RefusedError(ImagebuildError):
    """The input is valid, but the result is negative: a stale lock, a conflict or a wrong hash."""

    exit_code = 1


class InputError(ImagebuildError):
    """Bad input or usage."""

    exit_code = 2


class SurroundingsError(ImagebuildError):
    """The engine, the network or the disk failed."""

    exit_code = 3


def nearest(word: str, known: Iterable[str]) -> str:
    """Suggest the closest known name, or list them all."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
