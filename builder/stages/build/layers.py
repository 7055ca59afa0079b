"""A plan's layers: from the cache, from a pushed image, or built."""

from collections.abc import Callable, Iterable

from builder.adapters.cache import Cache
from builder.errors import RefusedError
from builder.model.building import BuildOptions
from builder.model.oci import Layer
from builder.model.plan import Commands, Plan, Step
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build import records
from builder.stages.build.cache_from import confirm_references
from builder.stages.build.scheduling import Work, build_steps

OnLayer = Callable[[Layer], None]


def layers_of(
    project: Project, target: Target, plan: Plan, options: BuildOptions, on_layer: OnLayer | None = None
) -> tuple[list[Layer], set[str]]:
    """Return the layers, and the names of the steps that came from the cache.

    `on_layer` is called with each of them as soon as it is there.
    """
    cache = project.cache
    confirm_references(cache, plan, options)
    ready, missing = look_up(cache, plan.steps, options)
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
        layers = build_steps(Work(project, target, plan, ready, missing, options), on_layer)
    else:
        by_name = {layer.name: layer for step in plan.steps for layer in ready[step]}
        layers = [by_name[name] for name in plan.layers]
    return layers, {step.name for step in ready}


def look_up(
    cache: Cache, steps: Iterable[Step], options: BuildOptions
) -> tuple[dict[Step, list[Layer]], list[Step]]:
    """The layers of the steps that the cache has, and the steps that it takes to build the others."""
    ready: dict[Step, list[Layer]] = {}
    missing: list[Step] = []
    waiting = list(steps)
    for step in (step for step in waiting if step not in ready and step not in missing):
        if options.use_cache and (layers := records.cached_layers(cache, step, options)):
            ready[step] = layers
        else:
            missing.append(step)
            waiting += step.below
    return ready, missing
