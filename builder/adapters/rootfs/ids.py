"""An ordinary user's subordinate ids. Debian's files have several owners, so one id is not enough."""

import os
import pwd
import shutil
from contextlib import suppress
from pathlib import Path

from builder.errors import SurroundingsError

_IDS = 65535


def id_mappers() -> list[list[str]]:
    """The programs that make this user root in a user namespace, with their ranges. Root needs none."""
    if not (uid := os.geteuid()):
        return []
    names = [str(uid)]
    with suppress(KeyError):
        names.append(pwd.getpwuid(uid).pw_name)
    mappers = []
    for kind, own in (("uid", uid), ("gid", os.getegid())):
        if not (program := shutil.which(f"new{kind}map")):
            raise SurroundingsError(f"new{kind}map is not installed", "Install the package uidmap.")
        if (first := first_of_range(Path(f"/etc/sub{kind}"), names)) is None:
            ids = "--add-subuids 200000-265535 --add-subgids 200000-265535"
            remedy = f"Have root give it a range that no other user has, as in: usermod {ids} {names[-1]}"
            raise SurroundingsError(f"/etc/sub{kind} gives {names[-1]} no range of {_IDS} ids", remedy)
        mappers.append([program, "0", str(own), "1", "1", str(first), str(_IDS)])
    return mappers


def first_of_range(file: Path, names: list[str]) -> int | None:
    for line in file.read_text(errors="replace").splitlines() if file.exists() else ():
        with suppress(ValueError):
            name, first, count = line.split(":")
            if name in names and int(count) >= _IDS:
                return int(first)
    return None
