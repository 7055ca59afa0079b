"""The other images of a `same-as` group, which the containers of one cluster may mix."""

from collections.abc import Collection
from contextlib import suppress

from builder.errors import InputError
from builder.formats.ray_resources import HEAD, Need, Resource
from builder.model.target import Target
from builder.project import Project
from builder.stages.manifests.images import read_image


def relatives_of(target: Target, project: Project | None) -> dict[str, list[Target]]:
    """Each one's locks, by its name. A lock that is missing or damaged is left to that image's own check."""
    if not project:
        return {}
    leader = target.definition.leader.definition if target.definition.leader else target.definition
    found: dict[str, list[Target]] = {}
    for definition in (
        each for each in (leader, *project.followers(leader.name)) if each.name != target.name
    ):
        for platform in definition.platforms:
            with suppress(InputError):
                if lock := project.read_lock(definition.name, platform):
                    relative = Target(definition, lock, project.build_dir(definition.name, platform))
                    found.setdefault(definition.name, []).append(relative)
    return found


def group_references(resource: Resource) -> dict[str, str]:
    """The image that each group's Ray container pulls."""
    found = {}
    for group in resource.groups:
        own = [each for each in resource.images if each.group == group and each.need is not Need.OPTIONAL]
        # A launcher's worker_image is optional, and overrides its image for all but the head.
        shared = [each for each in resource.images if each.group is None][: 1 if group == HEAD else None]
        if field := next((each for each in (*own, *reversed(shared)) if each.place), None):
            found[group] = read_image(field)[0]
    return found


def named_by(reference: str, names: Collection[str]) -> str | None:
    """The image among `names` that is the last part of a reference's repository, or else its tag."""
    repository, _, tag = reference.partition("@")[0].rpartition("/")[2].partition(":")
    return next((name for name in (repository, tag) if name in names), None)
