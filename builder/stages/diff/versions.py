"""Compares versions by the rules of pip, conda or Debian."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest

from packaging.version import InvalidVersion, Version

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
    if kind is Kind.BASE:
        return False
    for ours, theirs in zip(_debian_fields(version), _debian_fields(other), strict=True):
        for left, right in zip_longest(ours, theirs, fillvalue=([0], 0)):
            if left != right:
                return left < right
    return False


def _debian_fields(version: str) -> Iterator[list[tuple[list[int], int]]]:
    """Epoch, upstream version and revision, as runs of text and number. `~` sorts before all else."""
    epoch, _, rest = version.partition(":") if ":" in version else ("0", "", version)
    for field in (epoch, *(rest.rsplit("-", 1) if "-" in rest else (rest, "0"))):
        yield [
            ([*(-1 if c == "~" else ord(c) + 256 * (not c.isalpha()) for c in text), 0], int(number or 0))
            for text, number in re.findall(r"(\D*)(\d*)", field)
        ]
