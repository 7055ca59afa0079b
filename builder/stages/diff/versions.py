"""Compares versions by the rules of pip, conda or Debian."""

from contextlib import suppress

from packaging.version import InvalidVersion, Version

from builder.model.debian_version import version_key
from builder.model.refreshing import Kind


def is_older(kind: Kind, version: str, other: str) -> bool:
    if kind is Kind.PIP:
        with suppress(InvalidVersion):
            return Version(version) < Version(other)
    if kind is Kind.CONDA:
        from rattler import Version as CondaVersion
        from rattler.exceptions import InvalidVersionError

        with suppress(InvalidVersionError):
            return bool(CondaVersion(version) < CondaVersion(other))
    return kind is not Kind.BASE and version_key(version) < version_key(other)
