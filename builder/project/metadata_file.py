"""Reading metadata.json, which lies beside a lock."""

import re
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
        f"Run imagebuild lock {name} --metadata, which writes it again.",
    )
    if not path.exists():
        return Metadata()
    text = read_text(path)
    if conflict := re.search(r"(?m)^<{7}", text):
        origin = Origin(path, text.count("\n", 0, conflict.start()) + 1)
        raise InputError("the file is damaged: it has a merge conflict", remedy, origin)
    try:
        return Metadata.model_validate_json(text)
    except ValidationError as error:
        findings = {".".join(map(str, each["loc"])): each for each in error.errors()}
    if "format" in findings and isinstance(written := findings["format"]["input"], int) and written > FORMAT:
        cause = f"the file has format {written}, and this imagebuild reads up to {FORMAT}"
        raise NewerFormatError(cause, "Upgrade imagebuild.", Origin(path, 2))
    place, finding = next(iter(findings.items()))
    raise InputError(f"the file is damaged{place and f' at {place}'}: {finding['msg']}", remedy, Origin(path))
