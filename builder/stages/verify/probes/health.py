"""Wait until a node's servers answer, or until `ray start` gives up."""

from __future__ import annotations

import os
import socket
import sys
import time
import urllib.request
from pathlib import Path
from typing import Sequence

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def answers(start_log: str, urls: Sequence[str], ports: Sequence[int]) -> bool:
    try:
        if start_log and b"Ray runtime started" not in Path(start_log).read_bytes():
            return False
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
        if answers(start_log, urls, ports):
            return
        time.sleep(0.2)
    sys.exit(Path(start_log).read_text(encoding="utf-8", errors="replace"))
