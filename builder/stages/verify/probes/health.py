"""Wait until a node's servers answer, or until the node has died."""

from __future__ import annotations

import os
import socket
import sys
import time
import urllib.request
from glob import glob
from pathlib import Path
from typing import Sequence

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def holds(path: str, text: bytes) -> bool:
    try:
        return text in Path(path).read_bytes()
    except OSError:
        return False


def answers(urls: Sequence[str], ports: Sequence[int]) -> bool:
    try:
        for url in urls:
            direct.open(url, timeout=5).close()
        for port in ports:
            socket.create_connection((socket.gethostname(), port), timeout=5).close()
    except OSError:
        return False
    return True


def main(
    start_log: str = "", exit_file: str = "", urls: Sequence[str] = (), ports: Sequence[int] = ()
) -> None:
    while not os.path.exists(exit_file):
        if not start_log or holds(start_log, b"Ray runtime started"):
            if start_log and not any(holds(path, b"/raylet/raylet\0") for path in glob("/proc/*/cmdline")):
                # When its agent dies, the raylet exits gracefully, and `ray start --block` never notices.
                Path(exit_file).write_text("the raylet has ended\n")
                sys.exit("the raylet has ended")
            if answers(urls, ports):
                return
        time.sleep(0.1)
    sys.exit(Path(start_log).read_text(encoding="utf-8", errors="replace"))
