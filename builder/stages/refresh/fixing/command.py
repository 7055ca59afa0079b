"""Reads the reports, fixes each group of images that one is about, and writes the locks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime

from builder.formats.scans import read_scan
from builder.model.lock import Lock
from builder.model.locking import LockOptions
from builder.model.refreshing import Hold, RefreshOptions, RefreshReport
from builder.model.scans import Scan
from builder.model.target import Target
from builder.progress import log
from builder.project import Project
from builder.project.holds_file import read_holds
from builder.stages.build.base_python import read_base
from builder.stages.diff.versions import is_older
from builder.stages.lock.holds import PROGRAM, SYSTEM, Unit, holds_path, moves, units
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import Demands, LockJob, end_of
from builder.stages.refresh.finishing import all_or_none, finished_report
from builder.stages.refresh.fixing.findings import ALREADY_FIXED, FIXED, UNFIXED, Findings, in_order
from builder.stages.refresh.fixing.group import Group, Member
from builder.stages.refresh.fixing.search import FixSearch
from builder.stages.refresh.fixing.subjects import subjects
from builder.stages.refresh.trials import Trials
from builder.stages.refresh.upgrade import Upgrade, too_young


def fix_groups(
    project: Project, groups: Sequence[Sequence[Target]], options: RefreshOptions
) -> list[RefreshReport]:
    """Each group is a leader and its followers on one platform. Every report is checked before any solve."""
    targets = [target for group in groups for target in group]
    about = [(scan, subjects(project, scan, targets)) for scan in map(read_scan, options.fix)]
    scans = {each.name: [scan for scan, names in about if each.name in names] for each in targets}
    reports = []
    for group in groups:
        if any(scans[target.name] for target in group):
            reports += _fix_group(project, group, scans, options)
        else:
            log.info("left out %s: no report is about it", group[0])
    return reports


def _fix_group(
    project: Project, targets: Sequence[Target], scans: Mapping[str, Sequence[Scan]], options: RefreshOptions
) -> list[RefreshReport]:
    with ExitStack() as stack:
        group = Group([_member(project, target, options, stack) for target in targets], options)
        holds = {name: read_holds(holds_path(member.job)) for name, member in group.members.items()}
        findings = {name: Findings(group, name, scans[name]) for name in group.members}
        search = FixSearch(
            group, in_order(group, [need for each in findings.values() for need in each.needs])
        )
        outcome, upgrades = search.run(), {}
        for name, member in group.members.items():
            job, old, new = group.job(name, search.locks), group.old[name], search.locks[name]
            verdicts = findings[name].verdicts(search.locks)
            report = RefreshReport(
                name,
                job.platform,
                outcome,
                too_young(member.as_of, options),
                sorted(job.undated),
                list(_remaining(holds[name], old, new)),
                checks=[search.failure] if search.failure else [],
                flaky=sorted(member.trials.flaky),
                gone=search.gone,
                fixed=verdicts[FIXED],
                unfixed=verdicts[UNFIXED],
                already_fixed=verdicts[ALREADY_FIXED],
            )
            upgrades[name] = Upgrade(
                job, ImageSolver(job, new), old, holds[name], report, None if new == old else new
            )
        with all_or_none([project.lock_path(each.name, each.platform).parent for each in targets]):
            for upgrade in reversed(upgrades.values()):
                upgrade.write()
        return [
            finished_report(
                each.job, each.old, search.locks[name], each, holds[name], group.members[name].trials
            )
            for name, each in upgrades.items()
        ]


def _member(project: Project, target: Target, options: RefreshOptions, stack: ExitStack) -> Member:
    scratch = stack.enter_context(project.cache.scratch())
    trials = stack.enter_context(closing(Trials(project, target, options.max_trials, scratch)))
    as_of = options.as_of or target.definition.spec.as_of
    # As a plain cut-off, a date limits the fixes and takes no locked release back.
    cutoff = end_of(as_of) if as_of else datetime.now(UTC) - options.min_age
    limits = LockOptions(cutoff=cutoff, already_locked=target.lock.files())
    job = LockJob(
        project,
        target.definition,
        target.platform,
        limits,
        None,
        frozenset(),
        scratch,
        read_base=read_base,
        demands=Demands(),
    )
    return Member(target, job, trials, as_of)


def _remaining(holds: Sequence[Hold], old: Lock, new: Lock) -> Iterator[Hold]:
    """A hold stays until the release that failed, or a later one, has passed."""
    moved, present = moves(old, new), units(new)
    for hold in (each for each in holds if Unit.of(each) in present):
        unit = Unit.of(hold)
        if unit not in moved:
            yield hold
        elif unit in (SYSTEM, PROGRAM):
            yield from [hold] * (moved[unit][1] != hold.version)
        elif is_older(hold.kind, moved[unit][1], hold.version):
            yield replace(hold, kept=moved[unit][1])
