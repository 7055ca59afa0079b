"""A container in which one step runs."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from builder.adapters.archive import Entry, Inline, folder, parents, read_tar, tar_stream
from builder.adapters.process import Finished
from builder.errors import SurroundingsError
from builder.model.layout import SYSTEM_PATH
from builder.model.plan import WORK

if TYPE_CHECKING:
    from builder.adapters.engine import Container
    from builder.adapters.rootfs.container import LocalContainer

# What Docker or Podman puts into every container.
_ENGINE_FILES = ["etc/hostname", "etc/hosts", "etc/resolv.conf", "etc/mtab", ".dockerenv"]
_ENGINE_FILES += ["run/.containerenv", "run/secrets", "run/podman-init", "dev", "proc", "sys", WORK[1:]]
_MOUNT_POINTS = [folder("dev"), folder("proc", 0o555), folder("sys", 0o555)]

# Maps each path to its type, mode and owner, plus size and times for anything but a folder.
Listing = dict[str, str]


class BuildContainer:
    def __init__(self, container: "Container | LocalContainer", scratch: Path) -> None:
        self._container, self._scratch = container, scratch

    def put(self, entries: Iterable[Entry]) -> None:
        """Upload the entries to the work folder, in the order given."""
        self._container.upload(WORK, tar_stream(entries))

    def run(self, command: Sequence[str], workdir: str = "/") -> Finished:
        # Engines differ in the umask and the variables that a command starts with.
        start = ["/usr/bin/env", "-i", f"PATH={SYSTEM_PATH}", "sh", "-c", 'umask 022 && exec "$@" 2>&1', "sh"]
        return self._container.run([*start, *command], workdir=workdir)

    def take(self, *paths: str) -> list[Entry]:
        """Download files and folders, recursively. The arguments are passed to tar."""
        spool = self._scratch / f"taken-{secrets.token_hex(8)}.tar"
        with spool.open("wb") as file:
            file.writelines(
                self._read("tar", "-C/", "-c", "--numeric-owner", "--blocking-factor=128", *paths)
            )
        return read_tar(spool, "a step")

    def listing(self) -> Listing:
        skipped = [word for path in _ENGINE_FILES for word in ("-path", f"/{path}", "-prune", "-o")]
        folders = ["-type", "d", "-printf", r"%P\0d %m %U %G\0"]
        others = ["-printf", r"%P\0%y %m %U %G %s %T@ %C@\0"]
        output = self._read("find", "/", "-mindepth", "1", *skipped, *folders, "-o", *others)
        words = os.fsdecode(b"".join(output)).split("\0")
        return dict(zip(words[::2], words[1::2], strict=False))

    def changes(self, before: Listing) -> list[Entry]:
        """The changes since `before`, as layer entries. The engines' own diffs disagree with each other."""
        after = self.listing()
        changed = {path for path, state in after.items() if before.get(path) != state}
        # A deleted tree needs a whiteout only at its root.
        deleted = [p for p in before.keys() - after.keys() if after.get(p.rpartition("/")[0], "d")[0] == "d"]
        deleted = [path for path in deleted if all(parent in after for parent in parents(path))]
        changed |= {parent for path in (*changed, *deleted) for parent in parents(path)}
        names = Inline(os.fsencode("".join(f"{path}\0" for path in sorted(changed))))
        self.put([Entry(".changed", names)])
        entries = self.take("--no-recursion", "--null", f"--files-from={WORK}/.changed")
        for path in deleted:
            parent, slash, name = path.rpartition("/")
            entries.append(Entry(f"{parent}{slash}.wh.{name}"))
        return entries if before else entries + _MOUNT_POINTS

    def _read(self, *command: str) -> Iterator[bytes]:
        output = self._container.stream(command, env={"PATH": SYSTEM_PATH, "LC_ALL": "C"})
        yield from output
        if (done := output.finish()).code:
            cause = f"cannot read a step's files:\n{done.tail()}"
            raise SurroundingsError(cause, "Check that there is free disk space.")
