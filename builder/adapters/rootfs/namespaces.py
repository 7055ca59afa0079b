"""Entering a folder through new namespaces, laid out as an engine's container is."""

import fcntl
import os
import socket
import struct
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from builder.adapters.rootfs.linux import call

HOSTNAME = "imagebuild"
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"}
DEVICE_LINKS |= {name: f"/proc/self/fd/{fd}" for fd, name in enumerate(("stdin", "stdout", "stderr"))}

_NEW_MOUNTS, _NEW_UTS, _NEW_IPC = 0x20000, 0x4000000, 0x8000000
_NEW_USER, _NEW_PIDS, _NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _INERT, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0xE, 0x20, 0x1000, 0x4000, 0x40000
_DETACH, _SET_INTERFACE_FLAGS, _UP = 2, 0x8914, 1
# Through these, root could change the host's kernel, or read its memory, keys and firmware.
_UNWRITABLE = ("proc/bus", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger")
_HIDDEN = ("proc/acpi", "proc/kcore", "proc/keys", "proc/scsi", "proc/timer_list", "sys/firmware")


def become_root(mappers: Sequence[Sequence[str]]) -> None:
    """Enter a user namespace. The mappers are newuidmap and newgidmap, with their ranges of ids."""
    pid, (waiting, ready) = str(os.getpid()), os.pipe()
    # Only a process outside the namespace may give it more than one id.
    if not (child := os.fork()):
        os.close(ready)
        is_ready = os.read(waiting, 1)
        os._exit((is_ready and any(subprocess.call([name, pid, *ranges]) for name, *ranges in mappers)) or 0)
    call("unshare", _NEW_USER)
    os.write(ready, b".")
    if os.waitpid(child, 0)[1]:
        raise OSError("the subordinate ids could not be mapped")


def unshare(*, network: bool) -> None:
    """The next child is the first process of the new namespaces. When it ends, all in them ends."""
    call("unshare", _NEW_MOUNTS | _NEW_PIDS | _NEW_UTS | _NEW_IPC | (0 if network else _NEW_NETWORK))


def enter(root: str, *, network: bool) -> None:
    """Make the folder the root, and drop every mount of the host."""
    _mount("", "/", "", _RECURSIVE | _PRIVATE)
    _mount(root, root, "", _BIND)
    os.chdir(root)
    _mount("proc", "proc", "proc", _INERT)
    # A user namespace may mount this only with a network of its own, and few steps need it.
    with suppress(PermissionError):
        _mount("sysfs", "sys", "sysfs", _INERT | _READ_ONLY)
    _mount_devices()
    for path in filter(os.path.exists, _UNWRITABLE):
        _mount(path, path, "", _BIND)
        _mount("", path, "", _BIND | _REMOUNT | _READ_ONLY | _INERT)
    for path in filter(os.path.exists, _HIDDEN):
        if os.path.isdir(path):
            _mount("tmpfs", path, "tmpfs", _READ_ONLY)
        else:
            _mount("/dev/null", path, "", _BIND)
    call("pivot_root", ".", ".")
    call("umount2", ".", _DETACH)
    os.chdir("/")
    socket.sethostname(HOSTNAME)
    if not network:
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _mount_devices() -> None:
    _mount("tmpfs", "dev", "tmpfs", 0, "mode=755")
    for name in DEVICES:
        os.mknod(f"dev/{name}")
        _mount(f"/dev/{name}", f"dev/{name}", "", _BIND)
    for name, target in DEVICE_LINKS.items():
        os.symlink(target, f"dev/{name}")
    for name, kind, options in (("shm", "tmpfs", "mode=1777"), ("pts", "devpts", "ptmxmode=666,mode=620")):
        os.mkdir(f"dev/{name}")
        _mount(kind, f"dev/{name}", kind, 0, options)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    try:
        call("mount", source, target, kind, flags, options)
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"mount {target}") from None
