import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.servers import Reply, Server, wait_until

# A command whose workers are in each kind of wait: a retry's pause, a silent server and a solver.
STUCK = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
from builder import pipeline
from builder.adapters import http, process
from builder.cli import signals
from builder.cli.app import main

def solve(project):
    with project.cache.scratch():
        process.run(["sh", "-c", "sleep 600; true"])

def stuck(project):
    silent = socket.create_server(("127.0.0.1", 0))
    with project.cache.scratch(), ThreadPoolExecutor(3) as pool:
        pool.submit(socket.create_connection(silent.getsockname()).recv, 1)
        pool.submit(solve, project)
        pool.submit(http.request, "GET", address).result()

address = sys.argv.pop()
pipeline.list_images = stuck
signals._PATIENCE_SECONDS = 600
main()
"""


@contextmanager
def stuck_command(cache, ignored=None):
    def set_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN if number == ignored else signal.SIG_DFL)

    with Server(lambda _: Reply(503, headers={"Retry-After": "60"})) as server:
        command = subprocess.Popen(
            [sys.executable, "-c", STUCK, "list", server.url],
            env=os.environ | {"IMAGEBUILD_CACHE_DIR": str(cache)},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=set_signals,
        )
        try:
            process = psutil.Process(command.pid)
            wait_until(lambda: server.requests and len(process.children(recursive=True)) == 2)
            yield command, process.children(recursive=True), server
        finally:
            command.kill()
            command.communicate()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_ends_a_command_whatever_its_workers_wait_for(tmp_path, number):
    with stuck_command(tmp_path) as (command, children, server):
        command.send_signal(number)
        assert (command.communicate(timeout=50)[1], command.returncode) == ("", 130)
        assert len(server.requests) == 1
    assert list((tmp_path / "scratch").iterdir()) == []
    wait_until(lambda: all(map(has_ended, children)))


def test_under_nohup_a_hangup_stays_ignored(tmp_path):
    with stuck_command(tmp_path, ignored=signal.SIGHUP) as (command, _, _):
        with open(f"/proc/{command.pid}/status") as status:
            ignored = next(int(line.split()[1], 16) for line in status if line.startswith("SigIgn"))
        command.terminate()
        assert (command.wait(50), ignored >> (signal.SIGHUP - 1) & 1) == (130, 1)
