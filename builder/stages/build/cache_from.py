"""`build --cache-from`: take over the layers of pushed images, by reference."""

import re
from concurrent.futures import ThreadPoolExecutor

from builder.adapters.cache import Cache
from builder.errors import SurroundingsError
from builder.model import oci
from builder.model.building import BuildOptions
from builder.model.plan import Plan
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.progress import log
from builder.stages.build import notes, records
from builder.stages.build.references import confirm


def take_pushed_layers(cache: Cache, platform: Platform, options: BuildOptions) -> None:
    """Record where each step's layers can be had. Of several images that have them, the first counts."""
    if not options.use_cache or options.offline:
        return
    references = list(dict.fromkeys(options.cache_sources))
    with ThreadPoolExecutor(8) as pool:
        images = list(pool.map(lambda each: pushed_layers(cache, each, platform), references))
    for reference, pushed in reversed(list(zip(references, images, strict=True))):
        for key in {layer.key for layer in pushed if re.fullmatch("[0-9a-f]{64}", layer.key)}:
            layers = [layer for layer in pushed if layer.key == key]
            is_usable = {layer.compression for layer in layers} == {options.compression}
            if is_usable and not records.stored_layers(cache, key, options.compression):
                records.remember_layers(cache, layers, options.compression)
            for layer in layers:
                records.remember_repository(cache, layer.digest, Reference.parse(reference).name)


def confirm_references(cache: Cache, plan: Plan, options: BuildOptions) -> None:
    """Ask the registries whether they still have the plan's layers. None is downloaded."""
    if options.use_cache:
        confirm(
            cache, [each for step in plan.steps for each in records.cached_layers(cache, step, options) or ()]
        )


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
