"""The Python API: one function for each command.

Each stage is imported by the function that runs it, so that a command loads only its own libraries.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from builder.errors import InputError
from builder.model.platform import Platform
from builder.model.sbom import SbomFormat
from builder.model.target import Target
from builder.progress import log
from builder.project import Project, Selection
from builder.project.targets import current_target

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from builder.model.building import BuildOptions, BuildReport, FetchReport, PushReport
    from builder.model.checks import ClusterOptions, ImageReport, VerifyOptions
    from builder.model.definition import Definition
    from builder.model.importing import DockerfileOptions
    from builder.model.locking import LockOptions, LockReport
    from builder.model.manifests import Change, CheckOptions, ClientReport, Finding, PinOptions
    from builder.model.pushing import PushOptions
    from builder.model.refreshing import LockDiff, RefreshOptions, RefreshReport
    from builder.model.sizes import SizeReport
    from builder.project.listing import Listed
    from builder.stages.bundle import BundleReport
    from builder.stages.cache import CacheInfo, PruneReport
    from builder.stages.doctor import Diagnosis
    from builder.stages.init.importers.translate import ImportReport
    from builder.stages.publish.additions import Additions


def init(project: Project, name: str) -> Path:
    """Write a starter spec."""
    from builder.stages.init.starter import write_starter

    return write_starter(project, name)


def init_from(
    project: Project, name: str, file: Path, options: DockerfileOptions | None = None
) -> ImportReport:
    """Write a spec translated from a requirements file, a Dockerfile, a manifest and the like."""
    from builder.stages.init.importers.translate import import_file

    return import_file(project, name, file, options)


def init_github(project: Project) -> list[Path]:
    """Write the refresh and publish workflows."""
    from builder.stages.init.workflows import write_workflows

    return write_workflows(project)


def init_gitlab(project: Project) -> list[Path]:
    """Write the GitLab pipeline."""
    from builder.stages.init.workflows import write_pipeline

    return write_pipeline(project)


def list_images(project: Project) -> list[Listed]:
    """Each image and platform, with the state of its lock."""
    from builder.project.listing import list_images

    return list_images(project)


def lock(project: Project, selection: Selection, options: LockOptions) -> list[LockReport]:
    """Solve what changed and write the locks."""
    from builder.stages.lock.order import leaders_first
    from builder.stages.lock.update import lock_image

    def read_wheels(target: Target) -> Mapping[tuple[str, str], list[Requirement]]:
        from builder.stages.build.local_wheels import computed_requirements

        return computed_requirements(project, target)

    def read_base(*arguments: Any) -> Any:
        from builder.stages.build.base_python import read_base

        return read_base(*arguments)

    with nullcontext() if options.check else project.cache.in_use():
        chosen = leaders_first(project, selection, options)
        return [lock_image(project, *each, read_wheels, read_base) for each in chosen]


def render(project: Project, selection: Selection, *, locked: bool = False) -> list[Target]:
    """Write each Dockerfile into its target's `build_dir`, and renew a context that has gone stale."""
    from builder.stages.build.plain import render_image

    targets = [_target(project, *chosen, locked=locked) for chosen in project.select(selection)]
    for target in targets:
        render_image(project, target)
    return targets


def fetch(project: Project, selection: Selection, *, sources_from: Sequence[str] = ()) -> list[FetchReport]:
    """Download the locked files, and complete the context for a plain `docker build`."""
    from builder.stages.build.plain import fetch_image

    project = _with_sources_from(project, sources_from)
    with project.cache.in_use():
        targets = [_target(project, *chosen, locked=False) for chosen in project.select(selection)]
        return [fetch_image(project, target) for target in targets]


def build(project: Project, selection: Selection, options: BuildOptions) -> list[BuildReport]:
    """Build each image for the platforms that can run here."""
    from builder.stages.build.commands import require_hermetic
    from builder.stages.build.image import build_image

    project = _with_sources_from(project, options.sources_from)
    if options.engine:
        project = replace(project, settings=replace(project.settings, engine=options.engine))
    for definition, _ in project.select(selection) if options.hermetic else ():
        require_hermetic(definition)
    with project.cache.in_use():
        locked = options.locked or options.offline
        targets = _runnable_targets(project, selection, locked=locked, will_load=options.load)
        if options.push:
            from builder.stages.publish.while_building import build_and_push

            return build_and_push(project, targets, options, options.push)
        return [build_image(project, target, options) for target in targets]


def verify(project: Project, selection: Selection, options: VerifyOptions) -> list[ImageReport]:
    """Run the checks in the built images, or in `options.image`."""
    from builder.project.verify_reports import remember_reports
    from builder.stages.verify.built import verify_built
    from builder.stages.verify.suite import verify_image

    if options.kubernetes:
        reports = _verify_on_cluster(project, selection, options.kubernetes, options)
    elif options.image and not selection.names:
        reports = [verify_image(options.image, None, options)]
    else:
        project = _with_engine(project)
        reports = [
            verify_image(options.image, each, options)
            if options.image
            else verify_built(project, each, options)
            for each in _runnable_targets(project, selection, locked=True)
        ]
    remember_reports(project.cache, reports)
    return reports


def push(
    project: Project,
    name: str,
    repository: str,
    platforms: Sequence[Platform] = (),
    *,
    no_tag: bool = False,
    options: PushOptions | None = None,
) -> PushReport:
    """Push what `build` made; several platforms go under one index. `no_tag` sets only the lasting tag."""
    from builder.stages.build.image import built_image
    from builder.stages.publish.push import push_images

    with project.cache.in_use():
        images = [built_image(project, target) for target in _locked_targets(project, name, platforms)]
        additions = _additions(project, name, platforms, options)
        return push_images(project.cache, name, images, repository, no_tag=no_tag, additions=additions)


def push_from(
    project: Project,
    sources: Sequence[str],
    repository: str,
    name: str | None = None,
    platforms: Sequence[Platform] = (),
    *,
    no_tag: bool = False,
    same_ray: bool = False,
    options: PushOptions | None = None,
) -> PushReport:
    """Push OCI layouts or pushed images. `same_ray` refuses any whose Ray is not that of `name`'s lock."""
    from builder.stages.publish.copying import push_from
    from builder.stages.publish.destination import Destination

    locked = _locked_targets(project, name) if name and same_ray else []
    ray_versions = {target.lock.ray.version for target in locked}
    additions = _additions(project, name, platforms, options, built_elsewhere=True)
    return push_from(
        sources, Destination(repository, no_tag=no_tag), name, platforms, ray_versions, additions
    )


def pin(project: Project, options: PinOptions, name: str | None = None) -> list[Change]:
    """Write an image reference into manifests; with a name, that image's Ray version too."""
    from builder.stages.manifests.pin import pin_manifests

    return pin_manifests(options, _locked_targets(project, name) if name else [])


def check(project: Project, name: str, options: CheckOptions) -> list[Finding]:
    """Compare manifests with an image's lock."""
    from builder.stages.manifests.check import check_manifests

    return check_manifests(options, _locked_targets(project, name), project)


def check_client(project: Project, name: str, address: str | None = None) -> ClientReport:
    """Compare this machine's Python, Ray and proxy settings with what the image needs of a client."""
    from builder.stages.manifests.client import compare_client

    return compare_client(_locked_targets(project, name), address)


def diff(project: Project, selection: Selection, against: str = "HEAD") -> list[LockDiff]:
    """What changed in each lock since a git revision."""
    from builder.stages.diff.changes import diff_against

    return [diff_against(project, *chosen, against) for chosen in project.select(selection)]


def refresh(project: Project, selection: Selection, options: RefreshOptions) -> list[RefreshReport]:
    """Upgrade, build and verify each image, and hold back what broke it."""
    from builder.stages.refresh.together import refresh_images

    project = _with_engine(project)
    with project.cache.in_use():
        targets = _runnable_targets(project, selection, locked=True)
        return refresh_images(project, targets, options)


def size(project: Project, name: str, platforms: Sequence[Platform] = ()) -> list[SizeReport]:
    """What makes an image large. By default this measures each of its platforms that is built."""
    from builder.stages.size import built_images, measure_image

    with project.cache.in_use():
        built = built_images(project, _locked_targets(project, name, platforms), each=bool(platforms))
        return [measure_image(project.cache, *each) for each in built]


def sbom(
    project: Project, name: str, platforms: Sequence[Platform] = (), format: SbomFormat = SbomFormat.CYCLONEDX
) -> str:
    """The SBOM of one platform's lock, as JSON."""
    from builder.stages.sbom import sbom_text

    return sbom_text(project, _locked_targets(project, name, platforms), format)


def bundle_export(project: Project, selection: Selection, file: Path) -> BundleReport:
    """Write the specs, their locks and every locked file into one file."""
    from builder.stages.bundle import export_bundle

    with project.cache.in_use():
        targets = [_target(project, *chosen, locked=True) for chosen in project.select(selection)]
        return export_bundle(project, targets, file)


def bundle_import(project: Project, file: Path, *, overwrite: bool = False) -> BundleReport:
    """Put a bundle's specs and locks into the project, and its files into the cache."""
    from builder.stages.bundle import import_bundle

    return import_bundle(project, file, overwrite=overwrite)


def cache_info(project: Project) -> CacheInfo:
    """What the cache holds."""
    from builder.stages.cache import cache_info

    return cache_info(project)


def cache_prune(project: Project, *, everything: bool = False) -> PruneReport:
    """Remove from the cache what this project does not need, or everything."""
    from builder.stages.cache import prune_cache

    return prune_cache(project, everything=everything)


def doctor(project: Project) -> list[Diagnosis]:
    """Test everything that imagebuild needs from this machine."""
    from builder.stages.doctor import diagnose

    return diagnose(project)


def _verify_on_cluster(
    project: Project, selection: Selection, cluster: ClusterOptions, options: VerifyOptions
) -> list[ImageReport]:
    from builder.stages.verify.on_cluster import verify_on_cluster

    if not options.image or len(selection.names) > 1 or selection.all:
        remedy = "Push the image, and run imagebuild verify [NAME] --image REF --kubernetes"
        raise InputError("a cluster verifies one image, which it pulls from a registry", remedy)
    targets = [
        each for name in selection.names for each in _locked_targets(project, name, selection.platforms)
    ]
    return verify_on_cluster(options.image, targets, selection.platforms, cluster, options)


def _additions(
    project: Project,
    name: str | None,
    platforms: Sequence[Platform],
    options: PushOptions | None,
    *,
    built_elsewhere: bool = False,
) -> Additions | None:
    from builder.stages.publish.additions import Additions

    if not options or not (options.needs_lock or options.sign):
        return None
    if options.needs_lock and not name:
        remedy = "Run imagebuild push NAME REPO --from SOURCE, in the project that built it."
        raise InputError("--attest and --sources need the image's NAME, to find its lock", remedy)

    def sbom_of(target: Target) -> str:
        return sbom(project, target.name, [target.platform], options.sbom_format)

    targets = _locked_targets(project, name, platforms) if name and options.needs_lock else []
    return Additions(project, targets, options, sbom_of, built_elsewhere)


def _with_engine(project: Project) -> Project:
    """For a command that runs Ray in an engine: fail now if there is none, and never go without it."""
    from builder.adapters.engine import connect
    from builder.model.building import EngineChoice

    connect()
    is_off = project.settings.engine == EngineChoice.NONE
    return (
        replace(project, settings=replace(project.settings, engine=EngineChoice.AUTO)) if is_off else project
    )


def _with_sources_from(project: Project, repositories: Sequence[str]) -> Project:
    settings = replace(project.settings, sources_from=" ".join(repositories))
    return replace(project, settings=settings) if repositories else project


def _target(project: Project, definition: Definition, platform: Platform, *, locked: bool) -> Target:
    """The image with its current lock. A missing lock is made, unless `locked`; a stale one is refused."""
    name = definition.name
    if not project.lock_path(name, platform).exists() and not locked:
        from builder.model.locking import LockOptions

        log.info("%s has no lock for %s yet, so it is locked first", name, platform)
        lock(project, Selection([name], platforms=[platform]), LockOptions())
        definition = project.definition(name)  # Its leader may have been locked too.
    return current_target(project, definition, platform)


def _locked_targets(project: Project, name: str, platforms: Sequence[Platform] = ()) -> list[Target]:
    chosen = project.select(Selection([name], platforms=platforms))
    return [_target(project, *each, locked=True) for each in chosen]


def _runnable_targets(
    project: Project, selection: Selection, *, locked: bool, will_load: bool = True
) -> list[Target]:
    from builder.stages.build.platforms import runnable

    chosen = runnable(project, selection, will_load=will_load)
    return [_target(project, *each, locked=locked) for each in chosen]
