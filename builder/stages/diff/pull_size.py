"""What a node that has one image downloads to get another."""

from builder.model.building import BuildOptions
from builder.model.definition import Definition
from builder.model.downloads import Downloaded, part_numbers
from builder.model.leaving_out import LeftOut
from builder.model.lock import Lock
from builder.model.oci import Layer
from builder.model.plan import BaseImage, Conda, Step
from builder.model.refreshing import Pull
from builder.model.target import Target
from builder.project import Project
from builder.stages.build.records import cached_layers
from builder.stages.plan.steps import plan_image


def pull_between(project: Project, definition: Definition, old: Lock | None, new: Lock) -> Pull:
    """The download size. Both locks are planned with today's spec and app, so only pins differ."""
    before, after = _layers(project, definition, old) if old else [], _layers(project, definition, new)
    common, exact = 0, True
    for (was_built, was_from, _), (built, made_from, _) in zip(before, after, strict=False):
        if was_built and built:
            if was_built.diff_id != built.diff_id:
                break
        elif was_from != made_from:
            exact = False
            break
        common += 1
    pulled = after[common:]
    size = sum(built.size if built else estimate for built, _, estimate in pulled)
    return Pull(size, len(pulled), len(after), exact and all(built for built, _, _ in pulled))


def _layers(project: Project, definition: Definition, lock: Lock) -> list[tuple[Layer | None, object, int]]:
    """For each layer: the built layer if it is cached, its inputs, and the size of its packages."""
    plan = plan_image(Target(definition, lock, project.build_dir(definition.name, lock.platform)))
    built = {
        layer.name: layer
        for step in plan.steps
        for layer in cached_layers(project.cache, step, BuildOptions()) or ()
    }
    layers: list[tuple[Layer | None, object, int]] = []
    for name, step in plan.layers.items():
        files = _files_in(name, step, lock)
        # These steps make several layers under one key, so identify each layer by its files.
        is_stripped = isinstance(step, Conda) and LeftOut.DEBUG_SYMBOLS in lock.left_out
        source = (sorted(files), is_stripped) if isinstance(step, BaseImage | Conda) else step.key
        layers.append((built.get(name), (name, source), sum(files.values())))
    return layers


def _files_in(layer: str, step: Step, lock: Lock) -> dict[str, int]:
    """The sizes of the locked files in a layer, by hash."""
    if isinstance(step, Downloaded):
        return _download_part(step, step.layer_names.index(layer))
    # A command's tools are gone before its layer is made.
    files = [each for each in step.locked_files() if getattr(each, "group", None) != "tool"]
    if isinstance(step, BaseImage):
        files = [step.image.layers[step.layer_names.index(layer)]]
    if isinstance(step, Conda):
        prefixes = lock.conda_prefixes
        files = [p for at, packages in prefixes.items() for p in packages if step.layers[at][p.name] == layer]
    return {file.sha256: file.size for file in files}


def _download_part(step: Downloaded, number: int) -> dict[str, int]:
    files = step.locked.files
    if step.download.is_archive:
        # The lock does not say how an archive is divided.
        return {files[0].sha256: files[0].size // len(step.layer_names)}
    parts = part_numbers((file.file, file.size) for file in files)
    return {file.sha256: file.size for file, part in zip(files, parts, strict=True) if part == number}
