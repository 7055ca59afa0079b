"""Importing `own_home` keeps a module's tests away from this machine's settings, logins and cache."""

import os

import pytest

from builder.adapters import credentials, http

NO_SNAPSHOTS = {"IMAGEBUILD_DEBIAN_SNAPSHOTS": "off", "IMAGEBUILD_UBUNTU_SNAPSHOTS": "off"}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    return at_home(tmp_path / "home", monkeypatch)


def at_home(home, monkeypatch):
    """An empty home with the cache in it, no proxy, no keyring, and no pause between attempts."""
    for name in list(os.environ):
        if name.upper().startswith(
            ("IMAGEBUILD_", "PIP_", "CONDA", "MAMBA", "XDG_", "NETRC")
        ) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in NO_SNAPSHOTS.items():
        monkeypatch.setenv(name, value)
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("DOCKER_CONFIG", str(home))
    monkeypatch.setenv("IMAGEBUILD_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setattr(credentials, "_from_keyring", {})
    monkeypatch.setattr(credentials, "_expansions", {})
    monkeypatch.setattr(http, "FIRST_PAUSE_SECONDS", 0)
    return home
