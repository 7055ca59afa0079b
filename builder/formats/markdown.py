"""Markdown for pull requests, with escaping for untrusted text."""

import re
from collections.abc import Sequence


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (head, ["---"] * len(head), *rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def code(text: str) -> str:
    """Put untrusted text in a code span, where it cannot mention a user, link or close an issue."""
    words = " ".join(re.sub(r"\\+\|", "|", text.replace("`", "'")).split())
    return f"`{words}`" if words else ""


def document(blocks: Sequence[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
