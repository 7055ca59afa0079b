"""A diff or a refresh in words: plain text for a terminal, Markdown for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from builder.model.checks import CheckResult, Status
from builder.model.refreshing import Hold, LockDiff, Move, Outcome, PackageChange, Pull, RefreshReport
from builder.progress import counted, human_size
from builder.stages.verify.reports import SYMBOLS, advice

_SIGNS = {Move.ADDED: "+", Move.REMOVED: "-", Move.UPGRADED: "↑", Move.DOWNGRADED: "↓", Move.REBUILT: "~"}
_MOST_NAMES = 3


def diff_text(diff: LockDiff) -> str:
    lines = [f"{diff.name} ({diff.platform}): {_since(diff)}", *_change_lines(diff.changed)]
    return "\n".join(lines + ([_pull(diff.pull)] if diff.changed else []))


def diff_markdown(diff: LockDiff) -> str:
    blocks = [f"## {_code(diff.name)} ({diff.platform})", f"{_since(diff, _code(diff.against))}."]
    return _document([*blocks, *_change_blocks(diff.changed), _pull(diff.pull) if diff.changed else ""])


def refresh_text(report: RefreshReport) -> str:
    lines = [f"{report.name} ({report.platform}): {_headline(report)}"]
    for hold in report.held_back:
        lines += [f"held back {hold.package} at {hold.kept}: {hold.version} fails {hold.check}"]
        lines += [f"  {line}" for line in hold.error.splitlines()]
    lines += [f"lifted the hold on {hold.package}" for hold in report.lifted]
    lines += _change_lines(report.changed)
    if report.outcome.is_failure:
        for check in report.checks:
            lines += [f"{SYMBOLS[check.status]} {check.id}  {check.detail}"]
            lines += [f"  {line}" for line in advice(check)]
    elif report.checks:
        lines += [f"Checks: {_tally(report.checks)}."]
    return "\n".join([*lines, *_notes(report), *([_pull(report.pull)] if report.pull else [])])


def refresh_markdown(report: RefreshReport) -> str:
    """Holds come first, since they are what a reviewer must decide on."""
    blocks = [f"## {_code(report.name)} ({report.platform})", f"{_headline(report).capitalize()}."]
    if report.held_back:
        head = ("package", "kept at", "fails at", "check", "error")
        blocks += ["### Held back", _table(head, [_hold_row(hold) for hold in report.held_back])]
    if report.lifted:
        lifted = (
            f"- {_code(hold.package)}, whose {_code(hold.version)} had failed" for hold in report.lifted
        )
        blocks += ["### Holds lifted", "\n".join(lifted)]
    if report.changed:
        blocks += ["### Changes", *_change_blocks(report.changed)]
    if report.checks:
        rows = [(SYMBOLS[check.status], _code(check.id), _code(check.detail)) for check in report.checks]
        blocks += ["### Checks", f"{_tally(report.checks)}.", _table(("", "check", "result"), rows)]
    if report.pull:
        blocks += ["### Download", _pull(report.pull)]
    quoted = replace(report, flaky=[*map(_code, report.flaky)], exempt=[*map(_code, report.exempt)])
    return _document([*blocks, " ".join(_notes(quoted))])


def _since(diff: LockDiff, against: str | None = None) -> str:
    return f"{_count(diff.changed)} since {against or diff.against}"


def _count(changes: Sequence[PackageChange]) -> str:
    counts = Counter(change.move for change in changes)
    return ", ".join(f"{counts[move]} {move}" for move in Move if counts[move]) or "nothing changed"


def _tally(checks: Sequence[CheckResult]) -> str:
    counts = Counter(check.status for check in checks)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def _headline(report: RefreshReport) -> str:
    builds = counted(report.builds, "build")
    match report.outcome:
        case Outcome.CURRENT:
            return "nothing to upgrade"
        case Outcome.REFRESHED:
            return f"{_count(report.changed)}; {len(report.held_back)} held back; {builds}"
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


def _pull(pull: Pull) -> str:
    layers = f"{pull.layers} of {pull.of_layers} layers"
    if pull.exact:
        return f"A node with the old image pulls {human_size(pull.bytes)}, in {layers}."
    return (
        f"A node with the old image pulls about {human_size(pull.bytes)}, in {layers} "
        "(from the packages' sizes; exact once both images are built)."
    )


def _versions(change: PackageChange) -> str:
    return " → ".join(dict.fromkeys(filter(None, (change.old, change.new))))


def _reason(change: PackageChange) -> str:
    roots, rest = change.required_by[:_MOST_NAMES], len(change.required_by) - _MOST_NAMES
    nearest = [" > ".join([*roots[:1], *change.through])]
    return ", ".join(nearest + roots[1:]) + (f" and {rest} more" if rest > 0 else "")


def _by_part(changes: Sequence[PackageChange]) -> dict[str, list[PackageChange]]:
    """The envs first, where a reader's own packages are."""
    parts: dict[str, list[PackageChange]] = {}
    for change in sorted(changes, key=lambda change: change.env is None):
        parts.setdefault(change.part, []).append(change)
    return parts


def _change_lines(changes: Sequence[PackageChange]) -> list[str]:
    lines = [f"ALARM in {change.part}: {change.alarm}" for change in changes if change.alarm]
    for part, group in _by_part(changes).items():
        cells = [f"{_SIGNS[change.move]} {change.package} {_versions(change)}" for change in group]
        width = min(max(map(len, cells)), 56)
        lines += [f"{part}:"]
        for cell, change in zip(cells, group, strict=True):
            lines += [f"  {cell:{width}}  for {_reason(change)}"]
    return lines


def _change_blocks(changes: Sequence[PackageChange]) -> list[str]:
    alarms = [f"> - {_code(change.part)}: {_code(change.alarm)}" for change in changes if change.alarm]
    warning = [
        "> [!CAUTION]",
        "> The same version has other contents. Find out why before you merge.",
        *alarms,
    ]
    blocks = ["\n".join(warning)] if alarms else []
    for part, group in _by_part(changes).items():
        rows = [
            (_code(each.package), each.move, _code(_versions(each)), _code(_reason(each))) for each in group
        ]
        blocks += [f"**{_code(part)}**", _table(("package", "change", "version", "required by"), rows)]
    return blocks


def _hold_row(hold: Hold) -> list[str]:
    return [_code(text) for text in (hold.package, hold.kept, hold.version, hold.check, hold.error)]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (head, ["---"] * len(head), *rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _code(text: str) -> str:
    """A package's words stay words: in a code span they mention nobody, and link or close nothing."""
    words = " ".join(re.sub(r"\\+\|", "|", text.replace("`", "'")).split())
    return f"`{words}`" if words else ""


def _document(blocks: Sequence[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
