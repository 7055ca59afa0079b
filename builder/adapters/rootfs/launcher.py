"""The process that does one thing in a root folder: fill it, run a command in it, or remove it.

It holds one end of a pipe, the lifeline. When imagebuild closes the other end, or is killed, the launcher
ends all that it started. Its mounts are in a namespace of its own, and go with it.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Thread
from typing import Any, NoReturn

from builder.adapters.rootfs import chroot, linux, namespaces, seccomp

FAILED = 125
"""The launcher's own failure, as `docker run` reports it."""
_CANNOT_START, _KILLED = 127, 128


def main() -> None:
    request = json.loads(sys.argv[1])
    lifeline, mappers, action = request.pop("lifeline"), request.pop("mappers"), request.pop("action")
    os.set_inheritable(lifeline, False)
    os.umask(0o022)
    try:
        if mappers:
            namespaces.become_root(mappers)
        if action == "run":
            _run(lifeline, sys.argv[2:], **request)
        _when_closed(lifeline, lambda: os._exit(FAILED))
        if action == "remove":
            _remove(**request)
        else:
            _fill(**request)
    except OSError as error:
        _fail(error, FAILED)


def _when_closed(lifeline: int, action: Callable[[], object]) -> None:
    def watch() -> None:
        os.read(lifeline, 1)
        action()

    Thread(target=watch, daemon=True).start()


def _fail(error: OSError, code: int) -> NoReturn:
    print(f"{error.filename}: {error.strerror}" if error.filename else error, file=sys.stderr, flush=True)
    os._exit(code)


def _remove(root: str) -> None:
    import shutil

    shutil.rmtree(root, ignore_errors=True)


def _fill(root: str, layers: list[str], folder: str, devices: bool) -> None:
    """Unpack the layers and then, into `folder`, the tar file on stdin."""
    import tarfile
    from pathlib import Path

    from builder.adapters.archive import decompressed
    from builder.adapters.rootfs.unpacking import unpack

    with ExitStack() as files:
        streams = [files.enter_context(decompressed(Path(layer))) for layer in layers]
        os.chroot(root)
        os.chdir("/")
        for stream in (*streams, sys.stdin.buffer):
            with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, encoding="utf-8") as tar:
                is_layer = stream is not sys.stdin.buffer
                unpack(tar, "/" if is_layer else folder, is_layer=is_layer)
        sys.stdin.buffer.read()
    if devices:
        chroot.make_devices()


def _run(lifeline: int, command: list[str], root: str, route: str, network: bool, **start: Any) -> NoReturn:
    # The command gets these signals too, and the launcher must outlive it to clean up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.setgid(0)
    os.setgroups([0])
    if route == "chroot":
        _run_in_chroot(lifeline, command, root, network, start)
    namespaces.unshare(network=network)
    if first := os.fork():
        os._exit(_wait_for(first))
    namespaces.enter(root, network=network)
    # This process runs the host's Python, which a step must not reach through /proc/1.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    if not (child := os.fork()):
        seccomp.install(internet=True, trap_readlink=False)
        _start(command, **start)
    _when_closed(lifeline, lambda: os._exit(_KILLED + signal.SIGKILL))
    os._exit(_wait_for(child))


def _run_in_chroot(lifeline: int, command: list[str], root: str, network: bool, start: Any) -> NoReturn:
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        os.chroot(root)
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        socket.send_fds(theirs, [b"."], [seccomp.install(internet=network, trap_readlink=True)])
        _start(command, **start)
    theirs.close()
    for listener in socket.recv_fds(ours, 1, 1)[1]:
        Thread(target=chroot.answer_readlinks, args=(listener, root), daemon=True).start()
    _when_closed(lifeline, lambda: os.kill(child, signal.SIGKILL))
    code = _wait_for(child)
    chroot.kill_descendants()
    os._exit(code)


def _start(command: list[str], env: dict[str, str], workdir: str) -> NoReturn:
    linux.drop_capabilities()
    # A session of its own keeps `kill 0` from reaching the launcher.
    os.setsid()
    for number in signal.valid_signals():
        with suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir("/")
        os.chdir(workdir)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        # `os.execvpe` would import a module, and the host's files are out of reach by now.
        for folder in [""] if "/" in command[0] else env["PATH"].split(":"):
            with suppress(FileNotFoundError):
                os.execve(os.path.join(folder, command[0]), command, env)
        raise FileNotFoundError(f"{command[0]}: not found")
    except OSError as error:
        _fail(error, _CANNOT_START)


def _wait_for(child: int) -> int:
    """The child's exit code, as a shell reports it. Orphans are collected meanwhile."""
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else _KILLED - code
