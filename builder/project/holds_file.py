"""holds.json: the upgrades that `refresh` found to break an image."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from builder.adapters.files import read_text, write_file
from builder.errors import InputError, Origin
from builder.model.refreshing import Hold


def read_holds(path: Path) -> list[Hold]:
    if not path.exists():
        return []
    try:
        return TypeAdapter(list[Hold]).validate_json(read_text(path))
    except ValidationError as error:
        finding = error.errors()[0]
        place = ".".join(map(str, finding["loc"])) or "its top"
        remedy = "Restore it from git, or delete it to lift every hold."
        raise InputError(f"the file is damaged at {place}: {finding['msg']}", remedy, Origin(path)) from None


def write_holds(path: Path, holds: Iterable[Hold]) -> None:
    if rows := [asdict(hold) for hold in sorted(holds, key=lambda hold: (hold.kind, hold.package))]:
        write_file(path, json.dumps(rows, indent=2, ensure_ascii=False) + "\n")
    else:
        path.unlink(missing_ok=True)
