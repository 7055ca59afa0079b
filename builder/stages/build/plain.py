"""`render` and `fetch` for one image: a Dockerfile and a context for a plain `docker build`, kept in step."""

from builder.adapters.sources.fetcher import Fetcher
from builder.errors import ImagebuildError, SurroundingsError, shown
from builder.model.building import BuildOptions, FetchReport
from builder.model.plan import Plan
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.stages.build.variables import with_known_variables, with_variables
from builder.stages.fetch.context import has_context, is_current, remove_context, write_context
from builder.stages.plan.configuration import check_variables
from builder.stages.plan.steps import plan_image
from builder.stages.render.dockerfile import write_dockerfile


def render_image(project: Project, target: Target) -> None:
    """Write the Dockerfile. If `fetch` left a context that no longer fits it, renew that."""
    check_variables(target)
    with project.cache.in_use():
        plan = _render(project, target)
        if not has_context(target) or is_current(target, plan):
            return
        remove_context(target)
        try:
            downloaded = _fetch_files(project, target)
        except ImagebuildError as error:
            message = "removed the stale files in %s, and cannot renew them: %s. Run imagebuild fetch %s"
            log.warning(message, shown(target.build_dir), error.cause, target.name)
            return
        # New packages may have activation scripts.
        write_context(target, project.cache, _render(project, target) if downloaded else plan)
        log.info("renewed the files in %s", shown(target.build_dir))


def fetch_image(project: Project, target: Target) -> FetchReport:
    check_variables(target)
    with project.cache.in_use():
        downloaded = _fetch_files(project, target)
        write_context(target, project.cache, _render(project, target))
    return FetchReport(target.name, target.platform, len(target.lock.files()), downloaded, target.build_dir)


def _fetch_files(project: Project, target: Target) -> int:
    return Fetcher.of(project.settings, target.definition, target.lock).fetch(target.lock.files())


def _render(project: Project, target: Target) -> Plan:
    target = with_known_variables(project, target)
    # Without the packages there is no context either, and `fetch` will write the Dockerfile again.
    if all(project.cache.files.has(package.sha256) for package in target.lock.main.conda):
        try:
            target, _ = with_variables(project, target, BuildOptions(load=False))
        except SurroundingsError as error:
            log.warning(
                "the Dockerfile of %s lacks the variables of conda's activation scripts, which run only in a "
                "container: %s. Run imagebuild doctor, or set them in [runtime] env.",
                target,
                error.cause,
            )
    write_dockerfile(target, plan := plan_image(target))
    return plan
