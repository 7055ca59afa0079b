"""An image together with its lock."""

from builder.model.definition import Definition
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.project.staleness import require_current


def current_target(project: Project, definition: Definition, platform: Platform) -> Target:
    """A lock that is missing or stale is refused."""
    name = definition.name
    lock = project.read_lock(name, platform)
    lock = require_current(definition, platform, lock, project.lock_path(name, platform))
    return Target(definition, lock, project.build_dir(name, platform))
