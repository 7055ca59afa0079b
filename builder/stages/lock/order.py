"""The order in which `lock` takes images, since one may be `same-as` another."""

from collections.abc import Iterator
from functools import partial

from builder.model.definition import Definition
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.model.same_as import differences
from builder.progress import log
from builder.project import Project, Selection
from builder.project.staleness import stale_parts


def leaders_first(
    project: Project, selection: Selection, options: LockOptions
) -> Iterator[tuple[Definition, Platform, LockOptions]]:
    """Yield each image when the one before it has been locked. A leader that needs a lock is added."""
    chosen = project.select(selection)
    done = {(definition.name, platform) for definition, platform in chosen}
    for definition, platform in sorted(chosen, key=lambda each: bool(each[0].leader)):
        if definition.leader and options.solves:
            leader = definition.leader.definition
            if (leader.name, platform) not in done and _needs_lock(project, leader, platform):
                log.info("%s is same-as %s, which is locked first", definition.name, leader.name)
                yield leader, platform, LockOptions(as_of=options.as_of, resolver=options.resolver)
            definition = project.definition(definition.name)
        yield definition, platform, options
    if options.solves:
        for name in dict.fromkeys(definition.name for definition, _ in chosen if not definition.leader):
            for follower in filter(partial(_has_fallen_behind, project), project.followers(name)):
                message = "%s is same-as %s, and is now stale. Run imagebuild lock %s"
                log.warning(message, follower.name, name, follower.name)


def _has_fallen_behind(project: Project, follower: Definition) -> bool:
    locks = (project.read_lock(follower.name, each) for each in follower.platforms)
    return any(any(differences(follower, lock)) for lock in locks if lock)


def _needs_lock(project: Project, definition: Definition, platform: Platform) -> bool:
    lock = project.read_lock(definition.name, platform)
    return not lock or bool(stale_parts(definition, lock))
