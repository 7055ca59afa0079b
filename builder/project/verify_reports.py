"""The reports of `verify`: the last one of each image in the cache, and those that `--json` wrote."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from builder.adapters.cache import Cache
from builder.adapters.files import read_text
from builder.errors import InputError, Origin
from builder.model.checks import ImageReport
from builder.progress import log

_REPORTS = TypeAdapter(list[ImageReport])
_WRITE_AGAIN = "Write it with imagebuild verify NAME --json > FILE, and leave stderr out of it."


def remember_reports(cache: Cache, reports: Sequence[ImageReport]) -> None:
    for report in reports:
        try:
            if report.digest:
                record = [asdict(replace(report, logs=None))]
                cache.write_record("verified", _key(report.digest, report.platform), record)
        except OSError as error:  # `verify --image` has no other need of a cache.
            log.warning("the report cannot be kept for push --attest: %s", error.strerror)


def last_reports(cache: Cache, digest: str, platform: str) -> list[ImageReport]:
    return _REPORTS.validate_python(cache.read_record("verified", _key(digest, platform)) or [])


def read_reports(path: Path) -> list[ImageReport]:
    def refusal(reason: str, line: int | None = None) -> InputError:
        return InputError(f"this is not a report of verify: {reason}", _WRITE_AGAIN, Origin(path, line))

    try:
        data = json.loads(text := read_text(path))
        json.dumps(data, allow_nan=False)  # Python reads NaN, which no client of the attachment would.
    except json.JSONDecodeError as error:
        reason = f"it is not JSON ({error.msg})" if text.strip() else "it is empty"
        raise refusal(reason, error.lineno) from None
    except (RecursionError, ValueError):
        raise refusal("it cannot be read as JSON") from None
    if not isinstance(data, dict) or not data.get("images"):
        has_stopped = isinstance(data, dict) and "error" in data
        raise refusal("that run stopped with an error" if has_stopped else "it lists no images")
    try:
        reports = _REPORTS.validate_python(data["images"])
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(f"{'.'.join(map(str, ('images', *first['loc'])))}: {first['msg']}") from None
    if not all(report.checks for report in reports):
        raise refusal("it lists no checks")
    return reports


def _key(digest: str, platform: str) -> str:
    return f"{digest}-{platform}".replace(":", "-").replace("/", "-")
