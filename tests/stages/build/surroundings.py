"""Wrappers that run a command in a different environment from the test's."""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import REPOSITORY
from tests.servers import program

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def umask(mask):
    return ("sh", "-c", f'umask {mask} && exec "$@"', "sh")


def one_core():
    return (program("taskset"), "--cpu-list", str(min(os.sched_getaffinity(0))))


def next_year():
    # The cache recognises a verified file by its mtime, and timeouts hang under a faked monotonic clock.
    return ("env", "NO_FAKE_STAT=1", program("faketime"), "-m", "--exclude-monotonic", "-f", "+400d")


def no_network():
    """The engine's socket is a file, so it stays in reach."""
    return _unshare("--net")


def small_disk(folder, megabytes):
    """`folder` is on a disk with this much room left. What is written there is kept afterwards."""
    script = f"""
        mkdir "$0.real" && mount --bind "$0" "$0.real" && mount -t tmpfs tmpfs "$0" || exit 99
        cp --archive --symbolic-link "$0.real/." "$0" && rm -rf "$0/locks"
        mount -o remount,size=$(($(df --output=used -k "$0" | tail -1) + {megabytes} * 1024))k "$0"
        "$@"
        code=$?
        (cd "$0" && find . -type f -exec cp --archive --parents --remove-destination -t "$0.real" {{}} +)
        umount "$0.real" && rmdir "$0.real"
        exit $code
    """
    return (*_unshare("--mount"), "sh", "-c", script, str(folder))


def _unshare(kind):
    command = (program("unshare"), "--map-root-user", kind)
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespace")
    return command


def as_in_a_pod():
    """Root with the capabilities that a container gets by default, which allow chroot and no mount."""
    _require_root()
    kept = "chown dac_override fowner fsetid kill setgid setuid setpcap net_bind_service net_raw sys_chroot"
    kept += " mknod audit_write setfcap"
    return (program("setpriv"), "--bounding-set=-all" + "".join(f",+{name}" for name in kept.split()))


def as_nobody(folder, *, subordinate_ids=True):
    """An ordinary user, who is given `folder` as a home. Its ids exist only in a namespace of the test's."""
    _require_root()
    program("newuidmap")
    (folder / "ids").write_text("nobody:300000:65536\n" * subordinate_ids)
    subprocess.run(["chown", "-R", "nobody:", folder], check=True)
    # Python may be installed below a home that only root can enter.
    needed = {Path(sys.base_prefix), Path(sys.prefix), REPOSITORY}
    closed = {path: up for path in needed for up in path.parents if not up.stat().st_mode & stat.S_IXOTH}
    lines = [["mount", "--bind", folder / "ids", f"/etc/sub{kind}"] for kind in ("uid", "gid")]
    held = {path: folder / f"held-{number}" for number, path in enumerate(closed)}
    lines += [["mount", "--mkdir", "--bind", path, held[path]] for path in closed]
    lines += [["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", up] for up in set(closed.values())]
    lines += [["mount", "--mkdir", "--bind", held[path], path] for path in sorted(closed)]
    script = "".join(f"{shlex.join(map(str, line))} && " for line in lines) + 'exec "$@"'
    user = (
        program("setpriv"),
        "--reuid=nobody",
        "--regid=nogroup",
        "--clear-groups",
        "env",
        f"HOME={folder}",
    )
    return (program("unshare"), "--mount", "sh", "-c", script, "sh", *user)


def _require_root():
    if (
        os.geteuid()
        or subprocess.run([program("unshare"), "--mount", "true"], capture_output=True).returncode
    ):
        pytest.skip("it takes a root that may mount to become another user, or a lesser root")
