"""A plan's layers: from the cache, from a pushed image, or built."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from builder.adapters.engine import connect
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import RefusedError
from builder.model.building import BuildOptions
from builder.model.oci import Layer
from builder.model.plan import Commands, Plan, Step
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build import records
from builder.stages.build.disk import require_space
from builder.stages.build.steps import build_steps


def layers_of(
    project: Project, target: Target, plan: Plan, options: BuildOptions
) -> tuple[list[Layer], set[str]]:
    """Return the layers, and the names of the steps that came from the cache."""
    cache = project.cache
    take_pushed_layers(project, plan, options)
    ready: dict[Step, list[Layer]] = {}
    missing: list[Step] = []

    def look_up(steps: Iterable[Step]) -> None:
        for step in (step for step in steps if step not in ready and step not in missing):
            if options.use_cache and (layers := records.cached_layers(cache, step, options.compression)):
                ready[step] = layers
            else:
                missing.append(step)
                look_up(step.below)

    look_up(plan.steps)
    if options.offline and (
        online := [each for each in missing if isinstance(each, Commands) and each.network]
    ):
        cause = f"{online[0].written_at}: this [[run]] command has network = true, and --offline forbids that"
        raise RefusedError(cause, "Build where there is a network, or take what it needs with [[download]].")
    if missing:
        last = records.last_build(cache, target.build_dir)
        for step in (step for step in missing if step in plan.steps):
            why = records.why_rebuilt(step, last) if options.use_cache else "the cache is off"
            log.debug("building %s: %s", step.name, why)
        files = list({file.sha256: file for step in missing for file in step.locked_files()}.values())
        require_space(cache, connect() if options.load else None, files)
        # Hash the inputs again: the cache's quick test by modification time can miss damage.
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(cache.files.verify, [file.sha256 for file in files]))
        Fetcher.of(project.settings, target.definition, target.lock).fetch(files, offline=options.offline)
        layers = build_steps(plan, ready, connect(), cache, options)
    else:
        by_name = {layer.name: layer for step in plan.steps for layer in ready[step]}
        layers = [by_name[name] for name in plan.layers]
    return layers, {step.name for step in ready}


def take_pushed_layers(project: Project, plan: Plan, options: BuildOptions) -> None:
    """For --cache-from: put the layers of the pushed image that the plan can use into the cache."""
    if not (reference := options.cache_from) or not options.use_cache or options.offline:
        return
    from builder.stages.build.cache_from import pull_blobs, pushed_layers

    compression = options.compression
    wanted = [step.key for step in plan.steps if not records.cached_layers(project.cache, step, compression)]
    pushed = pushed_layers(reference, plan.platform) if wanted else []
    by_step = [[layer for layer in pushed if layer.key == key] for key in wanted]
    usable = [layers for layers in by_step if {layer.compression for layer in layers} == {compression}]
    pull_blobs(project.cache, reference, [layer for layers in usable for layer in layers])
    for layers in usable:
        records.remember_layers(project.cache, layers, compression)
