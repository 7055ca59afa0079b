"""`refresh` for an image and those that are `same-as` it. No outcome leaves one of them stale."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from builder.model.lock import Lock
from builder.model.platform import Platform
from builder.model.refreshing import Hold, RefreshOptions, RefreshReport
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.project.holds_file import read_holds
from builder.project.targets import current_target
from builder.stages.lock.holds import holds_path, still_held
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.update import write_lock
from builder.stages.refresh.finishing import all_or_none, finished_report
from builder.stages.refresh.fixing.command import fix_groups
from builder.stages.refresh.followers import Follower, GroupTrials
from builder.stages.refresh.trials import Trials
from builder.stages.refresh.upgrade import find_upgrade, upgrade_job


def refresh_images(
    project: Project, targets: Sequence[Target], options: RefreshOptions
) -> list[RefreshReport]:
    """Refresh the whole group of each target, once. A leader's report comes before its followers'."""
    leaders = dict.fromkeys((each.definition.spec.same_as or each.name, each.platform) for each in targets)
    # Every lock is checked before the first build.
    groups = [_group(project, name, platform) for name, platform in leaders]
    if options.fix:
        return fix_groups(project, groups, options)
    return [report for group in groups for report in _refresh_group(project, group, options)]


def _group(project: Project, name: str, platform: Platform) -> list[Target]:
    """The leader, and then its followers."""
    members = [project.definition(name)]
    for follower in (each for each in project.followers(name) if platform in each.platforms):
        if project.lock_path(follower.name, platform).exists():
            members.append(follower)
        else:
            log.warning("left out %s (%s): it is same-as %s, but has no lock", follower.name, platform, name)
    return [current_target(project, definition, platform) for definition in members]


def _refresh_group(project: Project, group: Sequence[Target], options: RefreshOptions) -> list[RefreshReport]:
    with ExitStack() as stack:

        def start(target: Target) -> tuple[LockJob, Trials]:
            scratch = stack.enter_context(project.cache.scratch())
            trials = stack.enter_context(closing(Trials(project, target, options.max_trials, scratch)))
            return upgrade_job(project, target, options, scratch), trials

        leader, (job, trials) = group[0], start(group[0])
        followers = [Follower(target, *start(target)) for target in group[1:]]
        upgrade = find_upgrade(job, leader.lock, GroupTrials(trials, followers), options)
        leading = upgrade.lock or leader.lock
        holds = [read_holds(holds_path(follower.job_for(leading))) for follower in followers]
        with all_or_none([project.lock_path(each.name, each.platform).parent for each in group]):
            for follower, held in zip(followers, holds, strict=True):
                _write_followed(follower, leading, held)
            upgrade.write()
        reports = [finished_report(job, leader.lock, leading, upgrade, upgrade.holds_before, trials)]
        for follower, held in zip(followers, holds, strict=True):
            job, followed = follower.job_for(leading), follower.lock_for(leading)
            own = find_upgrade(job, followed, GroupTrials(follower.trials, ()), options)
            own.write()
            reports.append(
                finished_report(job, follower.target.lock, own.lock or followed, own, held, follower.trials)
            )
        return reports


def _write_followed(follower: Follower, leading: Lock, holds: Sequence[Hold]) -> None:
    old, lock = follower.target.lock, follower.lock_for(leading)
    if lock is not old:
        job = follower.job_for(leading)
        write_lock(job, ImageSolver(job, lock), lock, old, still_held(holds, old, lock))
