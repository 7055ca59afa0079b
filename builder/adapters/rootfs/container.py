"""A container that is a folder on this machine, with a launcher for each command."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from threading import Lock
from typing import IO, Any, cast

from builder.adapters.archive import CHUNK, Entry, Inline, folder, symlink, tar_stream
from builder.adapters.process import Finished, redact
from builder.adapters.rootfs.ids import id_mappers
from builder.errors import SurroundingsError
from builder.model.layout import SYSTEM_PATH
from builder.progress import log

# The launcher gets none of this process's variables, so it is told where the code is.
_LAUNCHER = "import sys; sys.path[:] = {}; from builder.adapters.rootfs.launcher import main; main()"
_MISSES_PROC = re.compile(r"^(?=.*(?<![\w./])/proc\b).*(?:mount|No such file).*", re.MULTILINE)
_LOCAL_HOSTS = b"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"


class Route(StrEnum):
    NAMESPACES = "namespaces"
    CHROOT = "chroot"


class Launchers:
    """Starts launchers, and ends them all at once."""

    def __init__(self) -> None:
        self._mappers = id_mappers()
        self._lifeline, self._held = os.pipe()
        self._lock = Lock()
        self._started: list[subprocess.Popen[bytes]] | None = []

    def start(self, request: Mapping[str, object], *words: str, **streams: Any) -> "subprocess.Popen[bytes]":
        paths = [str(Path(__file__).parents[3]), *filter(None, sys.path)]
        told = json.dumps({**request, "lifeline": self._lifeline, "mappers": self._mappers})
        command = [sys.executable, "-IS", "-Xutf8", "-c", _LAUNCHER.format(ascii(paths)), told, *words]
        with self._lock:
            if self._started is None:
                raise CancelledError
            # In a session of its own, it has no terminal, and outlives a signal to this process's group.
            process = subprocess.Popen(
                command, env={}, cwd="/", pass_fds=[self._lifeline], start_new_session=True, **streams
            )
            self._started.append(process)
        return process

    def close(self) -> None:
        with self._lock:
            started, self._started = self._started, None
        if started is not None:
            os.close(self._held)
            os.close(self._lifeline)
            for process in started:
                process.wait()


class LocalContainer:
    def __init__(self, launchers: Launchers, route: Route, root: Path, *, network: bool) -> None:
        self._launchers, self._route, self._root, self._network = launchers, route, root, network

    def fill(self, layers: Sequence[Path], more: Iterable[Entry] = ()) -> None:
        """Unpack the layers, and add the files that an engine puts into every container."""
        self._root.mkdir()
        # A pod's volume may hand its group and its access lists down to every new file.
        with suppress(OSError):
            os.removexattr(self._root, "system.posix_acl_default")
        os.chown(self._root, -1, os.getegid() if os.geteuid() else 0)
        self._root.chmod(0o755)
        names = {"hosts": _LOCAL_HOSTS, "resolv.conf": b"", "hostname": b"imagebuild\n"}
        for name in ("hosts", "resolv.conf") if self._network else ():
            with suppress(FileNotFoundError):
                names[name] = Path("/etc", name).read_bytes()
        entries = [Entry(f"etc/{name}", Inline(text)) for name, text in names.items()]
        entries += [symlink("etc/mtab", "/proc/mounts"), Entry(".dockerenv")]
        # The file replaces whatever the layers have at that path, and the folder then replaces the file.
        entries += [each for name in ("dev", "proc", "sys") for each in (Entry(name), folder(name))]
        self._write("/", tar_stream([*entries, *more]), layers, devices=self._route is Route.CHROOT)

    def upload(self, folder: str, archive: bytes | Iterable[bytes]) -> None:
        self._write(folder, [archive] if isinstance(archive, bytes) else archive, (), devices=False)

    def stream(
        self, command: Sequence[str], *, env: Mapping[str, str] | None = None, workdir: str = "/"
    ) -> "LocalOutput":
        request = {"action": "run", "root": str(self._root), "route": self._route, "network": self._network}
        request |= {"env": {"PATH": SYSTEM_PATH, **(env or {})}, "workdir": workdir}
        return LocalOutput(self._launchers, request, command, self._root.parent)

    def run(self, command: Sequence[str], **options: Any) -> Finished:
        output = self.stream(command, **options)
        done = output.finish(b"".join(output).decode(errors="replace"))
        if self._route is Route.CHROOT and not done.code and (found := _MISSES_PROC.search(done.stdout)):
            message = "a step went on without /proc, so its layer may differ from an engine's. It printed: %s"
            log.warning(message, redact(found[0][:200]))
        return done

    def _write(self, to: str, archive: Iterable[bytes], layers: Sequence[Path], *, devices: bool) -> None:
        request = {"action": "fill", "root": str(self._root), "folder": to, "devices": devices}
        process = self._launchers.start(
            request | {"layers": list(map(str, layers))}, stdin=subprocess.PIPE, stderr=subprocess.PIPE
        )
        with suppress(BrokenPipeError), cast("IO[bytes]", process.stdin) as pipe:
            pipe.writelines(archive)
        with cast("IO[bytes]", process.stderr) as errors:
            done = Finished(0, "", errors.read().decode(errors="replace"))
        if process.wait():
            remedy = "Check that the cache's disk has free space, or build with --engine docker."
            raise SurroundingsError(f"cannot write a step's files: {done.tail(1)}", remedy)


class LocalOutput:
    """A running command: iterate over its stdout, then `finish`."""

    def __init__(
        self, launchers: Launchers, request: Mapping[str, object], command: Sequence[str], scratch: Path
    ) -> None:
        self._stderr = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._process = launchers.start(
            request, *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self._stderr
        )

    def __iter__(self) -> Iterator[bytes]:
        with cast("IO[bytes]", self._process.stdout) as pipe:
            while chunk := os.read(pipe.fileno(), CHUNK):
                yield chunk

    def finish(self, stdout: str = "") -> Finished:
        code = self._process.wait()
        with self._stderr:
            self._stderr.seek(0)
            return Finished(code, stdout, self._stderr.read().decode(errors="replace"))


@contextmanager
def launching() -> Iterator[Launchers]:
    launchers = Launchers()
    try:
        yield launchers
    finally:
        launchers.close()


def remove_tree(path: Path) -> None:
    """Remove a folder, also if a step has given parts of it to this user's subordinate ids."""
    shutil.rmtree(path, ignore_errors=True)
    if os.geteuid() and path.exists():
        with suppress(SurroundingsError), launching() as launchers:
            launchers.start({"action": "remove", "root": str(path)}, stderr=subprocess.DEVNULL).wait()
