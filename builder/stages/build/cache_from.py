"""`build --cache-from`: take over the layers of pushed images, by reference."""

from builder.adapters.cache import Cache
from builder.errors import SurroundingsError
from builder.model import oci
from builder.model.building import BuildOptions
from builder.model.plan import Plan, Step
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import log
from builder.stages.build import notes, records
from builder.stages.build.references import confirm


def take_pushed_layers(cache: Cache, plan: Plan, options: BuildOptions) -> None:
    """Record where the plan's layers can be had. None is downloaded, but each is asked for."""
    if not options.use_cache or options.offline:
        return

    def lacking(steps: list[Step]) -> list[Step]:
        confirm(
            cache, [layer for step in steps for layer in records.cached_layers(cache, step, options) or ()]
        )
        return [step for step in steps if not records.cached_layers(cache, step, options)]

    wanted = lacking(plan.steps)
    for reference in options.cache_sources:
        pushed = pushed_layers(cache, reference, plan.platform) if wanted else []
        for layers in ([layer for layer in pushed if layer.key == step.key] for step in wanted):
            if {layer.compression for layer in layers} == {options.compression}:
                for layer in layers:
                    records.remember_repository(cache, layer.digest, Reference.parse(reference).name)
                records.remember_layers(cache, layers, options.compression)
        wanted = lacking(wanted)


def pushed_layers(cache: Cache, reference: str, platform: Platform) -> list[oci.Layer]:
    """A pushed image's reusable layers; its notes go into the cache. An unreadable image gives none."""
    from builder.adapters.registry import Repository

    parsed = Reference.parse(reference)
    try:
        image = Repository(parsed).read_image(parsed, platform)
        layers = oci.layers_of(image.manifest, image.config) if image else None
        if image and layers:
            notes.take_over(cache, image.manifest.get("annotations", {}))
    except SurroundingsError as error:
        log.warning("no layers are taken from %s: %s", reference, error.cause)
        return []
    except (ValueError, LookupError, TypeError, AttributeError):
        log.warning("no layers are taken from %s: its manifest is malformed", reference)
        return []
    if layers is None:
        log.info("%s does not exist yet for %s, so no layers are taken from it", reference, platform)
    elif not layers:
        log.info("%s was not made by imagebuild, so no layers are taken from it", reference)
    return layers or []
