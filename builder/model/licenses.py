"""Licences as packages state them. A text is spelled as SPDX only if it is an SPDX expression."""

import re
from collections.abc import Iterable

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

_LONGEST_NAME = 120
_NO_STATEMENT = {"", "unknown", "none", "noassertion", "other"}
_ADDRESS = re.compile(r"[(<]?(\w+://|www\.)\S*")


def spdx_expression(text: str) -> str | None:
    """The text in SPDX's own spelling, or None if it is no SPDX expression."""
    try:
        return str(canonicalize_license_expression(text))
    except InvalidLicenseExpression:
        return None


def stated(texts: Iterable[object]) -> tuple[str, ...]:
    """The licences that these fields name, each once. A licence's whole text is no name, and is left out."""
    found = set()
    for text in (each for each in texts if isinstance(each, str)):
        # Nothing beside a lock names a host.
        name = " ".join(_ADDRESS.sub("", text).split()).strip(" ,;:")
        if expression := spdx_expression(name):
            found.add(expression)
        elif name.lower() not in _NO_STATEMENT and name.isprintable() and len(name) <= _LONGEST_NAME:
            found.add(name)
    return tuple(sorted(found))


def all_of(expressions: Iterable[str]) -> str:
    """One expression under which each of these applies."""
    parts = list(dict.fromkeys(expressions))
    return " AND ".join(f"({part})" if " OR " in part and len(parts) > 1 else part for part in parts)
