"""`build` for one image: find what is cached, build the rest, and load the result."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from builder.adapters.cache import Cache
from builder.adapters.files import file_sha256
from builder.adapters.routes import engine_of, engine_or_reason
from builder.adapters.sources import stored
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import RefusedError, SurroundingsError, shown
from builder.model import layering
from builder.model.building import BuildOptions, BuildReport, EngineChoice, LayerReport
from builder.model.oci import Image, Layer
from builder.model.plan import Plan, Sdist, Wheels
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build import records
from builder.stages.build.base_layers import inheriting
from builder.stages.build.cache_from import confirm_references, take_pushed_layers
from builder.stages.build.clashes import warn_of_clashes
from builder.stages.build.compare import differences
from builder.stages.build.compiler import compiler_key
from builder.stages.build.layers import OnLayer, layers_of
from builder.stages.build.load import assemble, load_image
from builder.stages.build.local_wheels import current_plan, unbuilt_below, with_local_wheels
from builder.stages.build.notes import notes_of, remembered_notes
from builder.stages.build.steps import bytecode_key
from builder.stages.build.variables import with_known_variables, with_variables
from builder.stages.fetch.context import has_context, is_current, remove_context
from builder.stages.plan.configuration import check_variables
from builder.stages.plan.steps import plan_image

if TYPE_CHECKING:
    from builder.adapters.engine import Engine

# Tells whether an image in the engine is the one that the spec, lock and app files now describe.
_PLAN_LABEL = "dev.imagebuild.plan"


def build_image(
    project: Project, target: Target, options: BuildOptions, on_layer: OnLayer | None = None
) -> BuildReport:
    stored.repositories(project.settings)  # A bad name is an error even if nothing is downloaded.
    with project.cache.in_use():
        take_pushed_layers(project.cache, target.platform, options)
    try:
        return _build_image(project, target, options, on_layer)
    except records.LostLayerError as error:
        log.warning("%s, so it is built again", error.cause)
        return _build_image(project, target, options, on_layer)


def _build_image(
    project: Project, target: Target, options: BuildOptions, on_layer: OnLayer | None
) -> BuildReport:
    engine = _engine_to_load(project, target) if options.load else None
    options = replace(options, load=bool(engine))
    check_variables(target)
    if options.check_reproducible:
        options = replace(options, use_cache=False)
    with project.cache.in_use():
        target, fresh = with_variables(project, target, options)
        plan = plan_image(target)
        _render(project.cache, target, plan)
        image, reused = _build(project, target, plan, options, on_layer)
        reused -= fresh
        found = None
        if options.check_reproducible:
            log.info("Building %s a second time", target)
            first, (image, _) = image, _build(project, target, plan, options)
            found = differences(project.cache.blobs, plan, first, image)
        tag = target.tag(engine.platform) if engine else None
        if engine and tag and not _load(project, engine, image, tag):
            return _build_image(project, target, options, on_layer)
        if options.oci:
            from builder.stages.build.oci_layout import write_oci_layout

            write_oci_layout(project.cache, target.name, _with_siblings(project, target, image), options.oci)
    layers = [
        LayerReport(layer.name, layer.digest, layer.size, layer.step in reused) for layer in image.layers
    ]
    return BuildReport(
        target.name,
        target.platform,
        tag,
        image.id,
        image.digest,
        layers,
        found,
        target.definition.spec.is_hermetic,
    )


def _engine_to_load(project: Project, target: Target) -> "Engine | None":
    if not (engine := engine_of(project.settings)) and project.settings.engine == EngineChoice.AUTO:
        log.warning("%s will not be loaded into an engine: %s", target, engine_or_reason())
    return engine


def built_image(project: Project, target: Target) -> Image:
    """The image of the last build. Raises if there is none, or if its inputs have changed since."""
    last = records.last_build(project.cache, target.build_dir)
    remedy = f"Run imagebuild build {target.name}"
    if last is None or not all(records.holds(project.cache, layer) for layer in last.layers):
        raise RefusedError(f"{target} is not built", remedy)
    target = with_known_variables(project, target)
    if last.plan_key != (plan := current_plan(project, target)).key:
        raise RefusedError(f"the spec, lock or app files of {target} changed after it was built", remedy)
    if (notes := remembered_notes(project.cache, plan.key)) is None:
        raise RefusedError(f"{target} is not built", remedy)
    return _assemble(project, target, plan, last.layers, notes)


def loaded_tag(project: Project, target: Target) -> str:
    """The tag of the current build, which is loaded first if the engine lacks it."""
    from builder.adapters.engine import connect

    engine = connect()
    tag = target.tag(engine.platform)
    try:
        image = built_image(project, target)
    except RefusedError:
        # The cache may have been pruned while the engine still has the current image.
        labels = (engine.inspect(tag) or {}).get("Config", {}).get("Labels") or {}
        if _PLAN_LABEL not in labels or not _is_current(project, target, labels[_PLAN_LABEL]):
            raise
        return tag
    if not _load(project, engine, image, tag):
        raise RefusedError(f"a layer of {target} was damaged", f"Run imagebuild build {target.name}")
    return tag


def _is_current(project: Project, target: Target, plan_key: str) -> bool:
    if current_plan(project, with_known_variables(project, target)).key == plan_key:
        return True
    with project.cache.in_use():  # The activation variables may have been pruned too.
        target, _ = with_variables(project, target, BuildOptions(load=False))
    return bool(target.activation) and current_plan(project, target).key == plan_key


def _render(cache: Cache, target: Target, plan: Plan) -> None:
    """Write the Dockerfile unless it is current. Importing Jinja would take a tenth of a no-op build."""
    path = target.build_dir / "Dockerfile"
    if not path.exists() or cache.read_record("dockerfiles", plan.key) != file_sha256(path):
        from builder.stages.render.dockerfile import write_dockerfile

        write_dockerfile(target, plan)
        cache.write_record("dockerfiles", plan.key, file_sha256(path))
    if has_context(target) and not is_current(target, plan):
        remove_context(target)
        log.info("removed the stale files in %s; imagebuild fetch renews them", shown(target.build_dir))


def _build(
    project: Project, target: Target, plan: Plan, options: BuildOptions, on_layer: OnLayer | None = None
) -> tuple[Image, set[str]]:
    """Return the image, and the names of the steps that came from the cache."""
    if plan.local_wheels:  # They are built on the lowest layers.
        confirm_references(project.cache, plan, options)
    fresh = unbuilt_below(project, plan, options)
    plan = with_local_wheels(project, target, plan, options)
    layers, reused = layers_of(project, target, plan, options, on_layer)
    notes = notes_of(project.cache, target, plan, layers)
    records.remember_build(project.cache, target.build_dir, plan, layers, _blob_keys(plan))
    warn_of_clashes(project.cache, target, plan)
    return _assemble(project, target, plan, layers, notes, options.offline), reused - fresh


def _blob_keys(plan: Plan) -> list[str]:
    steps = [step for step in plan.steps if isinstance(step, Wheels)]
    keys = [bytecode_key(step, wheel) for step in steps for wheel in step.wheels]
    keys.append(compiler_key(plan.layers[layering.PYTHON.name]))
    return keys + [sdist.key for step in steps for sdist in step.below if isinstance(sdist, Sdist)]


def _assemble(
    project: Project,
    target: Target,
    plan: Plan,
    layers: list[Layer],
    notes: dict[str, str],
    offline: bool = False,
) -> Image:
    config = {**plan.config, "Labels": {**plan.config["Labels"], _PLAN_LABEL: plan.key}}
    if base := target.lock.base:
        Fetcher(project.settings, target.definition).fetch([base.config], offline=offline)
        config = inheriting(base, project.cache, config)
    return replace(assemble(plan.platform, layers, config), annotations=notes)


def _load(project: Project, engine: "Engine", image: Image, tag: str) -> bool:
    """Load the image unless the engine has it. Return False after removing a damaged cached blob."""
    loaded, document = engine.inspect(tag), json.loads(image.config)
    # IDs cannot be compared: in the containerd image store, the ID is not the config's digest.
    if (
        loaded
        and loaded["RootFS"].get("Layers") == document["rootfs"]["diff_ids"]
        and loaded["Config"].get("Labels") == document["config"]["Labels"]
    ):
        return True
    try:
        load_image(engine, project.cache, image, tag, f"Load {tag}")
    except SurroundingsError:
        blobs = project.cache.blobs
        if all([blobs.verify(each.digest) for each in image.layers if blobs.path(each.digest).exists()]):  # noqa: C419
            raise
        return False
    return True


def _with_siblings(project: Project, target: Target, image: Image) -> list[Image]:
    """The image and its other built platforms, which an OCI layout holds under one name."""
    images = []
    for platform in target.definition.platforms:
        if platform is target.platform:
            images.append(image)
        elif lock := project.read_lock(target.name, platform):
            sibling = Target(target.definition, lock, project.build_dir(target.name, platform))
            with suppress(RefusedError):
                images.append(built_image(project, sibling))
    return images
