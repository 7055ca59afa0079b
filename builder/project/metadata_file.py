"""Reading metadata.json, which lies beside a lock."""

import json
from pathlib import Path

from pydantic import ValidationError

from builder.adapters.files import read_text
from builder.errors import InputError, Origin
from builder.model.metadata import FORMAT, Metadata
from builder.model.platform import Platform
from builder.project import Project


class NewerFormatError(InputError):
    """A later imagebuild wrote the file, so it must not be overwritten."""


def metadata_path(project: Project, name: str, platform: Platform) -> Path:
    return project.lock_path(name, platform).with_name("metadata.json")


def read_metadata(project: Project, name: str, platform: Platform) -> Metadata:
    """It is empty if there is no such file."""
    path, remedy = (
        metadata_path(project, name, platform),
        f"Run imagebuild lock {name}, which writes it again.",
    )
    if not path.exists():
        return Metadata()
    text = read_text(path)
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        reason = "it has a merge conflict" if "<<<<<<<" in text else error.msg
        raise InputError(f"the file is damaged: {reason}", remedy, Origin(path, error.lineno)) from None
    except (RecursionError, ValueError):
        raise InputError("the file is damaged: it cannot be read as JSON", remedy, Origin(path)) from None
    if isinstance(data, dict) and isinstance(written := data.get("format"), int) and written > FORMAT:
        cause = f"the file has format {written}, and this imagebuild reads up to {FORMAT}"
        raise NewerFormatError(cause, "Upgrade imagebuild.", Origin(path, 2))
    try:
        return Metadata.model_validate(data)
    except ValidationError as error:
        place, reason = next((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
        raise InputError(
            f"the file is damaged at {place or 'its top'}: {reason}", remedy, Origin(path)
        ) from None
