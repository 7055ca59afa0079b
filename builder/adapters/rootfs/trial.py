"""Which routes work on this machine. No setting tells, so each is tried with a tiny program."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from builder.adapters.archive import Entry, folder
from builder.adapters.exit_program import exit_program
from builder.adapters.rootfs.container import LocalContainer, Route, launching, remove_tree
from builder.errors import SurroundingsError
from builder.model.layout import GID, UID
from builder.model.platform import Platform

LIMITS_OF_CHROOT = (
    "steps get no network and none of this machine's files, but they share its processes, host name and "
    "abstract sockets, and they have no /proc, /dev/stdin or loopback"
)
_REMEDIES = {
    Route.NAMESPACES: "Allow user namespaces, or be root with CAP_SYS_ADMIN. On Ubuntu, that is the sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0.",
    Route.CHROOT: "Be root with a container's default capabilities, which include SYS_CHROOT and MKNOD, on "
    "Linux 5.5 or newer.",
}
_OTHER_DISK = "Put IMAGEBUILD_CACHE_DIR on a Linux file system that allows programs."


def try_route(route: Route, platform: Platform, scratch: Path) -> None:
    """Raise an error that says why the route cannot run this platform's programs in this folder."""
    if sys.platform != "linux":
        raise SurroundingsError("this machine does not run Linux", "Use a container engine.")
    if route is Route.CHROOT and os.geteuid():
        raise SurroundingsError("only root may use chroot", _REMEDIES[route])
    with launching() as launchers, _temporary(scratch) as root:
        container = LocalContainer(launchers, route, root, network=False)
        try:
            container.fill([], [exit_program(platform), Entry("EXIT"), folder("home", 0o755, UID, GID)])
        except SurroundingsError as error:
            raise SurroundingsError(error.cause.partition(": ")[2], _REMEDIES[route]) from None
        if not (root / "exit").stat().st_size or (root / "home").stat().st_uid == root.stat().st_uid:
            raise SurroundingsError("the cache's disk keeps no owners, or no case in names", _OTHER_DISK)
        if (done := container.run(["/exit"])).code:
            if "Exec format error" in done.stderr:
                remedy = "Use a machine of that architecture, or install Debian's qemu-user-static."
                raise SurroundingsError(f"this machine cannot emulate {platform}", remedy)
            remedy = _OTHER_DISK if done.stderr.startswith("/exit") else _REMEDIES[route]
            raise SurroundingsError(done.tail(1) or f"a program exited with {done.code}", remedy)


@contextmanager
def _temporary(scratch: Path) -> Iterator[Path]:
    root = scratch.resolve() / f"trial-{secrets.token_hex(6)}"
    try:
        yield root
    finally:
        remove_tree(root)
