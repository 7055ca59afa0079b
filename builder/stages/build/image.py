"""`build` for one image: find what is cached, build the rest, and load the result."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from builder.adapters.cache import Cache
from builder.adapters.engine import Engine, connect
from builder.adapters.files import file_sha256
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import RefusedError, SurroundingsError
from builder.model.building import BuildOptions, BuildReport, LayerReport
from builder.model.oci import Image, Layer
from builder.model.plan import Plan, Sdist, Step, Wheels
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build import records
from builder.stages.build.base_layers import inheriting
from builder.stages.build.compare import differences
from builder.stages.build.disk import require_space
from builder.stages.build.load import assemble, load_image
from builder.stages.build.local_wheels import current_plan, unbuilt_below, with_local_wheels
from builder.stages.build.steps import build_steps, bytecode_key
from builder.stages.plan.steps import plan_image

# Tells whether an image in the engine is the one that the spec, lock and app files now describe.
_PLAN_LABEL = "dev.imagebuild.plan"


def build_image(project: Project, target: Target, options: BuildOptions) -> BuildReport:
    plan, engine = plan_image(target), connect()
    _render(project.cache, target, plan)
    if options.check_reproducible:
        options = replace(options, use_cache=False)
    with project.cache.in_use():
        image, reused = _build(project, target, plan, options)
        found = None
        if options.check_reproducible:
            log.info("Building %s a second time", target)
            first, (image, _) = image, _build(project, target, plan, options)
            found = differences(project.cache.blobs, plan, first, image)
        tag = target.tag(engine.platform) if options.load else None
        if tag and not _load(project, engine, image, tag):
            return build_image(project, target, options)
        if options.oci:
            from builder.stages.build.oci_layout import write_oci_layout

            write_oci_layout(project.cache, target.name, _with_siblings(project, target, image), options.oci)
    layers = [
        LayerReport(layer.name, layer.digest, layer.size, layer.step in reused) for layer in image.layers
    ]
    return BuildReport(target.name, target.platform, tag, image.id, image.digest, layers, found)


def built_image(project: Project, target: Target) -> Image:
    """The image of the last build. Raises if there is none, or if its inputs have changed since."""
    last = records.last_build(project.cache, target.build_dir)
    remedy = f"Run imagebuild build {target.name}"
    if last is None or not all(project.cache.blobs.has(layer.digest) for layer in last.layers):
        raise RefusedError(f"{target} is not built", remedy)
    if last.plan_key != (plan := current_plan(project, target)).key:
        raise RefusedError(f"the spec, lock or app files of {target} changed after it was built", remedy)
    return _assemble(project, target, plan, last.layers)


def loaded_tag(project: Project, target: Target) -> str:
    """The tag of the current build, which is loaded first if the engine lacks it."""
    engine = connect()
    tag = target.tag(engine.platform)
    try:
        image = built_image(project, target)
    except RefusedError:
        # The cache may have been pruned while the engine still has the current image.
        labels = (engine.inspect(tag) or {}).get("Config", {}).get("Labels") or {}
        if _PLAN_LABEL not in labels or labels[_PLAN_LABEL] != current_plan(project, target).key:
            raise
        return tag
    if not _load(project, engine, image, tag):
        raise RefusedError(f"a layer of {target} was damaged", f"Run imagebuild build {target.name}")
    return tag


def _render(cache: Cache, target: Target, plan: Plan) -> None:
    """Write the Dockerfile unless it is current. Importing Jinja would take a tenth of a no-op build."""
    path = target.build_dir / "Dockerfile"
    if not path.exists() or cache.read_record("dockerfiles", plan.key) != file_sha256(path):
        from builder.stages.render.dockerfile import write_dockerfile

        write_dockerfile(target, plan)
        cache.write_record("dockerfiles", plan.key, file_sha256(path))


def _build(project: Project, target: Target, plan: Plan, options: BuildOptions) -> tuple[Image, set[str]]:
    """Return the image, and the names of the steps that came from the cache."""
    cache = project.cache
    pushed = options.cache_from if options.use_cache and not options.offline else None
    if pushed and plan.local_wheels:  # They are built on the lowest layers.
        _take_pushed_layers(project, plan, pushed, options.compression)
    fresh = unbuilt_below(project, plan, options)
    plan = with_local_wheels(project, target, plan, options)
    if pushed:
        _take_pushed_layers(project, plan, pushed, options.compression)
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
        Fetcher(project.settings, target.definition, target.lock.base).fetch(files, offline=options.offline)
        layers = build_steps(plan, ready, connect(), cache, options)
    else:
        by_name = {layer.name: layer for step in plan.steps for layer in ready[step]}
        layers = [by_name[name] for name in plan.layers]
    records.remember_build(cache, target.build_dir, plan, layers, _blob_keys(plan))
    return _assemble(project, target, plan, layers, options.offline), {step.name for step in ready} - fresh


def _blob_keys(plan: Plan) -> list[str]:
    steps = [step for step in plan.steps if isinstance(step, Wheels)]
    keys = [bytecode_key(step, wheel) for step in steps for wheel in step.wheels]
    return keys + [sdist.key for step in steps for sdist in step.below if isinstance(sdist, Sdist)]


def _assemble(
    project: Project, target: Target, plan: Plan, layers: list[Layer], offline: bool = False
) -> Image:
    config = {**plan.config, "Labels": {**plan.config["Labels"], _PLAN_LABEL: plan.key}}
    if base := target.lock.base:
        Fetcher(project.settings, target.definition).fetch([base.config], offline=offline)
        config = inheriting(base, project.cache, config)
    return assemble(plan.platform, layers, config)


def _take_pushed_layers(project: Project, plan: Plan, reference: str, compression: str) -> None:
    from builder.stages.build.cache_from import pull_blobs, pushed_layers

    wanted = [step.key for step in plan.steps if not records.cached_layers(project.cache, step, compression)]
    pushed = pushed_layers(reference, plan.platform) if wanted else []
    by_step = [[layer for layer in pushed if layer.key == key] for key in wanted]
    usable = [layers for layers in by_step if {layer.compression for layer in layers} == {compression}]
    pull_blobs(project.cache, reference, [layer for layers in usable for layer in layers])
    for layers in usable:
        records.remember_layers(project.cache, layers, compression)


def _load(project: Project, engine: Engine, image: Image, tag: str) -> bool:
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
        load_image(engine, project.cache.blobs, image, tag, f"Load {tag}")
    except SurroundingsError:
        if all([project.cache.blobs.verify(layer.digest) for layer in image.layers]):  # noqa: C419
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
