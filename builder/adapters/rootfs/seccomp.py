"""A filter for the system calls that would reach past a step's folder and namespaces."""

import ctypes
import errno
import os
import socket
import struct

from builder.adapters.rootfs.linux import CALLS, call

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _ASK_SUPERVISOR, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_IO_URING_SETUP, _X32 = 425, 0x40000000


def install(*, internet: bool, trap_readlink: bool) -> int:
    """Filter this process and its children. With `trap_readlink`, return the descriptor that gets those."""
    calls = CALLS[os.uname().machine]
    # The kernel's keyrings hold this user's credentials, and io_uring opens sockets without `socket`.
    verdicts = dict.fromkeys((*calls.keyrings, _IO_URING_SETUP), _FAIL | errno.ENOSYS)
    if trap_readlink:
        verdicts |= dict.fromkeys(filter(None, (calls.readlink, calls.readlinkat)), _ASK_SUPERVISOR)
    on_internet = _ALLOW if internet else _FAIL | errno.ENETUNREACH
    families = {socket.AF_UNIX: _ALLOW, socket.AF_INET: on_internet, socket.AF_INET6: on_internet}
    families |= {socket.AF_NETLINK: _ALLOW} if internet else {}

    # The 32-bit calls have other numbers, and would pass unseen.
    program = [
        (_LOAD, 0, 0, _ARCH),
        (_IF_EQUAL, 1, 0, calls.audit_arch),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, verdict in verdicts.items():
        program += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, verdict)]
    program += [(_IF_EQUAL, 1, 0, calls.socket), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    for family, verdict in families.items():
        program += [(_IF_EQUAL, 0, 1, family), (_RETURN, 0, 0, verdict)]
    # Programs expect this of a kernel that lacks a family. On any other error, groupadd gives up.
    program.append((_RETURN, 0, 0, _FAIL | errno.EAFNOSUPPORT))

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    return call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER * trap_readlink, described)
