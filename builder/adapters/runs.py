"""Which run of imagebuild made a container or a network, and whether that run is over.

Several hosts and containers may share one engine. A process id means something only where it was
given out, so a mark names that place too.
"""

import hashlib
import os
import re
import socket
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

# No run has a use for a container that stopped, or for an empty network, when it is this old.
_STALE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Marked:
    """A container or a network."""

    id: str
    mark: str
    is_running: bool = False


def new_mark() -> str:
    return f"{_place()}:{os.getpid()}:{time.time():.0f}"


def abandoned(things: Iterable[Marked]) -> set[str]:
    """The ids of the things whose run is certainly over."""
    runs: dict[tuple[str, int], list[tuple[Marked, int]]] = {}
    for thing in things:
        if found := re.fullmatch(r"(\w+):(\d{1,9}):(\d+)", thing.mark):
            runs.setdefault((found[1], int(found[2])), []).append((thing, int(found[3])))
    over: set[str] = set()
    for (place, pid), own in runs.items():
        is_stale = all(not thing.is_running and time.time() - made > _STALE_SECONDS for thing, made in own)
        if _has_ended(pid) if place == _place() else is_stale:
            over.update(thing.id for thing, _ in own)
    return over


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@cache
def _place() -> str:
    """Equal for two processes only if each can see the other: one boot, PID namespace and user."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    is_linux = boot.exists() and namespace.exists()
    machine = (boot.read_text(), namespace.stat().st_ino) if is_linux else uuid.getnode()
    return hashlib.sha256(repr((socket.gethostname(), machine, os.getuid())).encode()).hexdigest()[:16]
