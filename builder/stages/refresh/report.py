"""A refresh in words: plain text for a terminal, Markdown for a pull request."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from builder.formats.markdown import code, document, table
from builder.model.checks import tally
from builder.model.refreshing import Hold, Outcome, RefreshReport, Verdict
from builder.model.wording import counted, listed
from builder.stages.diff.report import change_blocks, change_lines, count_changes, pull_sentence
from builder.stages.verify.reports import SYMBOLS, advice


def refresh_text(report: RefreshReport) -> str:
    lines = [f"{report.name} ({report.platform}): {_headline(report)}"]
    for hold in report.held_back:
        lines += [f"held back {hold.package} at {hold.kept}: {hold.version} fails {hold.check}"]
        lines += [f"  {line}" for line in hold.error.splitlines()]
    lines += [f"lifted the hold on {hold.package}" for hold in report.lifted]
    for title, verdicts in _verdicts(report):
        lines += [f"{title}:"]
        lines += [f"  {package} ({ids}): {reason}" for package, ids, reason in _verdict_rows(verdicts)]
    lines += change_lines(report.changed)
    if report.outcome.is_failure:
        for check in report.checks:
            lines += [f"{SYMBOLS[check.status]} {check.id}  {check.detail}"]
            lines += [f"  {line}" for line in advice(check)]
    elif report.checks:
        lines += [f"Checks: {tally(report.checks)}."]
    return "\n".join([*lines, *_notes(report), *([pull_sentence(report.pull)] if report.pull else [])])


def refresh_markdown(report: RefreshReport) -> str:
    """The body of a pull request. Holds come first, since a reviewer must decide on them."""
    blocks = [f"## {code(report.name)} ({report.platform})", f"{_headline(report).capitalize()}."]
    if report.held_back:
        head = ("package", "kept at", "fails at", "check", "error")
        blocks += ["### Held back", table(head, [_hold_row(hold) for hold in report.held_back])]
    if report.lifted:
        lifted = (f"- {code(hold.package)}, whose {code(hold.version)} had failed" for hold in report.lifted)
        blocks += ["### Holds lifted", "\n".join(lifted)]
    for title, verdicts in _verdicts(report):
        cells = [[*map(code, row)] for row in _verdict_rows(verdicts)]
        blocks += [f"### {title.capitalize()}", table(("package", "findings", "reason"), cells)]
    if report.changed:
        blocks += ["### Changes", *change_blocks(report.changed)]
    if report.checks:
        rows = [(SYMBOLS[check.status], code(check.id), code(check.detail)) for check in report.checks]
        blocks += ["### Checks", f"{tally(report.checks)}.", table(("", "check", "result"), rows)]
    if report.pull:
        blocks += ["### Download", pull_sentence(report.pull)]
    quoted = replace(report, flaky=[*map(code, report.flaky)], exempt=[*map(code, report.exempt)])
    return document([*blocks, " ".join(_notes(quoted))])


def _headline(report: RefreshReport) -> str:
    builds = counted(report.builds, "build")
    if report.outcome.is_failure and report.changed:
        return f"{count_changes(report.changed)} for same-as; a check fails, so its own packages stay"
    counts = ", ".join(f"{len(verdicts)} {title}" for title, verdicts in _verdicts(report))
    if counts and not report.outcome.is_failure:
        return f"findings: {counts}; {count_changes(report.changed)}; {builds}"
    match report.outcome:
        case Outcome.CURRENT:
            return "nothing to upgrade"
        case Outcome.REFRESHED:
            return f"{count_changes(report.changed)}; {len(report.held_back)} held back; {builds}"
        case Outcome.ALREADY_BROKEN if report.gone:
            return "a check fails with all held back that can be, so no package is blamed and the lock stays"
        case Outcome.ALREADY_BROKEN:
            return "a check fails on the old lock too, so no upgrade is to blame and the lock stays"
        case Outcome.UNDECIDED:
            return f"a check fails, and {builds} did not tell why, so the lock stays"


def _notes(report: RefreshReport) -> list[str]:
    notes = [f"Left out: {report.cutoff}."]
    if report.exempt:
        notes += [f"Exempt from that, for want of upload times: {', '.join(report.exempt)}."]
    if report.flaky:
        notes += [f"Flaky, having both failed and passed on one image: {', '.join(report.flaky)}."]
    if report.gone:
        notes += [f"Could not be held back, as the old files are gone: {', '.join(report.gone)}."]
    if report.outcome is Outcome.UNDECIDED:
        notes += ["Raise --max-trials, or make the check steadier."]
    return notes


def _verdicts(report: RefreshReport) -> list[tuple[str, list[Verdict]]]:
    lists = {"fixed": report.fixed, "not fixed": report.unfixed, "already fixed": report.already_fixed}
    return [(title, verdicts) for title, verdicts in lists.items() if verdicts]


def _verdict_rows(verdicts: Sequence[Verdict]) -> list[tuple[str, str, str]]:
    """One row for the findings of a package that have one reason, since a report may have thousands."""
    ids = defaultdict(list)
    for each in verdicts:
        ids[each.package, each.reason].append(each.id)
    return [(package, listed(found, most=5), reason) for (package, reason), found in ids.items()]


def _hold_row(hold: Hold) -> list[str]:
    return [code(text) for text in (hold.package, hold.kept, hold.version, hold.check, hold.error)]
