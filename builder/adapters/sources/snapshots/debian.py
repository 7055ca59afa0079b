"""Debian's service keeps files by SHA-1, which its API gives for a binary package's name and version."""

from typing import Annotated
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from builder.adapters.download import Remote
from builder.adapters.sources.snapshots.service import Service
from builder.errors import SurroundingsError
from builder.model.lock import LockedFile


class _Place(BaseModel):
    name: str
    archive_name: str
    size: int


class _Files(BaseModel):
    fileinfo: dict[Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")], list[_Place]]


def locate(service: Service, file: LockedFile) -> Remote | None:
    if (
        answer := service.read(f"mr/binary/{quote(file.name)}/{quote(file.version)}/binfiles?fileinfo=1")
    ) is None:
        return None
    try:
        found = _Files.model_validate_json(answer).fileinfo
    except ValidationError:
        cause = f"its list of the files of {file.name} is malformed"
        raise SurroundingsError(cause, "Check its address and the proxy.") from None
    # The file's name tells the architecture. Two archives may each have their own build of one version.
    fitting = [
        (place.archive_name != file.source, key)
        for key, places in found.items()
        for place in places
        if (place.name, place.size) == (file.filename, file.size)
    ]
    return service.file(f"file/{min(fitting)[1]}") if fitting else None
