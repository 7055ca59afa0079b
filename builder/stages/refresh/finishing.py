"""The end of a refresh: its files are written together, and each image gets a report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from builder.adapters.files import replacing
from builder.model.lock import Lock
from builder.model.refreshing import Hold, Outcome, RefreshReport
from builder.stages.diff.changes import changes_between
from builder.stages.diff.pull_size import pull_between
from builder.stages.lock.holds import Unit
from builder.stages.lock.job import LockJob
from builder.stages.refresh.trials import Trials
from builder.stages.refresh.upgrade import Upgrade


@contextmanager
def all_or_none(folders: Sequence[Path]) -> Iterator[None]:
    """Put the folders' files back if the writing fails or is interrupted."""

    def files() -> set[Path]:
        return {path for folder in folders for path in folder.iterdir() if path.is_file()}

    before = {path: path.read_bytes() for path in files()}
    try:
        yield
    except BaseException:
        for path in files() - before.keys():
            path.unlink()
        for path, content in before.items():
            if not path.exists() or path.read_bytes() != content:
                with replacing(path) as file:
                    file.write(content)
        raise


def finished_report(
    job: LockJob, old: Lock, new: Lock, upgrade: Upgrade, before: Sequence[Hold], trials: Trials
) -> RefreshReport:
    """All that changed from `old` to `new`. For a follower, that includes what its leader forced."""
    report, changed = upgrade.report, changes_between(job.definition, old, new)
    if not report.outcome.is_failure:
        outcome = Outcome.REFRESHED if changed or report.held_back != before else Outcome.CURRENT
        report = replace(
            report, outcome=outcome, checks=trials.results(new) if upgrade.lock or changed else []
        )
    return replace(
        report,
        lifted=[hold for hold in before if Unit.of(hold) not in map(Unit.of, report.held_back)],
        changed=changed,
        pull=pull_between(job.project, job.definition, old, new) if changed else None,
        builds=trials.builds,
    )
