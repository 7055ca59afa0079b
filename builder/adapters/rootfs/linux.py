"""The system calls that Python's `os` lacks."""

import ctypes
import os
import struct
from typing import NamedTuple


class Calls(NamedTuple):
    """One architecture's system call numbers."""

    audit_arch: int
    pivot_root: int
    seccomp: int
    socket: int
    readlinkat: int
    readlink: int | None
    keyrings: tuple[int, int, int]


CALLS = {
    "x86_64": Calls(0xC000003E, 155, 317, 41, 267, 89, (248, 249, 250)),
    "aarch64": Calls(0xC00000B7, 41, 277, 198, 78, None, (217, 218, 219)),
}

PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 4, 36, 38
_PR_CAPBSET_READ, _PR_CAPBSET_DROP = 23, 24
_CAPABILITIES_VERSION = 0x20080522
# Docker's defaults without MKNOD, NET_RAW and SYS_CHROOT, each of which could lead out of the folder here.
_KEPT = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}

libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """Call a function of the C library, or else the system call of that name."""
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    values = [os.fsencode(each) if isinstance(each, str) else each for each in values]
    if name in Calls._fields:
        result = libc.syscall(ctypes.c_long(getattr(CALLS[os.uname().machine], name)), *values)
    else:
        result = getattr(libc, name)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return int(result)


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_capabilities() -> None:
    """Keep only what root needs to own and change files, also in the programs that it starts."""
    for number in set(range(64)) - set(_KEPT.values()):
        if libc.prctl(_PR_CAPBSET_READ, ctypes.c_long(number), 0, 0, 0) == 1:
            prctl(_PR_CAPBSET_DROP, number)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
    call("capget", header, held := ctypes.create_string_buffer(24))
    kept = struct.unpack("6I", held.raw)[1] & sum(1 << number for number in _KEPT.values())
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
