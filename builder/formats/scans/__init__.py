"""Reads the JSON reports of Trivy, Grype and pip-audit."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from builder.adapters.files import decode, read_bytes
from builder.errors import InputError, Origin
from builder.formats.scans.grype import GrypeReport
from builder.formats.scans.pip_audit import AuditReport
from builder.formats.scans.trivy import TrivyReport
from builder.model.scans import Scan

# An image with a compiler has the kernel's headers, and so thousands of findings of a few kB each.
MAX_REPORT_BYTES = 100_000_000
_WRITE_IT = "Write it with trivy --format json, grype --output json or pip-audit --format json."
# Grype's log lines begin with a bracket too, as in "[0000]".
_START = re.compile(r"^[ \t]*(\{|\[\s*[{\]])", re.MULTILINE)
# What is left of a string, a word or a number if the file ends within it.
_UNFINISHED = re.compile(r'("([^"\\\n]|\\.)*\\?|[\w\\.+-]*)\s*')
_OTHER_FORMATS = {
    "runs": "SARIF",
    "bomFormat": "CycloneDX",
    "spdxVersion": "an SPDX SBOM",
    "artifacts": "Syft's SBOM",
}


def read_scan(path: Path) -> Scan:
    data = read_bytes(path, "Give --fix the path of a scanner's report.", limit=MAX_REPORT_BYTES)
    if len(data) > MAX_REPORT_BYTES:
        remedy = "Leave out what has no fix, with trivy --ignore-unfixed or grype --only-fixed."
        raise InputError(f"the report is larger than {MAX_REPORT_BYTES // 10**6} MB", remedy, Origin(path))
    text, _ = decode(data, path, MAX_REPORT_BYTES)
    document = _document(text.replace("\r\n", "\n").replace("\r", "\n"), path)
    # An old pip-audit wrote only the list.
    fields = {"dependencies": document} if isinstance(document, list) else document
    if other := next((name for key, name in _OTHER_FORMATS.items() if key in fields), None):
        raise InputError(f"this is {other}, and not a scanner's own JSON", _WRITE_IT, Origin(path))
    kinds: dict[str, tuple[str, type[TrivyReport | GrypeReport | AuditReport]]] = {
        "SchemaVersion": ("Trivy", TrivyReport),
        "matches": ("Grype", GrypeReport),
        "dependencies": ("pip-audit", AuditReport),
    }
    for scanner, kind in (each for key, each in kinds.items() if key in fields):
        try:
            return kind.model_validate(fields).scan(path)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            fault = "is missing" if first["type"] == "missing" else f"cannot be {first['input']!r:.60}"
            cause = f"this is not a report as {scanner} writes it: {place!r:.120} {fault}"
            raise InputError(cause, _WRITE_IT, Origin(path)) from None
    raise InputError("this JSON is no report of Trivy, Grype or pip-audit", _WRITE_IT, Origin(path))


def _document(text: str, path: Path) -> Any:
    """The one JSON document in the text. A scanner's log may stand before and after it."""
    if not text.strip():
        remedy = "The scanner may have failed. Run it again, and read its errors."
        raise InputError("the report is empty", remedy, Origin(path))
    if "\0" in text:
        remedy = "Unpack it if it is compressed, or else save it as UTF-8."
        raise InputError("the report is not UTF-8 text: it holds NULs", remedy, Origin(path))
    if not (start := _START.search(text)):
        raise InputError("the report holds no JSON; it may be a table or a log", _WRITE_IT, Origin(path))
    try:
        document, end = json.JSONDecoder().raw_decode(text, start.start(1))
    except json.JSONDecodeError as error:
        is_cut = _UNFINISHED.fullmatch(text[error.pos :])
        cause = "the JSON is cut short" if is_cut else f"broken JSON at column {error.colno}: {error.msg}"
        remedy = "Scan again, and keep the scanner's log out of the file."
        raise InputError(cause, remedy, Origin(path, error.lineno)) from None
    except (RecursionError, ValueError):
        raise InputError(
            "the JSON is nested too deeply, or has too long a number", _WRITE_IT, Origin(path)
        ) from None
    if second := _START.search(text[end:]):
        origin = Origin(path, text.count("\n", 0, end + second.start(1)) + 1)
        raise InputError("a second JSON document begins here", "Give each report a --fix of its own.", origin)
    return document
