"""Entering a folder with chroot alone, which root may do in a pod with no privileges.

Nothing can be mounted there, so a step has no /proc. But the dynamic loader finds `$ORIGIN` by reading the
link /proc/self/exe, and every program from conda depends on that. So the launcher answers for that link.
"""

import fcntl
import os
import signal
import stat
import struct
from contextlib import suppress

from builder.adapters.rootfs.linux import CALLS, libc
from builder.adapters.rootfs.namespaces import DEVICE_LINKS, DEVICES

_OWN_PROGRAM = b"/proc/self/exe\0"
_RECEIVE, _SEND, _CARRY_ON = 0xC0502100, 0xC0182101, 1


def make_devices() -> None:
    """Fill /dev and /proc of the current root."""
    os.umask(0)
    for name, numbers in DEVICES.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR | 0o666, os.makedev(*numbers))
    os.close(os.open("/dev/null", os.O_WRONLY))  # This fails on a disk that is mounted nodev.
    # These lead nowhere, so that a step that needs one fails, and does not write to a plain file.
    for name, target in DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")
    os.mkdir("/dev/shm", 0o1777)
    os.mkdir("/proc/self", 0o555)
    os.symlink("unknown", "/proc/self/exe")
    # Java's install script asks `mountpoint` for /proc, though Java too needs only that link.
    with open(os.open("/proc/self/mountinfo", os.O_WRONLY | os.O_CREAT, 0o444), "w") as mounts:
        mounts.write("2 1 0:1 / /proc rw - proc proc rw\n")


def answer_readlinks(listener: int, root: str) -> None:
    """Give each process that reads /proc/self/exe its own path, and let the kernel read any other link."""
    readlinkat = CALLS[os.uname().machine].readlinkat
    while True:
        # A process may die at any point of this.
        with suppress(OSError):
            request = fcntl.ioctl(listener, _RECEIVE, bytes(80))
            ticket, pid, number, *arguments = struct.unpack("QI4xi12x6Q", request)
            length = 0
            with suppress(OSError, OverflowError):
                length = _write_own_program(pid, root, *arguments[number == readlinkat :][:3])
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, length, 0, 0 if length else _CARRY_ON))


def _write_own_program(pid: int, root: str, path: int, buffer: int, size: int) -> int:
    # Without CAP_SYS_PTRACE, even root may look into a process only as its owner. This binds one thread.
    owner = os.stat(f"/proc/{pid}")
    libc.setfsgid(owner.st_gid)
    libc.setfsuid(owner.st_uid)
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        if os.pread(memory.fileno(), len(_OWN_PROGRAM), path) != _OWN_PROGRAM:
            return 0
        program = os.fsencode(os.readlink(f"/proc/{pid}/exe").removeprefix(root))
        return os.pwrite(memory.fileno(), program[:size], buffer)


def kill_descendants() -> None:
    """Kill this process's children until it has none. As a subreaper, it inherits the children of each."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
                    if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
