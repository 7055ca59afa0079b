"""Wrappers that run a command in a different environment from the test's."""

import os
import subprocess

import pytest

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
