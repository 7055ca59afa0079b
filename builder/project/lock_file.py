"""Reading a lock, and refusing one that is damaged or too new."""

import json
from pathlib import Path

from pydantic import ValidationError

from builder.errors import InputError, Origin
from builder.model.lock import FORMAT, Lock

RESTORE = "Restore it from git, or delete it and run imagebuild lock."


def parse_lock(text: str, path: Path) -> Lock:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        reason = "it has a merge conflict" if "\n<<<<<<<" in text else error.msg
        raise InputError(f"the lock is damaged: {reason}", RESTORE, Origin(path, error.lineno)) from None
    except (RecursionError, ValueError):
        raise InputError("the lock is damaged: it cannot be read as JSON", RESTORE, Origin(path)) from None
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        cause = f"the lock has format {data['format']}, and this imagebuild reads up to {FORMAT}"
        raise InputError(cause, "Upgrade imagebuild.", Origin(path, 2))
    try:
        return Lock.model_validate(data)
    except ValidationError as error:
        finding = error.errors()[0]
        cause = f"the lock is damaged at {'.'.join(map(str, finding['loc'])) or 'its top'}: {finding['msg']}"
        raise InputError(cause, RESTORE, Origin(path)) from None
