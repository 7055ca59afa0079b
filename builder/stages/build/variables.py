"""The variables that neither the spec nor the lock tells: the base image's, and those of activation."""

import json
import tarfile
from dataclasses import asdict, replace
from fnmatch import fnmatchcase

from builder.adapters.cache import Cache
from builder.adapters.sources.fetcher import Fetcher
from builder.model.activation import FILES, Activation, read_activation
from builder.model.building import BuildOptions
from builder.model.layout import MAIN_PREFIX
from builder.model.lock import CondaPackage
from builder.model.oci import Layer
from builder.model.plan import Conda, Plan
from builder.model.runtime import names_itself
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build import records
from builder.stages.build.app_layer import listing
from builder.stages.build.base_layers import base_variables
from builder.stages.build.cache_from import confirm_references
from builder.stages.build.layers import layers_of
from builder.stages.build.references import pull
from builder.stages.build.seal import opened
from builder.stages.plan.activation import OUTPUTS, plan_activation
from builder.stages.plan.configuration import before_activation


def with_known_variables(project: Project, target: Target) -> Target:
    """The target with the variables that an earlier command found. Nothing is run."""
    target = with_base_variables(project, target)
    known = project.cache.read_record("activations", plan_activation(target).key)
    return replace(target, activation=known["variables"]) if known else target


def with_variables(project: Project, target: Target, options: BuildOptions) -> tuple[Target, set[str]]:
    """The target with all its variables, and the names of the steps that were built to find them.

    Packages' scripts run only in a container, and only for an env that has some.
    """
    if base := target.lock.base:
        Fetcher(project.settings, target.definition).fetch([base.config], offline=options.offline)
    target = with_base_variables(project, target)
    if target.lock.base_python:
        return target, set()
    plan, found, built = plan_activation(target), Activation(), set[str]()
    if options.use_cache and (known := project.cache.read_record("activations", plan.key)):
        found = Activation(**known)
    else:
        if _has_scripts(project, target, plan, options):
            found, built = _activate(project, target, plan, options)
        project.cache.write_record("activations", plan.key, asdict(found))
    _report(target, found)
    return replace(target, activation=found.variables), built


def with_base_variables(project: Project, target: Target) -> Target:
    if not (base := target.lock.base):
        return target
    own = target.definition.spec.runtime.env
    if base.python or any(names_itself(name, text) for name, text in own.items() if name != "PATH"):
        Fetcher(project.settings, target.definition).fetch([base.config])
    is_cached = project.cache.files.has(base.config.sha256)
    return replace(target, base_variables=base_variables(base, project.cache)) if is_cached else target


def _has_scripts(project: Project, target: Target, plan: Plan, options: BuildOptions) -> bool:
    cache, packages = project.cache, target.lock.main.conda
    confirm_references(cache, plan, options)
    conda = next(step for step in plan.steps if isinstance(step, Conda))
    is_fetched = all([cache.files.verify(package.sha256) for package in packages])  # noqa: C419
    # A build that has its layers needs no packages, and must not download them for this.
    if not is_fetched and (layers := records.cached_layers(cache, conda, options)):
        paths = (
            f"/{row[0]}".removeprefix(f"{MAIN_PREFIX}/") for layer in layers for row in listing(cache, layer)
        )
        return any(map(_is_script, paths))
    Fetcher(project.settings, target.definition).fetch(packages, offline=options.offline)
    return any(_is_script(path) for package in packages for path in _paths(cache, package))


def _is_script(path: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in FILES)


def _paths(cache: Cache, package: CondaPackage) -> list[str]:
    from conda_package_streaming.package_streaming import stream_conda_info

    with cache.files.path(package.sha256).open("rb") as packed:
        for tar, member in stream_conda_info(package.filename, packed):
            if member.name in ("info/paths.json", "info/files") and (file := tar.extractfile(member)):
                if member.name == "info/files":
                    return str(file.read().decode(errors="replace")).splitlines()
                return [entry["_path"] for entry in json.load(file)["paths"]]
    return []


def _activate(
    project: Project, target: Target, plan: Plan, options: BuildOptions
) -> tuple[Activation, set[str]]:
    layers, reused = layers_of(project, target, plan, options)
    start = before_activation(target.lock, target.base_variables)
    return read_activation(start, *_outputs(project.cache, layers[-1])), {s.name for s in plan.steps} - reused


def _outputs(cache: Cache, layer: Layer) -> list[bytes]:
    pull(cache, [layer])
    with opened(cache.blobs, layer) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        return [file.read() for each in tar if each.name in OUTPUTS and (file := tar.extractfile(each))]


def _report(target: Target, found: Activation) -> None:
    if not found.finished:
        message = (
            "%s lacks its activation variables: `conda activate %s` fails in it. Set them in [runtime] env."
        )
        log.warning(message, target, MAIN_PREFIX)
    for name, reason in found.left_out.items():
        if name not in target.definition.spec.runtime.env:
            message = (
                "%s cannot have %s as conda's activation scripts do, because %s. Set it in [runtime] env."
            )
            log.warning(message, target, name, reason)
