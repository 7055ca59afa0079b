"""The licences in a Debian package's copyright file, and the source package in its control file."""

import re
from collections.abc import Iterator
from email.message import Message
from email.parser import HeaderParser

from builder.model.licenses import spdx_expression, stated

_COMMON_LICENSE = re.compile(r"/usr/share/common-licenses/([A-Za-z][\w.+-]*\w)")
_GNU = re.compile(r"(?i)(A?GPL|LGPL|GFDL)(-NIV)?-(\d)(\.\d)?(\+)?")
# Debian's format defines these names, and a version's trailing zeros mean nothing in it.
_SPDX_NAMES = {"expat": "MIT", "apache-2": "Apache-2.0", "mpl-2": "MPL-2.0", "cc0": "CC0-1.0"}


def paragraphs(text: str) -> Iterator[Message]:
    """Those of a control file, of dpkg's status file, or of a machine-readable copyright file."""
    without_comments = re.sub(r"(?m)^#.*\n", "", text)
    return map(HeaderParser().parsestr, re.split(r"\n\s*\n", without_comments.strip()))


def source_package(control: Message) -> tuple[str, str]:
    """The name and version. The control file leaves out whichever is the same as the package's own."""
    name, _, version = control.get("Source", "").partition("(")
    return name.strip() or control.get("Package", "").strip(), (
        version.strip().rstrip(")").strip() or control.get("Version", "").strip()
    )


def copyright_licenses(text: str) -> tuple[str, ...]:
    """A file in free form only has the names of the common licences that it refers to."""
    header, *others = paragraphs(text)
    # A paragraph without `Files` gives a licence's text, and does not say that it applies.
    applying = [header, *(each for each in others if "Files" in each)]
    fields = [each["License"].partition("\n")[0] for each in applying if "License" in each]
    names = stated(_in_spdx(part) for field in fields for part in _conjuncts(field))
    return names or stated(_COMMON_LICENSE.findall(text))


def _conjuncts(field: str) -> list[str]:
    """The parts that all apply. "and" binds more tightly than "or", except after a comma."""
    if re.search(r",\s*or\s", field):
        return [field]
    parts = re.split(r",\s*and\s", field)
    return [each for part in parts for each in ([part] if " or " in part else part.split(" and "))]


def _in_spdx(text: str) -> str:
    return spdx_expression(" ".join(map(_spdx_name, text.split()))) or text


def _spdx_name(word: str) -> str:
    if not (gnu := _GNU.fullmatch(word)):
        return _SPDX_NAMES.get(word.lower(), word)
    family, no_invariants, major, minor, later = gnu.groups()
    variant = "-no-invariants" if no_invariants else ""
    return f"{family}-{major}{minor or '.0'}{variant}-{'or-later' if later else 'only'}"
