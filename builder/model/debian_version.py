"""The order of Debian's versions, as section 5.6.12 of its policy defines it."""

import re

_Runs = tuple[tuple[tuple[int, ...], int], ...]


def version_key(version: str) -> tuple[int, _Runs, _Runs]:
    """A key by which versions compare as they do for dpkg."""
    epoch = re.match(r"([0-9]+):", version)
    rest = version[epoch.end() :] if epoch else version
    upstream, _, revision = rest.rpartition("-") if "-" in rest else (rest, "", "")
    return int(epoch[1]) if epoch else 0, _runs(upstream), _runs(revision)


def _runs(part: str) -> _Runs:
    """Each run of non-digits, with the number after it. The last is empty, and so sorts after a tilde."""
    found = re.findall(r"([^0-9]*)([0-9]*)", part or "0")
    return tuple(((*map(_weight, text), 0), int(digits or 0)) for text, digits in found)


def _weight(character: str) -> int:
    return -1 if character == "~" else ord(character) + (0 if character.isalpha() else 256)
