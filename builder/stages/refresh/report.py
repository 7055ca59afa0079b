"""A refresh in words: plain text for a terminal, Markdown for a pull request."""

from dataclasses import replace

from builder.formats.markdown import code, document, table
from builder.model.checks import tally
from builder.model.refreshing import Hold, Outcome, RefreshReport
from builder.model.wording import counted
from builder.stages.diff.report import change_blocks, change_lines, count_changes, pull_sentence
from builder.stages.verify.reports import SYMBOLS, advice


def refresh_text(report: RefreshReport) -> str:
    lines = [f"{report.name} ({report.platform}): {_headline(report)}"]
    for hold in report.held_back:
        lines += [f"held back {hold.package} at {hold.kept}: {hold.version} fails {hold.check}"]
        lines += [f"  {line}" for line in hold.error.splitlines()]
    lines += [f"lifted the hold on {hold.package}" for hold in report.lifted]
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


def _hold_row(hold: Hold) -> list[str]:
    return [code(text) for text in (hold.package, hold.kept, hold.version, hold.check, hold.error)]
