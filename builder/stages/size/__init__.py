"""`size`: where a built image's bytes are, and what `leave-out` would save."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from builder.adapters.cache import Cache
from builder.errors import RefusedError
from builder.model.downloads import Downloaded
from builder.model.layout import CONDA_PREFIX
from builder.model.leaving_out import LeftOut
from builder.model.oci import Image, Layer
from builder.model.paths import is_within
from builder.model.plan import App, BaseImage, Commands, Conda, Step, Wheels
from builder.model.platform import Platform
from builder.model.sizes import LayerSize, PackageSize, Saving, SizeReport
from builder.model.target import Target
from builder.progress import track
from builder.project import Project
from builder.stages.build.image import built_image
from builder.stages.build.references import pull
from builder.stages.plan.scripts.trim_wheel import dropped_by
from builder.stages.plan.steps import plan_image
from builder.stages.size.layer_files import Cost, File, read_layer
from builder.stages.size.owners import Owner, owner_of

_LAYERS_AT_ONCE = min(os.cpu_count() or 1, 4)


def built_images(project: Project, targets: Sequence[Target], *, each: bool) -> list[tuple[Target, Image]]:
    """The targets' current images. Unless `each` is wanted, one is enough."""
    built, refusals = [], {}
    for target in targets:
        try:
            built.append((target, built_image(project, target)))
        except RefusedError as error:
            refusals[target.platform] = error
    if refusals and (each or not built):
        raise refusals.get(Platform.of_machine()) or next(iter(refusals.values()))
    return built


def measure_image(cache: Cache, target: Target, image: Image) -> SizeReport:
    pull(cache, image.layers)
    steps, packed = plan_image(target).layers, sum(layer.size for layer in image.layers)
    layers: list[LayerSize] = []
    owned, saved = defaultdict[Owner, Cost](Cost), defaultdict[LeftOut, Cost](Cost)
    with (
        cache.scratch() as scratch,
        track(f"Read the layers of {target}", packed) as progress,
        ThreadPoolExecutor(_LAYERS_AT_ONCE) as pool,
    ):
        read = pool.map(lambda layer: read_layer(cache, layer, scratch, progress.advance), image.layers)
        for layer, found in zip(image.layers, read, strict=True):
            step, unpacked = steps[layer.name], sum(file.cost.unpacked for file in found.files)
            layers.append(LayerSize(layer.name, layer.digest, layer.size, unpacked))
            for file in found.files:
                if _is_conda_program(file, step, target):
                    owner = Owner("conda-program", "conda")
                else:
                    owner = owner_of(file.paths, found.owners) or _unlisted(layer, step)
                owned[owner] = owned[owner].plus(file.cost)
                for item, cost in _savings(file, step, target):
                    saved[item] = saved[item].plus(cost)
    packages = [PackageSize(name, kind, round(cost[0]), cost[1]) for (kind, name), cost in owned.items()]
    return SizeReport(
        name=target.name,
        platform=target.platform,
        packed=packed,
        unpacked=sum(layer.unpacked for layer in layers),
        layers=layers,
        packages=sorted(packages, key=lambda each: (-each.packed, each.name, each.kind)),
        left_out=list(target.lock.left_out),
        could_go=[
            Saving(item, round(cost.packed), cost.unpacked)
            for item in LeftOut
            if item not in target.lock.left_out and (cost := saved[item]).packed
        ],
    )


def _is_conda_program(file: File, step: Step, target: Target) -> bool:
    """Whether only the conda program has the file. It shares much of its Python with the envs."""
    return (
        isinstance(step, Conda)
        and bool(target.lock.conda)
        and all(is_within(p, CONDA_PREFIX) and not is_within(p, f"{CONDA_PREFIX}/envs") for p in file.paths)
    )


def _unlisted(layer: Layer, step: Step) -> Owner:
    """What a file that no package lists is counted under."""
    match step:
        case Downloaded():
            return Owner("download", step.download.name)
        case App():
            return Owner("copy", "copied files")
        case Commands():
            return Owner("run", layer.name)
        case BaseImage():
            return Owner("base", "the base image's other files")
    return Owner("other", "other files")


def _savings(file: File, step: Step, target: Target) -> Iterator[tuple[LeftOut, Cost]]:
    """`leave-out` changes only the conda and pip packages that imagebuild installs."""
    in_site = file.paths[0].partition(f"/{target.lock.site_packages}/")[2]
    if _is_conda_program(file, step, target):
        yield LeftOut.CONDA, file.cost
    elif isinstance(step, Wheels) and (item := dropped_by(in_site)):
        yield LeftOut(item), file.cost
    elif isinstance(step, Conda | Wheels):
        yield LeftOut.DEBUG_SYMBOLS, file.debug
