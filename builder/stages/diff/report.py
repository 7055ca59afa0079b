"""A diff in words: plain text for a terminal, Markdown for a pull request."""

from collections import Counter
from collections.abc import Sequence

from builder.formats.markdown import code, document, table
from builder.model.refreshing import LockDiff, Move, PackageChange, Pull
from builder.model.wording import human_size, listed

_SIGNS = {
    Move.ADDED: "+",
    Move.REMOVED: "-",
    Move.UPGRADED: "↑",
    Move.DOWNGRADED: "↓",
    Move.REBUILT: "~",
    Move.MOVED: "↔",
}


def diff_text(diff: LockDiff) -> str:
    lines = [f"{diff.name} ({diff.platform}): {_since(diff, diff.against)}", *change_lines(diff.changed)]
    return "\n".join(lines + ([pull_sentence(diff.pull)] if _differs(diff) else []))


def diff_markdown(diff: LockDiff) -> str:
    blocks = [f"## {code(diff.name)} ({diff.platform})", f"{_since(diff, code(diff.against))}."]
    return document(
        [*blocks, *change_blocks(diff.changed), pull_sentence(diff.pull) if _differs(diff) else ""]
    )


def _differs(diff: LockDiff) -> bool:
    return bool(diff.changed or diff.left_out or diff.put_back)


def _since(diff: LockDiff, against: str) -> str:
    parts = [count_changes(diff.changed)] if diff.changed or not _differs(diff) else []
    parts += [f"{each} left out" for each in diff.left_out] + [f"{each} put back" for each in diff.put_back]
    return f"{', '.join(parts)} since {against}"


def count_changes(changes: Sequence[PackageChange]) -> str:
    counts = Counter(change.move for change in changes)
    return ", ".join(f"{counts[move]} {move}" for move in Move if counts[move]) or "nothing changed"


def pull_sentence(pull: Pull) -> str:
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
    nearest = " > ".join([*change.required_by[:1], *change.through])
    return listed([nearest, *change.required_by[1:]], most=3)


def _by_part(changes: Sequence[PackageChange]) -> dict[str, list[PackageChange]]:
    """Group the changes by part. The envs come first, since they hold the user's own packages."""
    parts: dict[str, list[PackageChange]] = {}
    for change in sorted(changes, key=lambda change: change.env is None):
        parts.setdefault(change.part, []).append(change)
    return parts


def change_lines(changes: Sequence[PackageChange]) -> list[str]:
    lines = [f"ALARM in {change.part}: {change.alarm}" for change in changes if change.alarm]
    for part, group in _by_part(changes).items():
        cells = [f"{_SIGNS[change.move]} {change.package} {_versions(change)}" for change in group]
        width = min(max(map(len, cells)), 56)
        lines += [f"{part}:"]
        for cell, change in zip(cells, group, strict=True):
            lines += [f"  {cell:{width}}  for {_reason(change)}"]
    return lines


def change_blocks(changes: Sequence[PackageChange]) -> list[str]:
    alarms = [f"> - {code(change.part)}: {code(change.alarm)}" for change in changes if change.alarm]
    warning = [
        "> [!CAUTION]",
        "> The same version or address has other contents. Find out why before you merge.",
        *alarms,
    ]
    blocks = ["\n".join(warning)] if alarms else []
    for part, group in _by_part(changes).items():
        rows = [(code(each.package), each.move, code(_versions(each)), code(_reason(each))) for each in group]
        blocks += [f"**{code(part)}**", table(("package", "change", "version", "required by"), rows)]
    return blocks
