"""The state of each image's lock."""

from dataclasses import dataclass
from typing import Literal

from builder.errors import InputError
from builder.model.definition import Definition
from builder.model.platform import Platform
from builder.progress import log
from builder.project import Project
from builder.project.staleness import stale_parts

LockState = Literal["current", "stale", "missing", "unreadable"]


@dataclass(frozen=True)
class Listed:
    name: str
    platform: Platform
    default: bool
    lock: LockState
    same_as: str | None = None
    hermetic: bool = True


def list_images(project: Project) -> list[Listed]:
    return [
        Listed(
            definition.name,
            platform,
            definition.spec.default,
            _state(project, definition, platform),
            definition.spec.same_as,
            definition.spec.is_hermetic,
        )
        for definition in map(project.definition, project.names())
        for platform in definition.platforms
    ]


def _state(project: Project, definition: Definition, platform: Platform) -> LockState:
    try:
        lock = project.read_lock(definition.name, platform)
    except InputError as error:
        log.warning("%s", error)
        return "unreadable"
    return "missing" if lock is None else "stale" if stale_parts(definition, lock) else "current"
